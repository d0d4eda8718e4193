"""Peak memory at ten times the files: ``python -m benchmarks.files [CASE...]``.

Three columns are fitted from wide files, whose footers outweigh the rows that are read. A cluster's
figure is that of its largest process. The exit status is 1 if any peak grows by more than 15%.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from numpy.random import Generator

from benchmarks.measure import STREAMREG
from benchmarks.table import markdown
from benchmarks.timing import timed_process
from benchmarks.workloads import Columns, Workload

HEADER = ["Case", "From", "Files", "Peak, MB", "At ten times the files, MB", "Growth"]
FORMULA = "y ~ x0 + x1"
MOST_GROWTH = 0.15

_FIT = "import sys, streamreg; streamreg.ols(*sys.argv[1:])"
_ON_CLUSTER = """import sys, streamreg
from benchmarks.measure import local_cluster
with local_cluster() as address:
    streamreg.ols(*sys.argv[1:], scheduler=address)"""


def _draw(columns: int, rng: Generator, rows: int) -> Columns:
    names = ["y", *(f"x{at}" for at in range(columns - 1))]
    return dict(zip(names, rng.standard_normal((columns, rows)), strict=True))


def _one_file(columns: int, rows: int) -> Workload:
    writer = {"row_group_size": rows // 10}
    return Workload(f"columns-{columns}", partial(_draw, columns), rows, 1, writer=writer)


#: A file, and how many links to it make the smaller table.
CASES = {"300-columns": (_one_file(300, 500), 100), "5000-columns": (_one_file(5000, 100), 20)}


def peaks(folder: Path) -> dict[str, float]:
    """The peak megabytes of each way to fit a folder."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [STREAMREG, "fit", FORMULA, str(folder)]
        commands = {
            "command": command,
            "Python": [sys.executable, "-c", _FIT, FORMULA, str(folder)],
            "saved model": [*command, "--save", str(Path(scratch, "model.streamreg"))],
            "cluster": [sys.executable, "-c", _ON_CLUSTER, FORMULA, str(folder)],
        }
        return {way: timed_process(words).megabytes or 0.0 for way, words in commands.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    rows, worst = [], 0.0
    for name in parser.parse_args().cases or CASES:
        workload, files = CASES[name]
        peaks(workload.folder())  # compiles the kernels, which takes memory of its own
        few, many = peaks(workload.folder(files)), peaks(workload.folder(10 * files))
        for way in few:
            growth = many[way] / few[way] - 1
            worst = max(worst, growth)
            figures = [f"{files}", f"{few[way]:.0f}", f"{many[way]:.0f}", f"{growth:+.0%}"]
            rows.append([name, way, *figures])
    print(markdown(HEADER, rows))
    sys.exit(worst > MOST_GROWTH)


if __name__ == "__main__":
    main()
