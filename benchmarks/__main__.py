"""Time streamreg beside its peers, check that all agree, and print a Markdown table per case."""

import argparse
import sys
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import CalledProcessError

from benchmarks import chart
from benchmarks.cases import CASES, TOLERANCES, Case
from benchmarks.job import Job
from benchmarks.measure import Measurement, difference, local_cluster, measure
from benchmarks.table import markdown
from benchmarks.tools import FLOORS, MODULES

HEADER = ["Tool", "Warm, s", "Process, s", "Peak, MB", "Speed-up", "Difference"]
OVERVIEW = ["Case", "streamreg, s", "Decode, s", "Fastest peer, s", "Peer", "Speed-up"]
LEGEND = """\
Warm is the best repeated call (* the only call). Process and peak are of a fresh process that
fits once, without any cluster's workers. Speed-up is the fastest peer's warm time over the row's.
Difference is the worst relative gap from the first row in coefficients and standard errors.
`decode` only reads the columns with pyarrow, and `decode-polars` with Polars. The overview has the
faster of them."""


@dataclass(frozen=True)
class Entry:
    """A row of a table, before it is measured."""

    label: str
    tool: str
    job: Job
    once: bool = False
    checked: bool = True  # whether it answers the case's times question


def located(case: Case, quick: bool) -> Job:
    workload = case.workload.shrunk() if quick else case.workload
    return replace(case.job, data=str(workload.folder(case.copies)))


def entries(case: Case, args: argparse.Namespace, address: str | None) -> list[Entry]:
    job = located(case, args.quick)
    ours = Entry("streamreg", "streamreg", replace(job, scheduler=address))
    rows = [ours]
    if address:
        rows.append(Entry("streamreg, threads", "streamreg", job))
    if case.beside:
        other = replace(located(CASES[case.beside], args.quick), scheduler=address)
        rows.append(Entry(f"streamreg, {case.beside}", "streamreg", other, checked=False))
    rows += [Entry(peer, peer, job) for peer in case.peers]
    if args.all:
        rows += [
            Entry(peer, peer, ours.job if peer == "dask-ml" else job, once=True)
            for peer in case.slow
        ]
    rows += [Entry(floor, floor, job, checked=False) for floor in FLOORS]
    return [row for row in rows if not args.tools or row.tool in args.tools]


def run(name: str, rows: list[Entry], whole: bool, faults: list[str]) -> dict[Entry, float]:
    """Print the table of one case, note what went wrong, and return the warm times."""
    results: dict[Entry, Measurement] = {}
    for row in rows:
        try:
            results[row] = measure(row.tool, row.job, row.once, whole)
        except CalledProcessError as error:
            faults.append(f"{name}: {row.label} failed:\n{error.stderr}")
    peers = [results[row].seconds for row in results if row.checked and row.tool != "streamreg"]
    reference = next((row for row in results if row.checked), None)

    lines = []
    for row in rows:
        if row not in results:
            lines.append([row.label, "FAILED", "", "", "", ""])
            continue
        result, verdict = results[row], ""
        if reference and row.checked and row != reference:
            gap = difference(result.answer, results[reference].answer)
            verdict = f"{gap:.0e}"
            if not gap <= max(CASES[name].tolerance, TOLERANCES.get(row.tool, 0)):
                verdict = f"DISAGREES {verdict}"
                faults.append(f"{name}: {row.label} and {reference.label} differ by {gap:.1e}")
        warm = f"{'* ' * row.once}{result.seconds:.3f}"
        process = [f"{result.process.seconds:.2f}", f"{result.process.megabytes:,.0f}"]
        process = process if whole else ["", ""]
        speed_up = f"{min(peers) / result.seconds:.2f}×" if peers and row.checked else ""
        lines.append([row.label, warm, *process, speed_up, verdict])
    print(markdown(HEADER, lines), end="\n\n", flush=True)
    return {row: result.seconds for row, result in results.items()}


def overview(name: str, seconds: dict[Entry, float]) -> list[str]:
    """One line for a case: streamreg, its fastest peer, and the floor."""
    by_label = {row.label: time for row, time in seconds.items()}
    peers = {
        row.label: time for row, time in seconds.items() if row.checked and row.tool != "streamreg"
    }
    floors = [by_label[floor] for floor in FLOORS if floor in by_label]
    if not (peers and floors and "streamreg" in by_label):
        return []
    ours, peer = by_label["streamreg"], min(peers, key=peers.__getitem__)
    times = (f"{time:.3f}" for time in (ours, min(floors), peers[peer]))
    return [name, *times, peer, f"{peers[peer] / ours:.2f}×"]


def title(name: str, quick: bool) -> str:
    case = CASES[name]
    workload = case.workload.shrunk() if quick else case.workload
    rows, files = workload.rows * case.copies, workload.files * case.copies
    return f"{name}: {rows:,} rows in {files:,} file{'s' * (files > 1)}"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=LEGEND)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {', '.join(CASES)}")
    parser.add_argument("--tools", nargs="+", choices=MODULES, help="only these of a case's tools")
    parser.add_argument("--all", action="store_true", help="add the slow peers (up to 21 GB)")
    parser.add_argument("--quick", action="store_true", help="a smoke run on 1%% of the rows")
    parser.add_argument("--warm", action="store_true", help="do not time whole processes")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the warm times")
    parser.add_argument(
        "--scheduler",
        choices=["threads", "cluster"],
        default="threads",
        help="cluster: run streamreg and dask-ml on two local worker processes",
    )
    args = parser.parse_args()
    if unknown := [name for name in args.cases if name not in CASES]:
        parser.error(f"no case named {unknown[0]}; choose from {', '.join(CASES)}")
    return args


def main() -> None:
    args = parse()
    faults: list[str] = []
    seconds = {}
    with local_cluster() if args.scheduler == "cluster" else nullcontext() as address:
        for name in args.cases or CASES:
            print(f"### {title(name, args.quick)}\n", flush=True)
            seconds[name] = run(name, entries(CASES[name], args, address), not args.warm, faults)
    lines = filter(None, (overview(name, times) for name, times in seconds.items()))
    print(markdown(OVERVIEW, list(lines)), LEGEND, sep="\n\n")
    if args.chart:
        bars = {name: {row.label: s for row, s in times.items()} for name, times in seconds.items()}
        chart.draw({title(name, args.quick): times for name, times in bars.items()}, args.chart)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
