"""Parse a formula. formulaic expands its terms, and its evaluator, which calls eval, never runs."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streamreg.design.expression import MAX_DEPTH, MAX_LENGTH, column
from streamreg.design.terms import Formula, Term, Variable, parse_variable, term_name
from streamreg.errors import StreamregError, absent_column

#: The most coefficients that a model may have. The solve takes cubic time in their number.
MAX_COLUMNS = 5_000
MAX_INTERACTION = 8

_NAME = r"`[^`]+`|[A-Za-z_]\w*"
_PLAIN_TERM = rf"C\([A-Za-z_]\w*\)|{_NAME}"
_PLAIN_SUM = re.compile(
    rf"\s*(?:(?P<constant>[01])\s*\+\s*)?(?P<terms>(?:{_PLAIN_TERM})(?:\s*\+\s*(?:{_PLAIN_TERM}))*)\s*"
)
_QUOTED = re.compile(r"""`[^`]*`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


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
            if name not in self.columns:
                raise absent_column(name, self.source, self.columns)

    def lookup(self, name: str) -> Variable:
        """A bare name. formulaic takes ``when.dt.year`` for one too."""
        if name not in self.columns and "." in name and name.partition(".")[0] in self.columns:
            return parse_variable(name)
        self.require([name])
        return Variable(name, column(name))


def parse_formula(text: str, names: Names) -> Formula:
    if len(text) > MAX_LENGTH:
        raise StreamregError(f"A formula may have at most {MAX_LENGTH:,} characters.")
    left, right, absorbed, endogenous, instruments = _sections(text)

    def terms(part: str, dot: Sequence[str] = (), intercept: bool = False) -> tuple[Term, ...]:
        return _terms(part, replace(names, dot=dot), intercept) if part.strip() else ()

    responses = terms(left)
    if not responses or not right.strip() or any(len(term) != 1 for term in responses):
        raise StreamregError(f"A formula needs a response and terms, as in 'y ~ x', not {text!r}.")
    # fixest writes the interaction of two effects as a^b.
    absorbed = ":".join(_split(absorbed, "^"))
    others = [terms(part) for part in (absorbed, endogenous, instruments)]
    variables = [variable for part in (responses, *others) for term in part for variable in term]
    taken = {name for variable in variables for name in variable.expression.columns}
    regressors = terms(right, [name for name in names.dot if name not in taken], intercept=True)
    for term in set(responses) & {*regressors, *others[1], *others[2]}:
        raise StreamregError(f"{term_name(term)!r} is the response, so it cannot also be a term.")
    for term in set(others[1]) & {*regressors, *others[2]}:
        raise StreamregError(f"{term_name(term)!r} is endogenous, so it can appear only once.")
    return Formula(tuple(term[0] for term in responses), regressors, *others)


def _sections(text: str) -> tuple[str, str, str, str, str]:
    """The response, terms, effects, endogenous terms and instruments, in pyfixest's syntax."""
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
    return left, parts[0], "".join(parts[1:]), sides[0], sides[1]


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

    parser = DefaultFormulaParser(include_intercept=intercept, feature_flags=set())
    context = {
        "__formulaic_variables_available__": list(names.dot),
        "__formulaic_variables_used_lhs__": [],
    }
    try:
        _check_tree(parser.get_ast(text, context=context), names)
        expanded = formulaic.Formula(text, _parser=parser, _context=context)
    except (formulaic.errors.FormulaicError, SyntaxError, ValueError, RecursionError) as error:
        reason = str(error).partition("\n")[0]
        raise StreamregError(
            f"Cannot read {text.strip()[:200]!r} in the formula. {reason} Put arithmetic and "
            "comparisons inside I(), and unusual column names in `backticks`."
        ) from None

    def variable(factor: Any) -> Variable:
        if factor.eval_method.name == "LOOKUP":
            return names.lookup(factor.expr)
        if factor.eval_method.name == "LITERAL":
            raise StreamregError(f"The number {factor.expr} is not a term. Use I(2 * x) to scale.")
        return parse_variable(factor.expr)

    terms = tuple(() if term == "1" else tuple(map(variable, term.factors)) for term in expanded)
    if max(map(len, terms), default=0) > MAX_INTERACTION:
        raise StreamregError(f"An interaction may join at most {MAX_INTERACTION} variables.")
    return terms


def _check_tree(root: Any, names: Names) -> None:
    """Refuse what formulaic would ignore in silence, or take very long to expand."""
    nodes = [root] if root is not None else []
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    counts: dict[int, int] = {}
    for node in reversed(nodes):
        if not hasattr(node, "args"):
            if node.kind.name == "NAME" and node.token in ("0", "1"):
                raise StreamregError(f"Write column `{node.token}` as Q('{node.token}') here.")
            if node.kind.name == "NAME":  # Even one that the formula only subtracts must exist.
                names.lookup(node.token)
            counts[id(node)] = 1
            continue
        counts[id(node)] = _count_terms(
            node, [counts[id(arg)] for arg in node.args], len(names.dot)
        )
        _check_count(counts[id(node)])


def _count_terms(node: Any, counts: list[int], dot: int) -> int:
    """At most how many terms an operator gives, from how many its operands do."""
    symbol = node.operator.symbol
    if symbol == ".":
        return dot
    if symbol in ("^", "**"):
        power = str(node.args[1])
        if counts[0] == 1:
            base = str(node.args[0])
            raise StreamregError(
                f"In a formula, {base}{symbol}{power} means just {base}. "
                f"For the power, write I({base}**{power})."
            )
        # formulaic tries every ordered choice of terms, and about one in eight is then distinct.
        return max(counts[0], counts[0] ** min(int(power), 64) // 8) if power.isdigit() else 1
    if symbol in (":", "*", "/", "in"):
        return counts[0] * counts[1] + (0 if symbol == ":" else sum(counts))
    return sum(counts)


def _check_count(terms: int) -> None:
    if terms > MAX_COLUMNS:
        raise StreamregError(
            f"The formula expands to more than the limit of {MAX_COLUMNS:,} terms. "
            "Name the terms and interactions that you need."
        )
