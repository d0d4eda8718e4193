"""After any sequence of changes, a model equals a fresh fit on the rows that it should hold."""

import shutil
import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pyarrow as pa
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from numpy.testing import assert_allclose

import streamreg as sr
from tests.reference import assert_same, refused, write
from tests.store.samples import FORMULA, rows

LEVELS = st.sampled_from(["ab", "bc", "az"])
PICK = st.integers(0, 100)


@dataclass
class File:
    path: Path
    #: Its rows on disk, None once deleted, and those that the model should hold of it.
    written: pa.Table | None
    held: pa.Table | None = None
    removed: bool = False
    archived: bool = False
    #: Where the model last saw it.
    known_as: Path | None = None


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.numbers, self.files, self.named = count(1), [], {}

    def teardown(self):
        shutil.rmtree(self.root)

    def draw(self, levels="abc"):
        seed = next(self.numbers)
        return rows(seed, 20 + seed % 9, levels)

    def new_path(self, folder="data"):
        return self.root / folder / f"{next(self.numbers)}.parquet"

    def new_model(self, folder):
        """A model of a new folder, with one file that no rule touches."""
        table = self.draw()
        self.named[write(self.new_path(folder), table)] = table
        model = sr.Model.create(self.root / f"{folder}.streamreg", self.formula, **self.errors)
        model.update(self.root / folder)
        return model

    def on_disk(self):
        return [file for file in self.files if file.written is not None]

    def settled(self):
        """The files whose rows and place the model knows."""
        return [f for f in self.on_disk() if f.known_as == f.path and f.held is f.written]

    @initialize(
        formula=st.sampled_from([FORMULA, "y ~ scale(x) + g"]),
        errors=st.sampled_from([{}, {"cluster": "firm"}, {"cov_type": "HC1"}]),
    )
    def start(self, formula, errors):
        self.formula, self.errors = formula, errors
        self.model = self.new_model("data")
        for _ in range(3):
            self.add("abc")
        self.update("stop")

    @rule(levels=LEVELS)
    def add(self, levels):
        table = self.draw(levels)
        self.files.append(File(write(self.new_path(), table), table))

    @precondition(lambda self: self.settled())
    @rule(pick=PICK, levels=LEVELS)
    def change(self, pick, levels):
        file = chosen(self.settled(), pick)
        if not file.removed:
            file.written = self.draw(levels)
            write(file.path, file.written)

    @precondition(lambda self: self.settled())
    @rule(pick=PICK)
    def rename(self, pick):
        file = chosen(self.settled(), pick)
        file.path = file.path.rename(self.new_path())

    @precondition(lambda self: self.on_disk())
    @rule(pick=PICK)
    def delete(self, pick):
        file = chosen(self.on_disk(), pick)
        file.path.unlink()
        file.written = None

    @precondition(lambda self: len(self.settled()) > 1)
    @rule(pick=PICK, answer=st.sampled_from(["keep", "drop"]))
    def compact(self, pick, answer):
        """Two files become one, between two updates."""
        self.update(answer)
        pair = [chosen(self.settled(), at) for at in (pick, pick + 1)]
        table = pa.concat_tables(file.written for file in pair)
        path, removed = write(self.new_path(), table), [file.removed for file in pair]
        for file in pair:
            self.files.remove(file)
            file.path.unlink()
        if any(removed) and not all(removed):
            with refused("may have been rewritten"):
                self.model.update(missing_files=answer)
            self.model.update(path, missing_files="drop", restore=True)
        else:
            self.model.update(missing_files=answer)
        self.files.append(File(path, table, table, removed=all(removed), known_as=path))

    @rule(answer=st.sampled_from(["stop", "keep", "drop"]))
    def update(self, answer):
        missing = [f for f in self.counted() if f.written is None and not f.archived]
        if missing and answer == "stop":
            with refused("vanished"):
                self.model.update()
            return
        self.model.update(missing_files=answer)
        for file in missing:
            file.archived, file.held = True, file.held if answer == "keep" else None
        for file in self.on_disk():
            file.known_as = file.path
            file.held = file.held if file.removed else file.written

    def counted(self):
        return [file for file in self.files if file.held is not None and not file.removed]

    @precondition(lambda self: self.counted())
    @rule(pick=PICK)
    def remove(self, pick):
        file = chosen(self.counted(), pick)
        self.model.remove(file.known_as)
        file.removed = True

    @rule(name=st.sampled_from(["monday", "tuesday"]), levels=LEVELS)
    def give_rows(self, name, levels):
        self.named[name] = self.draw(levels)
        self.model.update(self.named[name], name=name)

    @rule(ours_first=st.booleans())
    def merge(self, ours_first):
        site = f"site{next(self.numbers)}"
        models = [self.model, self.new_model(site)][:: 1 if ours_first else -1]
        self.model = sr.Model.merge(self.root / f"with-{site}.streamreg", models)

    @rule()
    def reopen(self):
        moved = self.model.path.rename(self.root / f"{next(self.numbers)}.streamreg")
        self.model = sr.Model.open(moved)

    @invariant()
    def equals_a_fresh_fit(self):
        tables = [*self.named.values(), *(file.held for file in self.counted())]
        expected = sr.ols(self.formula, pa.concat_tables(tables), **self.errors)
        assert_same(
            self.model.result(cov_type="nonrobust"),
            expected.get_robustcov_results("nonrobust"),
            rtol=1e-12,
        )
        assert_allclose(self.model.result().bse, expected.bse, rtol=1e-10)


def chosen(files, pick):
    return files[pick % len(files)]


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=15, stateful_step_count=25)
