"""Parse a formula: split it into its sections, and each of those into terms."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from streamreg.design.expansion import MAX_COLUMNS, Names, check_count, expand
from streamreg.design.expression import MAX_DEPTH, MAX_LENGTH
from streamreg.design.masking import QUOTED
from streamreg.design.terms import Formula, Slope, Term, parse_variables, term_name
from streamreg.errors import StreamregError, listed

__all__ = ["MAX_COLUMNS", "Names", "Sections", "parse_formula", "sections"]

_NAME = r"`[^`]+`|[A-Za-z_]\w*"
_PLAIN_TERM = rf"C\([A-Za-z_]\w*\)|{_NAME}"
_PLAIN_SUM = re.compile(
    rf"\s*(?:(?P<constant>[01])\s*\+\s*)?(?P<terms>(?:{_PLAIN_TERM})(?:\s*\+\s*(?:{_PLAIN_TERM}))*)\s*"
)
#: An effect and the variables of its slopes, in an outline.
_SLOPED = re.compile(r"([^\[]*[^\[\s])\s*\[(_*)\]\s*")
#: The most slopes for each level, whose sums grow with the square of their number.
MAX_SLOPES = 10
_QUOTED = re.compile(QUOTED)

#: Gives the terms in a part of a formula.
_Parse = Callable[[str], tuple[Term, ...]]


class Sections(NamedTuple):
    """The text of each part of a formula, which is known before any data is."""

    responses: str
    terms: str
    absorbed: str
    endogenous: str
    instruments: str

    @property
    def slopes(self) -> list[tuple[str, str]]:
        return _without_slopes(self.absorbed)[1]

    @property
    def response_names(self) -> list[str]:
        text = self.responses.strip()
        while re.fullmatch(r"\(_*\)", _outline(text)):
            text = text[1:-1].strip()
        return list(dict.fromkeys(filter(None, map(str.strip, _split(text, "+")))))


def parse_formula(text: str, names: Names) -> Formula:
    left, right, absorbed, endogenous, instruments = sections(text)
    misreadings: list[str] = []

    def terms(part: str, dot: Sequence[str] = (), intercept: bool = False) -> tuple[Term, ...]:
        if not part.strip():
            return ()
        return _terms(part, replace(names, dot=dot), intercept, misreadings.append)

    if re.search(r"[-*/:^]", _outline(left)):
        raise StreamregError(f"Put arithmetic on the response inside I(): I({left.strip()[:200]}).")
    responses = terms(left)
    if not responses or not right.strip() or any(len(term) != 1 for term in responses):
        raise StreamregError(f"A formula needs a response and terms, as in 'y ~ x', not {text!r}.")
    if any(y.prefix for (y,) in responses):
        raise StreamregError("i() makes several columns, so it cannot be the response.")
    absorbed, bracketed = _without_slopes(absorbed)
    effects = _effects(absorbed, terms)
    slopes = _slopes(bracketed, effects, terms)
    if any(variable.prefix for term in effects for variable in term):
        raise StreamregError("i() goes among the terms. After |, write firm or firm^year.")
    others = effects, terms(endogenous), terms(instruments)
    if endogenous and not others[1]:
        misreadings.append(f"The instruments in {text[:200]!r} have no endogenous term.")
    if absorbed.strip() == ".":
        misreadings.append("'.' stands for columns only among the terms. Name the effects.")
    if endogenous and re.search(r"\[_*\]\s*[:*/^%]", _outline(text)):
        misreadings.append("Write interactions inside the brackets, as in [p + p:x ~ z + z:x].")
    variables = [variable for part in (responses, *others) for term in part for variable in term]
    variables += [slope.variable for slope in slopes]
    taken = {name for variable in variables for name in variable.expression.columns}
    regressors = terms(right, names.other_than(taken), intercept=True)
    _, endogenous_terms, instrument_terms = others
    if twice := set(responses) & {*regressors, *endogenous_terms, *instrument_terms}:
        name = min(map(term_name, twice))
        raise StreamregError(f"{name!r} is the response, so it cannot also be a term.")
    if twice := set(endogenous_terms) & {*regressors, *instrument_terms}:
        name = min(map(term_name, twice))
        raise StreamregError(f"{name!r} is endogenous, so it can appear only once.")
    return Formula(
        tuple(term[0] for term in responses),
        regressors,
        *others,
        slopes,
        may_mean_slopes=bool(re.search("[:*/]", _outline(absorbed))),
        misreadings=tuple(misreadings),
    )


def _effects(text: str, terms: _Parse) -> tuple[Term, ...]:
    """fixest writes the interaction of two effects as a^b, and no effects as 0 or 1."""
    return tuple(filter(None, terms(":".join(_split(text, "^")))))


def _without_slopes(absorbed: str) -> tuple[str, list[tuple[str, str]]]:
    """The text of the effects, and apart from it each ``effect[variables]`` as those two parts."""
    effects, bracketed = [], []
    for part in _split(absorbed, "+"):
        outline = _outline(part)
        if found := _SLOPED.fullmatch(outline):
            bracketed.append((part[: found.end(1)].strip(), part[slice(*found.span(2))].strip()))
        elif "[" in outline:
            raise StreamregError(
                f"Cannot read the effect {part.strip()[:200]!r}. Slopes come last in it, as in "
                "unit[x], unit[x, z] or firm^job[x]."
            )
        effects.append(part[: found.end(1)] if found else part)
    return "+".join(effects), bracketed


def _slopes(
    bracketed: Sequence[tuple[str, str]], effects: Sequence[Term], terms: _Parse
) -> tuple[Slope, ...]:
    slopes: dict[Slope, None] = {}
    for owner, inside in bracketed:
        written = f"{owner}[{inside}]"[:200]
        if inside.startswith("["):
            raise StreamregError(
                f"Slopes without their effect, as in {written!r}, are not available. Single "
                "brackets absorb both. For a few levels, put C(unit):x among the terms."
            )
        named = [set(term) for term in _effects(owner, terms)]
        owners = [effect for effect in effects if [set(effect)] == named]
        variables = [terms(text) for text in _split(inside, ",")]
        if not owners or any(list(map(len, found)) != [1] for found in variables):
            raise StreamregError(
                f"Cannot read the slopes {written!r}. They take one effect, and variables between "
                "commas, as in unit[x, z]. Put arithmetic inside I()."
            )
        slopes |= dict.fromkeys(Slope(owners[0], found[0][0]) for found in variables)
    if len(sloped := dict.fromkeys(term_name(slope.effect) for slope in slopes)) > 1:
        raise StreamregError(
            f"Only one effect can have slopes, not {listed(sloped)}. Keep those of the one with "
            "most levels, and put the others among the terms, as in C(state):year."
        )
    if len(slopes) > MAX_SLOPES:
        raise StreamregError(f"An effect may have slopes on at most {MAX_SLOPES} variables.")
    return tuple(slopes)


def sections(text: str) -> Sections:
    """Split a formula in pyfixest's syntax. A part that it does not have is empty."""
    if len(text) > MAX_LENGTH:
        raise StreamregError(f"A formula may have at most {MAX_LENGTH:,} characters.")
    left, *rest = _split(text, "~", most=1)
    parts = _split(rest[0], "|") if rest else [""]
    stage = parts.pop() if len(parts) > 1 and "~" in _outline(parts[-1]) else ""
    if not stage and (found := re.search(r"\[_*\]", _outline(parts[0]))):
        stage = parts[0][found.start() + 1 : found.end() - 1]
        before, after = parts[0][: found.start()].rstrip(), parts[0][found.end() :]
        parts[0] = (before.removesuffix("+") if before else "1") + after
    sides = _split(stage, "~") if stage else ["", ""]
    misplaced = len(parts) > 2 or len(sides) != 2 or any("~" in _outline(part) for part in parts)
    if misplaced or not all(part.strip() for part in parts[1:] + (sides if stage else [])):
        raise StreamregError(
            f"Cannot read the formula {text!r}. Its fullest form is "
            "'y ~ x | effects | endogenous ~ instruments'."
        )
    return Sections(left, parts[0], "".join(parts[1:]), *sides)


def _outline(text: str) -> str:
    """The text, with whatever is inside quotes or brackets blanked out."""
    shown, depth = [], 0
    for character in _QUOTED.sub(lambda match: "_" * len(match[0]), text):
        depth -= character in ")]}"
        shown.append("_" if depth > 0 else character)
        depth += character in "([{"
        if depth > MAX_DEPTH:
            raise StreamregError(f"A formula may nest at most {MAX_DEPTH} brackets.")
    return "".join(shown)


def _split(text: str, separator: str, most: int = -1) -> list[str]:
    parts, start = [], 0
    for part in _outline(text).split(separator, most):
        parts.append(text[start : start + len(part)])
        start += len(part) + 1
    return parts


def _terms(
    text: str, names: Names, intercept: bool, misread: Callable[[str], None]
) -> tuple[Term, ...]:
    # Importing formulaic takes longer than most fits, and a sum of names needs no expanding.
    if text.strip() in (".", "0 + ."):
        variables, intercept = list(map(names.lookup, names.dot)), intercept and "0" not in text
    elif plain := _PLAIN_SUM.fullmatch(text):
        variables = [
            parse_variables(word)[0] if word.endswith(")") else names.lookup(word.strip("`"))
            for word in re.findall(_PLAIN_TERM, plain["terms"])
        ]
        intercept = plain["constant"] == "1" or (intercept and plain["constant"] is None)
    else:
        return expand(text, names, intercept, misread)
    check_count(len(variables))
    return ((),) * intercept + tuple((variable,) for variable in dict.fromkeys(variables))
