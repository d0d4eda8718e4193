"""The parts of a formula: variables, and the terms that multiply them."""

import ast
from collections.abc import Hashable
from dataclasses import dataclass

from streamreg.design.expression import Expression, Syntax, literal
from streamreg.errors import StreamregError

MAX_DEGREE = 20


@dataclass(frozen=True)
class Variable:
    """One operand of an interaction, under formulaic's name for it."""

    name: str
    expression: Expression
    #: Whether ``C()`` makes it a category, and the reference and order of levels given there.
    marked: bool = False
    reference: Hashable = None
    order: tuple[Hashable, ...] | None = None
    #: The number of powers that ``poly()`` gives.
    degree: int | None = None

    def __post_init__(self) -> None:
        if any(part.operation == "isna" for part in self.expression.walk()):
            raise StreamregError(
                f"Cannot use {self.name!r}: a row that lacks a column of the formula is left out "
                "before terms are computed. Fill in the gaps, or mark them, in the data."
            )

    @property
    def numeric_columns(self) -> list[tuple[str, Expression]]:
        """The name and expression of each column that it gives as a number."""
        if self.degree is None:
            return [(self.name, self.expression)]
        powers = [
            Expression("power", (self.expression, literal(k + 1))) for k in range(self.degree)
        ]
        return [(f"{self.name}[{k}]", x) for k, x in enumerate([self.expression, *powers[1:]])]


#: A product of variables. The intercept is the empty product.
Term = tuple[Variable, ...]


def term_name(term: Term) -> str:
    return ":".join(variable.name for variable in term) or "Intercept"


@dataclass(frozen=True)
class Formula:
    """``responses ~ terms | absorbed | endogenous ~ instruments``"""

    responses: tuple[Variable, ...]
    terms: tuple[Term, ...]
    absorbed: tuple[Term, ...] = ()
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()

    @property
    def variables(self) -> tuple[Variable, ...]:
        terms = (self.responses, *self.terms, *self.absorbed, *self.endogenous, *self.instruments)
        return tuple(dict.fromkeys(variable for term in terms for variable in term))


def parse_variable(text: str) -> Variable:
    """A variable written as Python, such as ``np.log(x)`` or ``C(g, Treatment('b'))``."""
    syntax = Syntax(text)
    match syntax.root:
        case ast.Call(ast.Name("C"), [subject, *rest], keywords):
            given = _arguments(syntax, rest, keywords, ("contrasts", "levels"))
            return Variable(
                text,
                syntax.expression(subject),
                marked=True,
                reference=_reference(syntax, given["contrasts"]) if "contrasts" in given else None,
                order=syntax.constants(given["levels"]) if "levels" in given else None,
            )
        case ast.Call(ast.Name("poly"), [subject, *rest], keywords):
            given = _arguments(syntax, rest, keywords, ("degree", "raw"))
            if "raw" not in given or syntax.constant(given["raw"]) is not True:
                raise syntax.refusal(
                    "orthogonal polynomials depend on all the rows. Add raw=True: the fit is the "
                    "same, and loses no accuracy here."
                )
            degree = syntax.constant(given["degree"]) if "degree" in given else 1
            if degree not in range(1, MAX_DEGREE + 1):
                raise syntax.refusal(f"the degree must be from 1 to {MAX_DEGREE}.")
            return Variable(text, syntax.expression(subject), degree=int(degree))
    return Variable(text, syntax.expression(syntax.root))


def _arguments(
    syntax: Syntax, args: list[ast.expr], keywords: list[ast.keyword], names: tuple[str, ...]
) -> dict[str, ast.expr]:
    given = dict(zip(names, args, strict=False)) | {str(k.arg): k.value for k in keywords}
    if len(given) != len(args) + len(keywords) or not given.keys() <= set(names):
        raise syntax.refusal(f"its only options are {' and '.join(names)}.")
    return given


def _reference(syntax: Syntax, contrast: ast.expr) -> Hashable:
    call = contrast if isinstance(contrast, ast.Call) else ast.Call(contrast, [], [])
    match call.func:
        case ast.Name("Treatment") | ast.Attribute(ast.Name("contr"), "treatment"):
            given = _arguments(syntax, call.args, call.keywords, ("reference", "base"))
            if len(given) < 2:
                return next(map(syntax.constant, given.values()), None)
    raise syntax.refusal("only treatment coding is available, as in C(g, Treatment('b')).")
