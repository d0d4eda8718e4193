"""Which level goes when a term has a column for every level, and they are collinear with others.

Elimination drops the last column of a relation, and the rest are then measured from that one. In
``C(year):treated | unit + year`` it would be the last year. It should be the reference, which is
therefore moved to the end of the relation.
"""

from dataclasses import replace

import numpy as np

from streamreg.design.coding import Coding, Column, code_columns
from streamreg.design.design import Design
from streamreg.design.terms import term_name
from streamreg.errors import StreamregError
from streamreg.estimation.elimination import eliminate
from streamreg.estimation.gram import Gram, pooled_gram
from streamreg.statistics.state import State

#: A column is part of a relation if it makes up more than this share of the dropped column.
_NEGLIGIBLE = 1e-6


def references_last(coding: Coding, gram: Gram) -> Coding:
    """The coding in which references are the columns to go. It is `coding` itself if they are."""
    terms = coding.having("regressor", "endogenous")
    columns = [coding.columns[number] for number in terms]
    candidates = [at for at, column in enumerate(columns) if column.references]
    if not candidates:
        return coding
    part = gram.take(terms)
    solved = eliminate(part, len(terms))
    sizes = part.magnitudes[0]
    dropped = np.flatnonzero(~solved.independent[0]).tolist()
    relations = {at: solved.unshifted[0, at] for at in dropped if sizes[at]}
    places = np.arange(len(coding.columns), dtype=float)
    for at in sorted(set(candidates) - set(dropped), key=lambda at: (_priority(coding, at), at)):
        parts = (k for k, r in relations.items() if abs(r[at]) * sizes[at] > _NEGLIGIBLE * sizes[k])
        if (last := next(parts, None)) is None:
            continue
        block, relation = columns[at].block, relations[last]
        if columns[last].block == block:
            takes_over = _priority(coding, at) < _priority(coding, last)
        else:
            # A later term stays only if it is the levels' total, from which they then differ.
            levels = [c.block == block and c.numeric == columns[at].numeric for c in columns]
            is_total = np.allclose(relation[levels], relation[at], rtol=_NEGLIGIBLE, atol=0)
            takes_over = is_total and _priority(coding, at)[0] < 0
        if takes_over:
            del relations[last]
            relations = {k: r - r[at] / relation[at] * relation for k, r in relations.items()}
            places[at] = last + 0.5
    order = np.argsort(places, kind="stable")
    return coding if (np.diff(order) > 0).all() else coding.reordered(order)


def _priority(coding: Coding, column: int) -> tuple[int, int]:
    """The lower, the sooner a column goes: named references first, and then first levels."""
    references = coding.columns[column].references
    return -sum(v.reference is not None for v in references), -len(references)


def with_baselines(coding: Coding, gram: Gram, dropped: np.ndarray, aliases: np.ndarray) -> Coding:
    """The coding, knowing the `dropped` columns from which other levels are now measured."""
    sizes, found = gram.magnitudes[0], []
    for number, alias in zip(dropped.tolist(), aliases, strict=True):
        column = coding.columns[number]
        if column.cell and sizes[number]:
            parts = np.flatnonzero(np.abs(alias) * sizes > _NEGLIGIBLE * sizes[number])
            others = (coding.columns[part] for part in parts)
            if any(c.block == column.block and c.cell != column.cell for c in others):
                _require_no_second_reference(column)
                found.append(number)
    return replace(coding, baselines=tuple(found)) if found else coding


def _require_no_second_reference(column: Column) -> None:
    if not column.references and any(v.prefix and v.reference is not None for v in column.term):
        raise StreamregError(
            f"The levels of {term_name(column.term)!r} are collinear with other terms or "
            f"effects even without the reference, so {column.name!r} would be a second one. "
            "Choose the levels that are zero, as in ref=[-1, -10]. An event study needs two "
            "if every unit is treated, and its reference needs treated rows."
        )


def coding_for_groups(design: Design, state: State) -> Coding:
    """A relation that holds in all the rows holds in each group, and so its reference goes."""
    coding = code_columns(design, state)
    if not any(column.references for column in coding.columns):
        return coding
    gram, count = pooled_gram(coding, state), len(coding.having("regressor"))
    if (recoded := references_last(coding, gram)) is not coding:
        coding, gram = recoded, pooled_gram(recoded, state)
    solved = eliminate(gram, count)
    lost = np.flatnonzero(~solved.independent[0, :count])
    dropped = np.array([number for number in lost if coding.columns[number].references], np.intp)
    return with_baselines(coding, gram, dropped, solved.combinations[0, dropped])
