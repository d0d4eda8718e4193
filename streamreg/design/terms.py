"""The parts of a formula: variables, and the terms that multiply them."""

import ast
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

from streamreg.design.definition import quoted
from streamreg.design.expression import Expression, Syntax, literal
from streamreg.design.transform_options import Transform
from streamreg.design.transforms.learned import Use


@dataclass(frozen=True)
class Variable:
    """One operand of an interaction, under formulaic's name for it."""

    name: str
    expression: Expression
    #: Whether ``C()`` makes it a category, and the reference and order of levels given there.
    marked: bool = False
    reference: Hashable = None
    order: tuple[Hashable, ...] | None = None
    #: The number of columns that ``poly()`` or a spline gives, and unless they are powers, how.
    degree: int | None = None
    basis: Transform | None = None
    #: In ``i(year, treated)``: what comes before ``::`` in the names of a variable's levels, the
    #: references after the first, and whether it is the second variable or has one.
    prefix: str | None = None
    more_references: tuple[Hashable, ...] = ()
    is_second: bool = False
    has_second: bool = False

    @property
    def code(self) -> str:
        """How a formula spells it."""
        return quoted(self.name) if self.expression.operands == (self.name,) else self.name

    @property
    def has_fixed_coding(self) -> bool:
        """Whether it keeps all levels but its references, whatever the other terms span."""
        is_paired = self.is_second or self.has_second
        return self.prefix is not None and (is_paired or self.reference is not None)

    @property
    def numeric_columns(self) -> list[tuple[str, Expression]]:
        """The name and expression of each column that it gives as a number."""
        if self.degree is None:
            return [(self.name, self.expression)]
        if self.basis:
            use = Use(self.expression, self.basis)
            return [(f"{self.name}[{k + 1}]", use.column(k)) for k in range(self.degree)]
        powers = [
            Expression("power", (self.expression, literal(k + 1))) for k in range(self.degree)
        ]
        return [(f"{self.name}[{k}]", x) for k, x in enumerate([self.expression, *powers[1:]])]


#: A product of variables. The intercept is the empty product.
Term = tuple[Variable, ...]


def term_name(term: Term) -> str:
    return ":".join(variable.name for variable in term if not variable.is_second) or "Intercept"


@dataclass(frozen=True)
class Slope:
    """A slope on a variable for each level of an absorbed effect, as in ``unit[year]``."""

    effect: Term
    variable: Variable

    @property
    def name(self) -> str:
        """fixest's name for the slopes without their effect."""
        return f"{term_name(self.effect)}[[{self.variable.name}]]"


@dataclass(frozen=True)
class Formula:
    """``responses ~ terms | absorbed | endogenous ~ instruments``"""

    responses: tuple[Variable, ...]
    terms: tuple[Term, ...]
    absorbed: tuple[Term, ...] = ()
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()
    #: All are of one effect.
    slopes: tuple[Slope, ...] = ()
    #: Whether effects are joined by ``:``, which makes a slope in R, and not only by ``^``.
    may_mean_slopes: bool = field(default=False, compare=False)
    #: A message for each place where the text has another meaning than it seems to.
    misreadings: tuple[str, ...] = field(default=(), compare=False)

    @property
    def sloped(self) -> int:
        """The number of the effect that has the slopes."""
        return self.absorbed.index(self.slopes[0].effect)

    @property
    def slope_terms(self) -> tuple[Term, ...]:
        """The variable of each slope, as a term."""
        return tuple((slope.variable,) for slope in self.slopes)

    @property
    def absorbed_code(self) -> str:
        effects = ["^".join(variable.code for variable in term) for term in self.absorbed]
        if self.slopes:
            effects[self.sloped] += f"[{', '.join(s.variable.code for s in self.slopes)}]"
        return " + ".join(effects)

    @property
    def code(self) -> str:
        """Its text, with every term written out."""

        def total(terms: Iterable[Term]) -> str:
            products = (":".join(v.code for v in term if not v.is_second) for term in terms)
            return " + ".join(product or "1" for product in products)

        terms = total(filter(None, self.terms)) or "1"
        if () not in self.terms:
            terms = f"0 + {terms}" if self.terms else "0"
        parts = [f"{total((y,) for y in self.responses)} ~ {terms}", self.absorbed_code]
        if self.endogenous:
            parts.append(f"{total(self.endogenous)} ~ {total(self.instruments)}")
        return " | ".join(filter(None, parts))

    @property
    def variables(self) -> tuple[Variable, ...]:
        terms = (self.responses, *self.terms, *self.absorbed, *self.endogenous, *self.instruments)
        return tuple(
            dict.fromkeys(variable for term in (*terms, *self.slope_terms) for variable in term)
        )


def parse_variables(text: str) -> Term:
    """An operand written as Python, such as ``np.log(x)``. Only ``i()`` can give two variables."""
    syntax = Syntax(text)
    match syntax.root:
        case ast.Call(ast.Name("i"), [subject, *rest], keywords):
            return _indicators(syntax, subject, rest, keywords)
    return (_variable(syntax, syntax.root, text),)


def _indicators(
    syntax: Syntax, subject: ast.expr, rest: list[ast.expr], keywords: list[ast.keyword]
) -> Term:
    """fixest's ``i(category, second, ref, ref2)``."""
    given = syntax.arguments(rest, keywords, ("var2", "ref", "ref2"))

    def operand(node: ast.expr, option: str) -> Variable:
        found = _variable(syntax, node, syntax.spelled(node))
        if found.degree:
            raise syntax.refusal(
                "poly() and splines cannot be inside i(). Write them as C(g):bs(x)."
            )
        if option in given:
            if not (references := tuple(dict.fromkeys(syntax.constants(given[option])))):
                raise syntax.refusal(f"{option} names no level.")
            found = replace(found, reference=references[0], more_references=references[1:])
            found = replace(found, marked=True)
        return replace(found, prefix=found.name)

    first = replace(operand(subject, "ref"), name=syntax.text, marked=True)
    if "var2" in given:
        second = replace(operand(given["var2"], "ref2"), is_second=True)
        return replace(first, has_second=True), second
    if "ref2" in given:
        raise syntax.refusal("ref2 is the reference of a second variable, and there is none.")
    return (first,)


def _variable(syntax: Syntax, node: ast.expr, text: str) -> Variable:
    match node:
        case ast.Call(ast.Name("C"), [subject, *rest], keywords):
            given = syntax.arguments(rest, keywords, ("contrasts", "levels"))
            return Variable(
                text,
                syntax.expression(subject),
                marked=True,
                reference=_reference(syntax, given["contrasts"]) if "contrasts" in given else None,
                order=syntax.constants(given["levels"]) if "levels" in given else None,
            )
        case ast.Call(ast.Name("poly" | "bs" | "cr" as function), args, keywords):
            expression, transform, options = syntax.transform(function, args, keywords)
            basis = None if options.get("raw") else transform
            return Variable(text, expression, degree=transform.columns, basis=basis)
    return Variable(text, syntax.expression(node))


def _reference(syntax: Syntax, contrast: ast.expr) -> Hashable:
    call = contrast if isinstance(contrast, ast.Call) else ast.Call(contrast, [], [])
    match call.func:
        case ast.Name("Treatment") | ast.Attribute(ast.Name("contr"), "treatment"):
            given = syntax.arguments(call.args, call.keywords, ("reference", "base"))
            if len(given) < 2:
                return next(map(syntax.constant, given.values()), None)
    raise syntax.refusal("only treatment coding is available, as in C(g, Treatment('b')).")
