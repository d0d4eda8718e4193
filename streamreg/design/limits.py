"""The limits that depend on how many levels the data has, and so are checked as it is read."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from streamreg.design.contrasts import Block
from streamreg.design.definition import MAX_FOLDS
from streamreg.design.design import Design
from streamreg.design.formula import MAX_COLUMNS
from streamreg.design.terms import term_name
from streamreg.errors import StreamregError, listed
from streamreg.statistics.moments import Key

#: The most absorbed levels times columns, and groups times columns squared. A fit holds about
#: 50 bytes for each.
MAX_LEVEL_SUMS = 150_000_000
MAX_GROUP_SUMS = 150_000_000

#: The number of cells, or combinations of levels, that the data has in a set of factors.
Cells = Callable[[Key], int]


def check_limits(design: Design, bound: Cells, count: Cells) -> None:
    """Refuse data that passes a limit. Cells are counted only if a quick upper `bound` does."""
    if design.factors and _excess(design, bound) and (reason := _excess(design, count)):
        raise StreamregError(reason)


def may_pass_limits(design: Design, bound: Cells, count: Cells) -> bool:
    """Whether a `bound` leaves doubt. Only levels with coefficients, which are few, are counted."""
    if not design.factors or not _excess(design, bound):
        return False
    coded = {design.key([variable]) for variable in design.coded}
    return bool(_excess(design, lambda key: count(key) if key in coded else bound(key)))


def _excess(design: Design, cells: Cells) -> str | None:
    folds = design.definition.folds
    if isinstance(folds, str) and cells(design.key(design.groups[-1:])) > MAX_FOLDS:
        return (
            f"{folds!r} has more values than the limit of {MAX_FOLDS} folds. Name a column with "
            "fewer, such as the remainder of an identifier, or give a number of folds."
        )
    levels = {variable: cells(design.key([variable])) for variable in design.coded}

    def width(block: Block) -> int:
        return prod(
            levels[v] - reduced if v in levels else v.degree or 1 for v, reduced in block.subterm
        )

    terms = [block for block in design.blocks if block.role != "response"]
    coefficients = sum(map(width, terms))
    if coefficients > MAX_COLUMNS:
        return _too_wide(design, max(terms, key=width))
    columns = coefficients + len(design.formula.responses) + 1
    most = MAX_GROUP_SUMS // columns**2
    if design.groups and cells(design.key(design.groups)) > most:
        return (
            f"The groups of {listed(v.name for v in design.groups)} pass the limit, which for "
            f"{columns:,} columns is {most:,}. Make fewer groups, as an identifier gives one "
            "for each row. Or fit fewer terms, or some groups at a time with a filter."
        )
    most = MAX_LEVEL_SUMS // columns
    absorbed = [*design.formula.absorbed, *(slope.effect for slope in design.formula.slopes)]
    if sum(cells(design.key(term)) for term in absorbed) > most:
        return (
            f"The absorbed levels pass the limit, which for {columns:,} columns is {most:,}. "
            "Move categories with many levels after the | too."
        )
    return None


def _too_wide(design: Design, block: Block) -> str:
    """Only a term of categories alone is the same model when it is absorbed."""
    formula, term = design.formula, block.term
    message = (
        f"{term_name(term)!r} has so many levels that the model passes the limit of "
        f"{MAX_COLUMNS:,} coefficients. Check that no identifier is in it by mistake."
    )
    if any(design.kind(variable).sort == "text" and not variable.marked for variable in term):
        message += " If it holds numbers as text, store them as numbers."
    is_plain = all(design.is_categorical(v) and not v.prefix for v in term)
    if is_plain and block.role == "regressor" and not design.groups:
        others = tuple(other for other in formula.terms if other != term)
        absorbing = replace(formula, terms=others, absorbed=(*formula.absorbed, term))
        return f"{message} For least squares, absorb it: {absorbing.code[:300]!r}."
    message += " No absorbed effect is the same model."
    numbers = [v for v in term if not design.is_categorical(v)]
    if len(numbers) == 1 < len(term) and not any(v.prefix or v.degree for v in term):
        effect = "^".join(v.code for v in term if v not in numbers)
        message += f" For a slope and an effect in each level, absorb {effect}[{numbers[0].code}]."
    return message
