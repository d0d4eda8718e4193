"""What the hand-written peers share: least squares from sums of products, by normal equations.

The numeric columns of a job are numbered from zero: the constant, the terms, then the response.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

import numpy as np

from benchmarks.job import Answer, Job

Array = np.ndarray[Any, Any]
Pairs = tuple[Array, Array]
Cells = tuple[Mapping[str, Array], Array]

# sums(job, pairs, weight, keys) groups the rows by `keys` into cells. It returns each key's label
# in every cell, and a row for each cell: the count, then Σ weight · a · b for each pair of columns.
Sums = Callable[[Job, Pairs, str | None, Sequence[str]], Cells]


def evaluate(expression: str | CodeType, columns: Any) -> Any:
    """One of a job's own expressions, over arrays."""
    return eval(expression, {"ln": np.log, "sqrt": np.sqrt}, columns)


def coding(job: Job, levels: Mapping[str, Any], labels: Any) -> Iterator[tuple[str, int, Any]]:
    """Each column of the design: its name, the numeric column it copies, and where it does so."""
    names = ["Intercept", *job.terms]
    yield from ((name, column, True) for column, name in enumerate(names))
    for term, factor in [*(("Intercept", factor) for factor in job.factors), *job.slopes]:
        for level in sorted(levels[factor])[1:]:
            name = f"{term}:C({factor})[T.{level}]".removeprefix("Intercept:")
            yield name, names.index(term), labels[factor] == level


def solve(sums: Sums, job: Job) -> Answer:
    """One pass for the coefficients, and another if the errors are robust."""
    if job.by:
        return _solve_groups(sums, job, job.by)
    labels, count, cells = _grams(sums, job, len(job.terms) + 2, job.weights, job.factors)
    levels = {factor: set(labels[factor]) for factor in job.factors}
    names, columns, masks = zip(*coding(job, levels, labels), strict=True)
    columns = (*columns, len(job.terms) + 1)
    present = np.array([np.broadcast_to(mask, len(cells)) for mask in (*masks, True)]).T
    gram = np.zeros((len(columns), len(columns)))
    for cell, mask in zip(cells, present, strict=True):
        used = np.compress(mask, columns)
        gram[np.ix_(mask, mask)] += cell[np.ix_(used, used)]
    bread = np.linalg.inv(gram[:-1, :-1])
    params = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
    if job.cov_type or job.cluster:
        covariance = bread @ _meat(sums, job, params, count) @ bread
    else:
        covariance = bread * (gram[-1, -1] - params @ gram[:-1, -1])
    bse = np.sqrt(np.diag(covariance) / (count - len(params)))
    return answer(names, params=params, bse=bse)


def answer(names: Sequence[str], **values: Any) -> Answer:
    return {key: dict(zip(names, value, strict=True)) for key, value in values.items()}


def _grams(
    sums: Sums, job: Job, size: int, weight: str | None, keys: Sequence[str]
) -> tuple[Mapping[str, Array], float, Array]:
    """Labels, the row count, and each cell's cross products of the first `size` columns."""
    left, right = np.triu_indices(size)
    labels, totals = sums(job, (left, right), weight, keys)
    position = np.empty((size, size), int)
    position[left, right] = position[right, left] = 1 + np.arange(len(left))
    return labels, totals[:, 0].sum(), totals[:, position]


def _solve_groups(sums: Sums, job: Job, by: str) -> Answer:
    labels, _, cells = _grams(sums, job, len(job.terms) + 2, job.weights, [by])
    params = np.linalg.solve(cells[:, :-1, :-1], cells[:, :-1, -1:])[np.argsort(labels[by]), :, 0]
    return answer(["Intercept", *job.terms], params=params.T)


def _meat(sums: Sums, job: Job, params: Array, count: float) -> Array:
    """The middle of the sandwich for numeric terms, times the numerator of fixest's correction."""
    size = len(params)
    columns = ["1", *job.expressions[:-1]]
    fitted = " + ".join(f"({b:.17e}) * {x}" for b, x in zip(params, columns, strict=True))
    score = f"({job.weights or 1} * ({job.response} - ({fitted})))"
    if job.cluster:
        pairs = np.zeros(size, int), np.arange(size)
        scores = sums(job, pairs, score, [job.cluster])[1][:, 1:]
        return scores.T @ scores * (count - 1) * len(scores) / (len(scores) - 1)
    return _grams(sums, job, size, f"{score} * {score}", [])[2].sum(axis=0) * count
