"""Code categorical terms so that the design has full rank, exactly as formulaic does.

A category spans the constant and its contrasts, so a term spans one subterm for each subset of its
categories. Subterms that earlier terms span are dropped, and the rest are joined where they can be.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Literal

from streamreg.design.terms import Formula, Term, Variable

Role = Literal["regressor", "endogenous", "instrument", "response", "constant"]

#: Variables, each with whether it leaves out its reference level.
Subterm = tuple[tuple[Variable, bool], ...]


@dataclass(frozen=True)
class Block:
    """Adjacent columns of a design: every combination of its variables' levels and powers."""

    term: Term
    role: Role
    subterm: Subterm


def code_terms(formula: Formula, is_categorical: Callable[[Variable], bool]) -> tuple[Block, ...]:
    """The blocks of a formula: regressors, endogenous terms, instruments, then responses."""

    def choices(variable: Variable) -> list[tuple[Variable, bool] | None]:
        if variable.has_fixed_coding:
            return [(variable, variable.reference is not None)]
        return [(variable, True), None] if is_categorical(variable) else [(variable, False)]

    def code(terms: Iterable[Term], role: Role, spanned: set[frozenset[object]]) -> list[Block]:
        blocks = []
        for term in terms:
            subterms = [tuple(filter(None, chosen)) for chosen in product(*map(choices, term))]
            new = [subterm for subterm in subterms if frozenset(subterm) not in spanned]
            spanned.update(map(frozenset, new))
            blocks += [Block(term, role, subterm) for subterm in _join(new)]
        return blocks

    # Absorbed effects span the constant.
    spanned: set[frozenset[object]] = {frozenset()} if formula.absorbed else set()
    return (
        *code(formula.terms, "regressor", spanned),
        *code(formula.endogenous, "endogenous", set(spanned)),
        *code(formula.instruments, "instrument", set(spanned)),
        *(Block((y,), "response", ((y, False),)) for y in formula.responses),
    )


def _join(subterms: list[Subterm]) -> list[Subterm]:
    """Replace ``a`` and ``a:g`` without its reference level by ``a:g`` with all its levels."""
    joined: list[Subterm] = []
    for subterm in sorted(subterms, key=len):
        for smaller in joined:
            extra = set(subterm) - set(smaller)
            if len(subterm) == len(smaller) + 1 and len(extra) == 1 and next(iter(extra))[1]:
                full = tuple((v, reduced and (v, True) not in extra) for v, reduced in subterm)
                joined = _join([other for other in joined if other != smaller] + [full])
                break
        else:
            joined.append(subterm)
    return joined
