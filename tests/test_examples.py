"""The examples and the manual's code run as written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest

import streamreg as sr
from streamreg.cli import main
from tests.reference import assert_same, in_memory

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted({path.name for path in ROOT.glob("examples/*.py")} - {"flights.py"})
PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
)


def run_example(name, folder):
    command = [sys.executable, ROOT / "examples" / name]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A folder in which ``make demo`` has run."""
    folder = tmp_path_factory.mktemp("demo")
    run_example("flights.py", folder)
    return folder


def blocks(page):
    """The language and code of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)


def run_document(page):
    """Run its Python blocks, and the streamreg commands of its shell blocks, in order.

    A text block is what the Python block before it prints.
    """
    ran, names, printed = 0, {"__name__": "__main__"}, StringIO()
    for language, code in blocks(page):
        if language == "python":
            with redirect_stdout(printed := StringIO()):
                exec(compile(code, page, "exec"), names)
            ran += 1
        elif language == "text":
            assert code.split() == printed.getvalue().split()
        else:
            for line in re.findall(r"^streamreg (.*)", code.replace("\\\n", " "), re.M):
                assert main(shlex.split(line, comments=True)) == 0, line
                ran += 1
    return ran


def has_code(page):
    return any(language in ("python", "sh") for language, _ in blocks(page))


def anchors(path):
    """Those that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_demo_ends_with_the_fit_to_all_flights(demo):
    flights = pd.read_parquet(demo / "data" / "flights")
    assert (len(flights), len(os.listdir(demo / "data" / "flights"))) == (336_776, 12)
    fit = sr.Model.open(demo / "data" / "flights.streamreg").result()
    assert_same(
        fit, in_memory("arr_delay ~ dep_delay + distance + C(carrier) + C(origin)", flights)
    )


@pytest.mark.parametrize("document", list(filter(has_code, PAGES)))
def test_the_code_in_a_document(document, demo, tmp_path, monkeypatch):
    shutil.copytree(demo / "data" / "flights", tmp_path / "data" / "flights")
    monkeypatch.chdir(tmp_path)
    assert run_document(document) > 0


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in (ROOT / page for page in PAGES):
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example(name, tmp_path):
    assert run_example(name, tmp_path)
