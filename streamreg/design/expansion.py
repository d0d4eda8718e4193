"""Expand sums and products into terms. formulaic does it, without its evaluator or its eval."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

from streamreg.design.advice import column_advice, syntax_advice
from streamreg.design.expression import column
from streamreg.design.masking import RESERVED, Masked
from streamreg.design.terms import Term, Variable, parse_variables
from streamreg.errors import StreamregError, absent_column
from streamreg.sources.columns import respelled

#: The most coefficients that a model may have. The solve takes cubic time in their number.
MAX_COLUMNS = 5_000
MAX_INTERACTION = 8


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
                if advice := column_advice(name, self.columns):
                    raise StreamregError(f"{self.source} has no column {name!r}. {advice}")
                raise absent_column(name, self.source, self.columns)

    def other_than(self, taken: Iterable[str]) -> list[str]:
        """What ``.`` stands for beside some columns, which may be spelt in another case."""
        taken, stored = dict.fromkeys(taken), list(self.columns)
        spellings = dict(zip(stored, respelled(stored, taken), strict=True))
        return [name for name in self.dot if spellings.get(name, name) not in taken]

    def lookup(self, name: str) -> Variable:
        self.require([name])
        return Variable(name, column(name))


def expand(
    text: str, names: Names, intercept: bool, misread: Callable[[str], None]
) -> tuple[Term, ...]:
    import formulaic
    from formulaic.parser import DefaultFormulaParser

    masked = Masked(text, names.columns)
    parser = DefaultFormulaParser(include_intercept=intercept, feature_flags=set())
    context = {
        "__formulaic_variables_available__": list(map(masked.name, names.dot)),
        "__formulaic_variables_used_lhs__": [],
    }

    @cache
    def variables(code: str) -> Term:
        if code in RESERVED:
            raise StreamregError(
                f"{code!r} is an operator or constant. For a column, write `{code}`."
            )
        if code in masked.strings:
            raise StreamregError(f"Name a column in `backticks`, not as {masked.restore(code)}.")
        if code.isidentifier():
            return (names.lookup(masked.names.get(code, code)),)
        text = masked.restore(code)
        if text.partition(".")[0] not in names.columns and column_advice(text, names.columns):
            return (names.lookup(text),)  # Stata's i.year is not the year of a date i.
        found = parse_variables(text)
        names.require(name for variable in found for name in variable.expression.columns)
        return found

    try:
        nodes = _nodes(parser.get_ast(masked.text, context=context))
        _check_tree(nodes, masked, len(names.dot), variables)
        for message in _idle_operators(nodes, masked):
            misread(message)
        expanded = formulaic.Formula(masked.text, _parser=parser, _context=context)
    except StreamregError:
        raise
    except Exception as error:  # On malformed text, formulaic raises errors of many types.
        reason = masked.restore(str(error).partition("\n")[0])[:200].rstrip(".")
        raise StreamregError(
            f"Cannot read {text.strip()[:200]!r} in the formula. {reason}. "
            + syntax_advice(masked.text)
        ) from None
    terms = [
        () if term == "1" else tuple(v for f in term.factors for v in variables(f.expr))
        for term in expanded
    ]
    if max(map(len, terms), default=0) > MAX_INTERACTION:
        raise StreamregError(f"An interaction may join at most {MAX_INTERACTION} variables.")
    check_count(sum(prod(v.degree or 1 for v in term) for term in terms if term))
    return tuple(terms)


def _nodes(root: Any) -> list[Any]:
    """Every node of a syntax tree, each before its operands."""
    nodes = [root] if root is not None else []
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    return nodes


def _idle_operators(nodes: list[Any], masked: Masked) -> Iterator[str]:
    """Operators that do nothing to terms, and so were meant as arithmetic."""
    operators = [node for node in nodes if hasattr(node, "args")]
    has_dot = any(not node.args for node in operators)
    for node in filter(lambda node: node.args, operators):
        symbol, first, last = node.operator.symbol, node.args[0], node.args[-1]
        if hasattr(last, "args") or _is_number(last):
            continue
        name = masked.restore(last.token)
        if symbol in (":", "*") and getattr(first, "token", None) == last.token:
            yield f"{name}{symbol}{name} is only {name}. For its square, write I({name}**2)."
        elif symbol == "-" and not has_dot:
            earlier = first.to_terms() if len(node.args) == 2 else ()
            if set(last.to_terms()).isdisjoint(earlier):
                yield (
                    f"'- {name}' removes a term, and there is no such term before it. For "
                    "arithmetic write I(a - b), and for two effects together a^b."
                )


def _check_tree(
    nodes: list[Any], masked: Masked, dot: int, variables: Callable[[str], Term]
) -> None:
    """Refuse what formulaic would ignore in silence, or take very long to expand."""
    counts: dict[int, int] = {}
    for node in reversed(nodes):
        if hasattr(node, "args"):
            sizes = [counts[id(arg)] for arg in node.args]
            counts[id(node)] = _count_terms(node, sizes, masked) if sizes else dot
            check_count(counts[id(node)])
        else:
            counts[id(node)] = 1
            if not _is_number(node):  # Even one that the formula only subtracts must exist.
                variables(node.token)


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


def check_count(terms: int) -> None:
    if terms > MAX_COLUMNS:
        raise StreamregError(
            f"The formula expands to more than the limit of {MAX_COLUMNS:,} terms. "
            "Name the terms and interactions that you need."
        )
