"""Terms and filters as trees of allowed operations. Python parses the text, and never runs it."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.design.advice import function_advice
from streamreg.design.masking import Masked
from streamreg.design.text import composed
from streamreg.design.transform_options import OPTIONS, Transform, choose_transform
from streamreg.errors import StreamregError, suggestion

MAX_LENGTH = 200_000
MAX_DEPTH = 100


@dataclass(frozen=True)
class Expression:
    """An operation on expressions, or a "column" with its name, or a "literal" with its value."""

    operation: str
    operands: tuple[Any, ...]

    def walk(self) -> Iterator[Expression]:
        yield self
        for operand in self.operands:
            if isinstance(operand, Expression):
                yield from operand.walk()

    def mapped(self, change: Callable[[Expression], Expression]) -> Expression:
        """The same operation on changed operands."""
        operands = (change(x) if isinstance(x, Expression) else x for x in self.operands)
        return Expression(self.operation, tuple(operands))

    @property
    def fills(self) -> bool:
        """Whether it can have a value where one of its columns has none."""
        return any(part.operation in ("isna", "fillna") for part in self.walk())

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(e.operands[0] for e in self.walk() if e.operation == "column"))


def column(name: str) -> Expression:
    return Expression("column", (name,))


def literal(value: object) -> Expression:
    return Expression("literal", (value,))


ZERO, ONE = literal(0), literal(1)

_FUNCTION_NAMES = """abs absolute fabs sign negative reciprocal square sqrt cbrt exp exp2 exp10
    expm1 log log2 log10 log1p floor ceil trunc rint sin cos tan arcsin arccos arctan sinh cosh tanh
    arcsinh arccosh arctanh deg2rad rad2deg radians degrees add subtract multiply divide
    floor_divide mod power minimum maximum hypot arctan2 pow asin acos atan atan2 asinh acosh
    atanh"""
#: Elementwise functions of numbers, each with its count of arguments.
FUNCTIONS: dict[str, tuple[Any, int]] = {
    name: (getattr(np, name), getattr(np, name).nin)
    for name in _FUNCTION_NAMES.split()
    if hasattr(np, name)
} | {"exp10": (lambda x: np.power(10.0, x), 1), "clip": (np.clip, 3), "float": (np.positive, 1)}

#: Parts of dates under pandas' names, with Arrow's. Both count weekdays from Monday = 0.
DATE_PARTS = {
    part: part for part in ("year", "quarter", "month", "day", "hour", "minute", "second")
}
DATE_PARTS |= dict.fromkeys(["weekday", "dayofweek", "day_of_week"], "day_of_week")
DATE_PARTS |= dict.fromkeys(["dayofyear", "day_of_year"], "day_of_year")

TEXT_FUNCTIONS: dict[str, Callable[[str], str]] = {
    name: getattr(str, name) for name in ("lower", "upper", "strip")
}

COMPARISONS = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "float",
    ast.BitAnd: "and",
    ast.And: "and",
    ast.BitOr: "or",
    ast.Or: "or",
    ast.Not: "not",
    ast.Invert: "not",
}
_ARITIES = (
    {name: arity for name, (_, arity) in FUNCTIONS.items()}
    | dict.fromkeys([*DATE_PARTS, *TEXT_FUNCTIONS, "total_seconds"], 1)
    | dict.fromkeys(["isna", "notna", "isfinite", "I"], 1)
    | {"where": 3, "round": 2, "fillna": 2}
)
_ALIASES = {"isnull": "isna", "isnan": "isna", "notnull": "notna"}


class Syntax:
    """The Python syntax tree of some text, in which backticks may quote a column's name."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise StreamregError(f"An expression may have at most {MAX_LENGTH:,} characters.")
        self.text = text
        self._masked = Masked(text)
        try:
            # A comment would be dropped in silence, so its sign is made an error.
            self.root = ast.parse(self._masked.text.replace("#", "?"), mode="eval").body
        except SyntaxError, ValueError:
            raise self.refusal(
                "it is not an expression. Compare with ==, join with and, or and not, put text in "
                "'quotes', and put unusual column names in `backticks`."
            ) from None
        except RecursionError, MemoryError:
            raise self._too_deep() from None

    def _name(self, word: str) -> str:
        return self._masked.names.get(word, word)

    def spelled(self, node: ast.expr) -> str:
        """The name of a column, or else the text of some part."""
        if isinstance(node, ast.Name):
            return self._name(node.id)
        return self._masked.restore(ast.unparse(node))

    def refusal(self, reason: str) -> StreamregError:
        shown = self.text if len(self.text) <= 200 else self.text[:200] + "..."
        return StreamregError(f"Cannot use {shown!r}: {reason}")

    def _too_deep(self) -> StreamregError:
        return self.refusal(f"it nests more than {MAX_DEPTH} operations. Store a part as a column.")

    def constant(self, node: ast.expr) -> Any:
        """A number, text or boolean written out."""
        match node:
            case ast.Name(word) if word in self._masked.strings:
                return composed(self._masked.strings[word])
            case ast.Constant(int() | float() as value):
                if isinstance(value, int) and abs(value) >= 2**64:
                    raise self.refusal("a whole number in it needs more than 64 bits.")
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as number):
                return -self.constant(number)
            case ast.Call(ast.Name("c")):
                raise self.refusal("a list is written in square brackets, as in [1, 2].")
        raise self.refusal("a plain number or 'text' is needed here. Test for null with 'is None'.")

    def constants(self, node: ast.expr) -> tuple[Any, ...]:
        items = node.elts if isinstance(node, ast.List | ast.Tuple | ast.Set) else [node]
        return tuple(map(self.constant, items))

    def arguments(
        self, args: list[ast.expr], keywords: list[ast.keyword], names: tuple[str, ...]
    ) -> dict[str, ast.expr]:
        given = dict(zip(names, args, strict=False)) | {str(k.arg): k.value for k in keywords}
        if len(given) != len(args) + len(keywords) or not given.keys() <= set(names):
            options = f"its only options are {', '.join(names)}." if names else "it has no options."
            raise self.refusal(options)
        return given

    def transform(
        self, function: str, args: list[ast.expr], keywords: list[ast.keyword], depth: int = 0
    ) -> tuple[Expression, Transform, dict[str, Any]]:
        """The subject of a function that learns from the data, the function, and its options."""
        if not args:
            raise self.refusal(f"{function}() needs a column.")
        subject = self.expression(args[0], depth)
        if any(part.operation == "learned" for part in subject.walk()):
            raise self.refusal("center() and scale() cannot be inside a function that learns too.")
        given = {
            name: (self.constants if name == "knots" else self.constant)(node)
            for name, node in self.arguments(args[1:], keywords, OPTIONS[function]).items()
            if not (isinstance(node, ast.Constant) and node.value is None)
        }
        name = self.spelled(ast.Call(ast.Name(function), args, keywords))
        try:
            return subject, choose_transform(function, name, given), given
        except ValueError as error:
            raise self.refusal(str(error)) from None

    def expression(self, node: ast.expr, depth: int = 0) -> Expression:
        if depth > MAX_DEPTH:
            raise self._too_deep()

        def apply(operation: str, *operands: ast.expr) -> Expression:
            return Expression(operation, tuple(self.expression(o, depth + 1) for o in operands))

        match node:
            case ast.Name(word) if word in self._masked.strings:
                return literal(self.constant(node))
            case ast.Name(word):
                return column(self._name(word))
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return literal(self.constant(node))
            case ast.Attribute(ast.Name("np" | "numpy"), "pi" | "e" | "inf" as name):
                return literal(getattr(np, name))
            case ast.Attribute(ast.Attribute(value, "dt") | value, part) if part in DATE_PARTS:
                return apply(part, value)
            case ast.Attribute(_, "dt") | ast.Attribute(ast.Attribute(_, "dt")):
                raise self.refusal(f"the parts of a date are {', '.join(DATE_PARTS)}.")
            case ast.Attribute(value, word):  # R's names, such as Sepal.Length
                if (start := self.expression(value, depth + 1)).operation == "column":
                    return column(f"{start.operands[0]}.{self._name(word)}")
            case ast.BinOp(_, ast.BitXor(), _):
                raise self.refusal("a power is written with **, as in I(x**2).")
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return apply(_OPERATORS[type(operator)], left, right)
            case ast.UnaryOp(unary, operand):
                return apply(_OPERATORS[type(unary)], operand)
            case ast.BoolOp(joint, operands):
                return apply(_OPERATORS[type(joint)], *operands)
            case ast.Compare(left, tests, rights):
                links = zip([left, *rights], tests, rights, strict=False)
                chain = tuple(self._comparison(*link, depth + 1) for link in links)
                return chain[0] if len(chain) == 1 else Expression("and", chain)
            case ast.Call(ast.Name("Q"), [ast.Name(word)], []) if word in self._masked.strings:
                return column(self._masked.strings[word])
            case ast.Call(ast.Attribute(value, "isin"), [choices], []):
                return self._comparison(value, ast.In(), choices, depth + 1)
            case ast.Call(
                ast.Name(name) | ast.Attribute(ast.Name("np" | "numpy"), name), args, keywords
            ):
                return self._call(name, args, keywords, depth + 1)
            case ast.Call(
                ast.Attribute(ast.Attribute(value, "dt" | "str") | value, name), args, keywords
            ):
                return self._call(name, [value, *args], keywords, depth + 1)
        raise self.refusal("only columns, constants, operators and listed functions are allowed.")

    def _comparison(
        self, left: ast.expr, test: ast.cmpop, right: ast.expr, depth: int
    ) -> Expression:
        subject = self.expression(left, depth)
        if type(test) in COMPARISONS:
            result = Expression(COMPARISONS[type(test)], (subject, self.expression(right, depth)))
        elif isinstance(test, ast.In | ast.NotIn):
            result = Expression("in", (subject, self.constants(right)))
        elif isinstance(right, ast.Constant) and right.value is None:
            result = Expression("isna", (subject,))
        else:
            raise self.refusal("'is' only tests for None. Compare values with ==.")
        if not result.columns:
            raise self.refusal("a comparison in it names no column. Names take `backticks`.")
        return Expression("not", (result,)) if isinstance(test, ast.NotIn | ast.IsNot) else result

    def _call(
        self, name: str, args: list[ast.expr], keywords: list[ast.keyword], depth: int
    ) -> Expression:
        name = _ALIASES.get(name) or self._masked.restore(name)
        if name in ("center", "scale"):
            return Expression("learned", (*self.transform(name, args, keywords, depth)[:2], 0))
        if advice := function_advice(name):
            raise self.refusal(advice)
        if name not in _ARITIES:
            raise self.refusal(f"there is no function {name!r}. {suggestion(name, _ARITIES)}")
        if name == "fillna" and [keyword.arg for keyword in keywords] == ["value"]:
            args, keywords = [*args, keywords[0].value], []
        if name == "round" and len(args) == 1:
            args = [*args, ast.Constant(0)]
        if keywords or len(args) != _ARITIES[name]:
            raise self.refusal(f"{name}() takes {_ARITIES[name]} argument(s), without names.")
        operands = tuple(self.expression(arg, depth) for arg in args)
        if name == "isfinite":
            return Expression("less", (Expression("abs", operands), literal(np.inf)))
        if name == "notna":
            return Expression("not", (Expression("isna", operands),))
        return operands[0] if name == "I" else Expression(name, operands)


def parse_expression(text: str) -> Expression:
    syntax = Syntax(text)
    return syntax.expression(syntax.root)
