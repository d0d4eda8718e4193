"""Parse a formula. formulaic expands its terms, and its evaluator, which calls eval, never runs."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import prod
from typing import Any, NamedTuple

from streamreg.design.expression import MAX_DEPTH, MAX_LENGTH, column
from streamreg.design.masking import QUOTED, RESERVED, Masked
from streamreg.design.terms import Formula, Term, Variable, parse_variable, term_name
from streamreg.errors import StreamregError, absent_column
from streamreg.sources.columns import respelled

#: The most coefficients that a model may have. The solve takes cubic time in their number.
MAX_COLUMNS = 5_000
MAX_INTERACTION = 8

_NAME = r"`[^`]+`|[A-Za-z_]\w*"
_PLAIN_TERM = rf"C\([A-Za-z_]\w*\)|{_NAME}"
_PLAIN_SUM = re.compile(
    rf"\s*(?:(?P<constant>[01])\s*\+\s*)?(?P<terms>(?:{_PLAIN_TERM})(?:\s*\+\s*(?:{_PLAIN_TERM}))*)\s*"
)
_QUOTED = re.compile(QUOTED)


@dataclass(frozen=True)
class Names:
    """The columns that a formula may use."""

    columns: Collection[str]
    #: Those that ``.`` stands for, unless another part of the formula uses them.
    dot: Sequence[str]
    #: What has these columns, for messages.
    source: str

    def require(self, columns: Iterable[str]) -> None:
        for name in columns:
            if name not in self.columns and name not in respelled(list(self.columns), [name]):
                raise absent_column(name, self.source, self.columns)

    def other_than(self, taken: Iterable[str]) -> list[str]:
        """What ``.`` stands for beside some columns, which may be spelt in another case."""
        taken, stored = dict.fromkeys(taken), list(self.columns)
        spellings = dict(zip(stored, respelled(stored, taken), strict=True))
        return [name for name in self.dot if spellings.get(name, name) not in taken]

    def lookup(self, name: str) -> Variable:
        self.require([name])
        return Variable(name, column(name))


class Sections(NamedTuple):
    """The text of each part of a formula, which is known before any data is."""

    responses: str
    terms: str
    absorbed: str
    endogenous: str
    instruments: str

    @property
    def response_names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(str.strip, _split(self.responses, "+")))))


def parse_formula(text: str, names: Names) -> Formula:
    left, right, absorbed, endogenous, instruments = sections(text)

    def terms(part: str, dot: Sequence[str] = (), intercept: bool = False) -> tuple[Term, ...]:
        return _terms(part, replace(names, dot=dot), intercept) if part.strip() else ()

    if re.search(r"[-*/:^]", _outline(left)):
        raise StreamregError(f"Put arithmetic on the response inside I(): I({left.strip()[:200]}).")
    responses = terms(left)
    if not responses or not right.strip() or any(len(term) != 1 for term in responses):
        raise StreamregError(f"A formula needs a response and terms, as in 'y ~ x', not {text!r}.")
    # fixest writes the interaction of two effects as a^b.
    absorbed = ":".join(_split(absorbed, "^"))
    others = [terms(part) for part in (absorbed, endogenous, instruments)]
    variables = [variable for part in (responses, *others) for term in part for variable in term]
    taken = {name for variable in variables for name in variable.expression.columns}
    regressors = terms(right, names.other_than(taken), intercept=True)
    _, endogenous_terms, instrument_terms = others
    if twice := set(responses) & {*regressors, *endogenous_terms, *instrument_terms}:
        name = min(map(term_name, twice))
        raise StreamregError(f"{name!r} is the response, so it cannot also be a term.")
    if twice := set(endogenous_terms) & {*regressors, *instrument_terms}:
        name = min(map(term_name, twice))
        raise StreamregError(f"{name!r} is endogenous, so it can appear only once.")
    return Formula(tuple(term[0] for term in responses), regressors, *others)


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


def _terms(text: str, names: Names, intercept: bool) -> tuple[Term, ...]:
    # Importing formulaic takes longer than most fits, and a sum of names needs no expanding.
    if text.strip() in (".", "0 + ."):
        variables, intercept = list(map(names.lookup, names.dot)), intercept and "0" not in text
    elif plain := _PLAIN_SUM.fullmatch(text):
        variables = [
            parse_variable(word) if word.endswith(")") else names.lookup(word.strip("`"))
            for word in re.findall(_PLAIN_TERM, plain["terms"])
        ]
        intercept = plain["constant"] == "1" or (intercept and plain["constant"] is None)
    else:
        return _expand(text, names, intercept)
    _check_count(len(variables))
    return ((),) * intercept + tuple((variable,) for variable in dict.fromkeys(variables))


def _expand(text: str, names: Names, intercept: bool) -> tuple[Term, ...]:
    import formulaic
    from formulaic.parser import DefaultFormulaParser

    masked = Masked(text, names.columns)
    parser = DefaultFormulaParser(include_intercept=intercept, feature_flags=set())
    context = {
        "__formulaic_variables_available__": list(map(masked.name, names.dot)),
        "__formulaic_variables_used_lhs__": [],
    }

    @cache
    def variable(code: str) -> Variable:
        if code in RESERVED:
            raise StreamregError(
                f"{code!r} is an operator or constant. For a column, write `{code}`."
            )
        if code in masked.strings:
            raise StreamregError(f"Name a column in `backticks`, not as {masked.restore(code)}.")
        if code.isidentifier():
            return names.lookup(masked.names.get(code, code))
        found = parse_variable(masked.restore(code))
        names.require(found.expression.columns)
        return found

    try:
        _check_tree(parser.get_ast(masked.text, context=context), masked, len(names.dot), variable)
        expanded = formulaic.Formula(masked.text, _parser=parser, _context=context)
    except StreamregError:
        raise
    except Exception as error:  # On malformed text, formulaic raises errors of many types.
        reason = masked.restore(str(error).partition("\n")[0])[:200].rstrip(".")
        raise StreamregError(
            f"Cannot read {text.strip()[:200]!r} in the formula. {reason}. Put arithmetic and "
            "comparisons inside I(), and unusual column names in `backticks`."
        ) from None
    terms = [
        () if term == "1" else tuple(variable(f.expr) for f in term.factors) for term in expanded
    ]
    if max(map(len, terms), default=0) > MAX_INTERACTION:
        raise StreamregError(f"An interaction may join at most {MAX_INTERACTION} variables.")
    _check_count(sum(prod(v.degree or 1 for v in term) for term in terms if term))
    return tuple(terms)


def _check_tree(root: Any, masked: Masked, dot: int, variable: Callable[[str], Variable]) -> None:
    """Refuse what formulaic would ignore in silence, or take very long to expand."""
    nodes = [root] if root is not None else []
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    counts: dict[int, int] = {}
    for node in reversed(nodes):
        if hasattr(node, "args"):
            sizes = [counts[id(arg)] for arg in node.args]
            counts[id(node)] = _count_terms(node, sizes, masked) if sizes else dot
            _check_count(counts[id(node)])
        else:
            counts[id(node)] = 1
            if not _is_number(node):  # Even one that the formula only subtracts must exist.
                variable(node.token)


def _is_number(node: Any) -> bool:
    return not hasattr(node, "args") and node.kind.name == "VALUE"


def _count_terms(node: Any, counts: list[int], masked: Masked) -> int:
    """About how many terms an operator gives, from how many its operands do."""
    symbol, first, last = node.operator.symbol, node.args[0], node.args[-1]
    is_power = symbol in ("^", "**")
    for number in filter(_is_number, node.args[:1] if is_power else node.args):
        if symbol not in ("+", "-") or number.token != "1":
            raise StreamregError(
                "A number is not a term. Put arithmetic inside I(), as in I(2 * x), and a column "
                "that is named by a number in `backticks`."
            )
    if is_power:
        if counts[0] == 1 or not (_is_number(last) and last.token.isdecimal()):
            base, power = (masked.restore(getattr(n, "token", "(...)")) for n in (first, last))
            raise StreamregError(
                f"In a formula, {symbol} crosses the terms of a sum, as in (a + b + c){symbol}2. "
                f"For a power, write I({base}**{power})."
            )
        # formulaic tries every ordered choice of terms, and about one in eight is then distinct.
        return max(counts[0], counts[0] ** min(int(last.token), 64) // 8)
    if symbol in (":", "*", "/", "in"):
        return counts[0] * counts[1] + (0 if symbol == ":" else sum(counts))
    return sum(counts)


def _check_count(terms: int) -> None:
    if terms > MAX_COLUMNS:
        raise StreamregError(
            f"The formula expands to more than the limit of {MAX_COLUMNS:,} terms. "
            "Name the terms and interactions that you need."
        )
