"""Which sums a design keeps for its robust errors, and those of one batch."""

from dataclasses import replace
from itertools import chain
from typing import Literal

from streamreg.design.definition import cluster_columns
from streamreg.design.design import Design
from streamreg.design.expression import column
from streamreg.design.rows import Rows
from streamreg.kernels.grouping import group
from streamreg.statistics import fourth, moments, robust
from streamreg.statistics.measure import Sample, measure
from streamreg.statistics.moments import Key, Layout
from streamreg.statistics.robust import RobustSums

Keeps = Literal["sums by cluster", "fourth moments"]

#: Fourth moments take time in the fourth power of the numeric columns, the responses included.
MOST_NUMERIC_COLUMNS = 24


def cluster_factors(design: Design) -> dict[str, int]:
    """The columns of a design's clusters, numbered after its factors."""
    ways = (cluster_columns(way, design.names.columns) for way in design.definition.cluster)
    return {name: at for at, name in enumerate(sorted(set(chain(*ways))), len(design.factors))}


def cluster_layout(design: Design) -> Layout:
    """The design's products, apart for each intersection of its clusters."""
    clusters, layout = cluster_factors(design).values(), design.layout
    return Layout(layout.width, tuple(((*key, *clusters), used) for key, used in layout.terms))


def term_columns(design: Design) -> int:
    """How many of the numeric columns come before those that are only responses."""
    terms = (block.subterm for block in design.blocks if block.role != "response")
    return 1 + max((design.numbers[x] for t in terms for _, x in design.summed(t)), default=0)


def hindrance(design: Design, keeps: Keeps | None) -> str | None:
    """Why a design can keep no sums for some errors, however few its rows."""
    if keeps is None:
        return "no sums give them"
    if design.definition.family:
        return "no sums give them in a generalised linear model"
    if design.formula.absorbed or design.formula.slopes:
        return "no sums give them with absorbed effects"
    if keeps == "fourth moments" and len(design.numerics) - 1 > MOST_NUMERIC_COLUMNS:
        return f"fourth moments are kept for up to {MOST_NUMERIC_COLUMNS} numeric columns"
    return None


def too_many(keeps: Keeps | None) -> str:
    return f"the {keeps} would pass the limit of {robust.MOST_SUMS:,} numbers"


def measure_robust(rows: Rows, keeps: Keeps) -> RobustSums | None:
    """The sums of at least one row, unless they would be too many."""
    design, sample = rows.design, rows.sample
    if keeps == "fourth moments":
        sizes = {tuple(range(len(design.factors))): fourth.sums_in_cell(design.layout.width)}
        if not _has_room(sample, sizes):
            return None
        return fourth.measure(sample, rows.frequency, term_columns(design))
    clusters, layout = (
        map(rows.labels, map(column, cluster_factors(design))),
        cluster_layout(design),
    )
    sample = replace(sample, factors=[*sample.factors, *clusters])
    if not _has_room(sample, {key: pairs.shape[1] for key, pairs in layout.pairs.items()}):
        return None
    return moments.merge([measure(sample, layout)], layout)


def _has_room(sample: Sample, sizes: dict[Key, int]) -> bool:
    """Whether some tables, with so many sums in a cell, stay within the limit."""

    def cells(key: Key) -> int:
        return group([sample.factors[factor].keys for factor in key], sample.rows).size

    if sample.rows.size * sum(sizes.values()) <= robust.MOST_SUMS:
        return True
    return sum(size * cells(key) for key, size in sizes.items()) <= robust.MOST_SUMS
