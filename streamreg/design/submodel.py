"""Another formula over a model's statistics, which must hold all of its cross products."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from streamreg.design.contrasts import Block, code_terms
from streamreg.design.design import Design
from streamreg.design.formula import parse_formula
from streamreg.design.terms import Formula, Term, term_name
from streamreg.errors import StreamregError, listed
from streamreg.statistics.moments import Key, Layout

#: For each set of factors, the numeric columns that it multiplies, and a term that needs each.
_Needs = Mapping[Key, Mapping[int, Term]]


def submodel_blocks(design: Design, formula: str) -> tuple[Block, ...]:
    """The blocks of `formula`, coded as a fit of that formula alone would code them."""
    if not isinstance(formula, str):
        raise StreamregError(f"A sub-model is a formula such as 'y ~ x', not {formula!r}.")
    parsed = _parse(design, formula)
    _require_same_effects(design, parsed)
    for variable in parsed.variables:
        if not set(variable.expression.columns) <= design.kinds.keys():
            raise _absent(design, (variable,))
    replace(design, formula=parsed, strict=True).check()
    blocks = code_terms(parsed, design.is_categorical)
    if pair := next(_absent_products(design.layout, _needs(design, blocks)), None):
        fitted = {block.term for block in design.blocks}
        raise _absent(design, *([term for term in pair if term and term not in fitted] or pair))
    return blocks


def _parse(design: Design, formula: str) -> Formula:
    """Here ``.`` stands for the columns that it would in the whole model."""
    others = replace(design.formula, terms=()).variables
    taken = {name for variable in others for name in variable.expression.columns}
    dot = [name for name in design.names.dot if name not in taken]
    return parse_formula(formula, replace(design.names, dot=dot))


def _require_same_effects(design: Design, parsed: Formula) -> None:
    def effects(formula: Formula) -> set[object]:
        def labels(term: Term) -> frozenset[object]:
            return frozenset(variable.expression for variable in term)

        slopes = {(labels(slope.effect), slope.variable.expression) for slope in formula.slopes}
        return {*map(labels, formula.absorbed), *slopes}

    if effects(parsed) != effects(design.formula):
        names = map(term_name, design.formula.absorbed)
        raise StreamregError(
            "A sub-model absorbs the same effects as its model: "
            f"{listed([*names, *(slope.name for slope in design.formula.slopes)]) or 'none'}. "
            "Write just those after |, or fit the new formula to the data."
        )


def _needs(design: Design, blocks: tuple[Block, ...]) -> _Needs:
    needs: dict[Key, dict[int, Term]] = {design.key(design.groups): {0: ()}}
    for term in design.formula.absorbed:
        needs[design.key([*design.groups, *term])] = {0: term}
    for slope in design.formula.slopes:
        number = design.numbers[slope.variable.expression]
        needs[design.key([*design.groups, *slope.effect])][number] = slope.effect
    coded = {variable.expression for variable in design.coded}
    for block in blocks:
        categories = design.categories(block.subterm)
        numbers = [design.numbers.get(x, -1) for _, x in design.products(block.subterm)]
        allowed = set() if block.role == "response" else coded
        if -1 in numbers or not {v.expression for v in categories} <= allowed:
            raise _absent(design, block.term)
        needed = needs.setdefault(design.key([*design.groups, *categories]), {})
        for number in numbers:
            needed.setdefault(number, block.term)
    return needs


def _absent_products(layout: Layout, needs: _Needs) -> Iterator[tuple[Term, Term]]:
    """Pairs of terms whose products the layout does not keep."""
    for (key, left), (other, right) in combinations_with_replacement(needs.items(), 2):
        kept = np.zeros((layout.width, layout.width), bool)
        if (pairs := layout.pairs.get(tuple(sorted({*key, *other})))) is not None:
            kept[pairs[0], pairs[1]] = kept[pairs[1], pairs[0]] = True
        for i, j in np.argwhere(~kept[np.ix_(list(left), list(right))]):
            yield list(left.values())[i], list(right.values())[j]


def _absent(design: Design, *terms: Term) -> StreamregError:
    names = " together with ".join(repr(term_name(term)) for term in dict.fromkeys(terms) if term)
    return StreamregError(
        f"The statistics of {design.definition.formula!r} do not hold {names}. "
        "Fit the new formula to the data instead."
    )
