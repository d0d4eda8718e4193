"""Formulas that could be fitted, but not as their writer meant. Each finding is a message."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from streamreg.design.kinds import Kind
from streamreg.design.terms import Formula, Term, Variable, term_name
from streamreg.errors import listed


def formula_objections(formula: Formula, kind: Callable[[Variable], Kind]) -> Iterator[str]:
    """What is wrong with a formula, whatever its rows."""
    yield from formula.misreadings
    yield from _endogenous_among_terms(formula)
    yield from _instruments_as_effects(formula)
    for term in formula.absorbed:
        if powers := [variable.name for variable in term if variable.degree]:
            yield f"An effect is a category, so {powers[0]!r} belongs among the terms, before |."
        bare = [v for v in term if not (v.marked or kind(v).categorical)]
        numbers = [v for v in bare if kind(v).sort == "number"]
        if numbers and formula.may_mean_slopes and any(v.marked for v in term):
            yield _slope_or_effect(term, numbers[0])


def level_objections(formula: Formula, levels: Mapping[Variable, np.ndarray]) -> Iterator[str]:
    """What the `levels` of the absorbed variables show to be wrong: a measurement among them."""
    regressors = {term[0] for term in formula.terms if len(term) == 1}
    for term in formula.absorbed:
        for variable in term:
            is_slope = len(term) > 1 and formula.may_mean_slopes
            if variable.marked or not (is_slope or variable in regressors):
                continue
            if not _has_fractions(levels[variable]):
                continue
            if is_slope:
                yield _slope_or_effect(term, variable)
            else:
                yield (
                    f"{variable.name!r} is a term, and after | it is also an effect with a level "
                    "for each value. Instruments are written 'y ~ x | endogenous ~ instruments'. "
                    f"For the effect, write C({variable.code})."
                )


def _has_fractions(labels: np.ndarray) -> bool:
    return labels.dtype == object and any(isinstance(x, float) and x % 1 for x in labels)


def _slope_or_effect(term: Term, number: Variable) -> str:
    slopes = f"{'^'.join(v.code for v in term if v != number)}[{number.code}]"
    return (
        f"After |, {term_name(term)!r} would give each value of {number.name!r} an effect. For "
        f"that, write {'^'.join(v.code for v in term)}. For slopes, write {slopes}."
    )


def _columns(terms: Iterable[Term]) -> set[str]:
    return {name for term in terms for variable in term for name in variable.expression.columns}


def _instruments_as_effects(formula: Formula) -> Iterator[str]:
    """R's ivreg writes ``y ~ x + p | x + z`` for the instrument z of p."""
    terms, effects = ({term for term in part if term} for part in (formula.terms, formula.absorbed))
    shared = [term for term in formula.absorbed if term in terms and not term[0].marked]
    if shared and terms - effects and effects - terms and not formula.endogenous:
        yield (
            f"{term_name(shared[0])!r} is a term, and after | it is also an effect, which absorbs "
            "it. Instruments are written 'y ~ x | endogenous ~ instruments'. If the effect is "
            "meant, leave out the term: the fit is the same."
        )


def _endogenous_among_terms(formula: Formula) -> Iterator[str]:
    """An endogenous term needs a column that nothing exogenous uses, as p is in ``p:x``."""
    absorbed = (*formula.absorbed, *formula.slope_terms)
    exogenous = _columns((*formula.terms, *absorbed, *formula.instruments))
    suspects = [term for term in formula.endogenous if term and _columns([term]) <= exogenous]
    if not suspects:
        return
    columns = min((_columns([term]) for term in suspects), key=len)
    name = term_name(min(suspects, key=lambda term: len(_columns([term]))))

    def built_on(terms: Iterable[Term]) -> list[Term]:
        return [term for term in terms if columns <= _columns([term])]

    if faulty := built_on((*formula.instruments, *absorbed)):
        yield (
            f"{term_name(faulty[0])!r} is computed from the endogenous {name!r}, so it cannot be "
            "an instrument or an effect. If it is exogenous all the same, store it as a column."
        )
    elif faulty := built_on(formula.terms):
        yield (
            f"{name!r} is endogenous, and so is {listed(map(term_name, faulty))}, which would be "
            "fitted as exogenous. Each needs an instrument, as in "
            f"{_instrumenting(formula, faulty, columns)!r}."
        )
    else:
        yield (
            f"{name!r} is endogenous, but each of its columns is also used as exogenous. Make the "
            "other terms of its endogenous column endogenous too, or store it as a column."
        )


def _instrumenting(formula: Formula, moved: Sequence[Term], columns: set[str]) -> str:
    """The formula with some terms made endogenous, each with new instruments."""
    instruments = [term for term in formula.instruments if term and term not in formula.terms]
    added: list[str] = []
    power = 1
    for term in moved:
        others = tuple(v for v in term if columns.isdisjoint(v.expression.columns))
        if tuple(v for v in term if v not in others) in formula.endogenous:
            added += [":".join(v.code for v in (*z, *others)) for z in instruments]
        elif instruments:
            power += 1
            base = " * ".join(v.code for v in instruments[0])
            base = base if len(instruments[0]) == 1 else f"({base})"
            added.append(":".join([f"I({base}**{power})", *(v.code for v in others)]))
    terms = tuple(term for term in formula.terms if term not in moved)
    changed = replace(formula, terms=terms, endogenous=(*formula.endogenous, *moved))
    return " + ".join([changed.code, *added])
