"""A definition bound to the kinds of its columns: what to read, and which products to keep."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, product

from streamreg.design.checks import (
    check_generalised,
    check_slopes,
    check_terms,
    check_time,
    check_weights,
    infer_kind,
)
from streamreg.design.compatibility import model_features, require_compatible
from streamreg.design.contrasts import Block, Subterm, code_terms
from streamreg.design.definition import Definition, cluster_columns
from streamreg.design.expression import (
    COMPARISONS,
    DATE_PARTS,
    ONE,
    Expression,
    column,
    parse_expression,
)
from streamreg.design.families import Family, choose_family
from streamreg.design.formula import MAX_COLUMNS, Names, parse_formula
from streamreg.design.kinds import Kind, kind_of
from streamreg.design.left_out import LeftOut
from streamreg.design.objections import formula_objections
from streamreg.design.recency import Recent, check_timeline
from streamreg.design.requests import in_long_batches, request_for
from streamreg.design.terms import Formula, Variable
from streamreg.design.transform_options import Spline
from streamreg.design.transforms.learned import Learned, Use, before_learning, uses_in
from streamreg.design.transforms.polynomials import has_learned, monomials, multiplied, powers
from streamreg.errors import StreamregError, absent_column
from streamreg.sources import data_columns
from streamreg.sources.base import Request, Source
from streamreg.statistics.moments import Key, Layout


@dataclass(frozen=True)
class Design:
    definition: Definition
    formula: Formula
    #: The kind of every column that is read.
    kinds: Mapping[str, Kind]
    #: The columns of the first data, and those of them that ``.`` stands for.
    names: Names = field(compare=False)
    #: Whether an objection is a refusal. A model saved in format version 1 shows it as a note.
    strict: bool = field(default=True, compare=False)
    #: The rows that absorbed effects would fit exactly, if they are left out.
    left_out: LeftOut = field(default_factory=LeftOut, compare=False)
    #: The groups that count, and how much, if the fit is of a window or under decay.
    recent: Recent | None = field(default=None, compare=False)

    learned: Learned = field(default_factory=Learned)

    @cached_property
    def filter(self) -> Expression | None:
        return None if self.definition.filter is None else parse_expression(self.definition.filter)

    @cached_property
    def offset(self) -> Expression | None:
        return _offset(self.definition)

    @cached_property
    def family(self) -> Family:
        """That of a generalised linear model."""
        return choose_family(self.definition.family, self.definition.link)

    @cached_property
    def required(self) -> tuple[str, ...]:
        """The columns that the fit uses, apart from its filter."""
        return _required(self.definition, self.formula, self.names)

    @cached_property
    def complete(self) -> tuple[str, ...]:
        """Those without which a row is left out."""
        return _required(self.definition, self.formula, self.names, but_filled=True)

    @cached_property
    def filling(self) -> list[tuple[str, Expression]]:
        """The parts of variables that fill or mark gaps. A row is left out if one has no value."""
        return [
            (variable.name, part)
            for variable in self.formula.variables
            for part in before_learning(variable.expression)
            if part.fills
        ] + [(str(self.definition.offset), x) for x in [self.offset] if x and x.fills]

    @cached_property
    def uses(self) -> tuple[Use, ...]:
        """Those of functions that learn from the data."""
        columns = (x for variable in self.formula.variables for _, x in variable.numeric_columns)
        return tuple(dict.fromkeys(use for x in columns for use in uses_in(x)))

    @cached_property
    def splines(self) -> dict[Use, Spline]:
        return {use: use.transform for use in self.uses if isinstance(use.transform, Spline)}

    @cached_property
    def following(self) -> tuple[Use, ...]:
        """Those of center, scale and poly, which follow all the rows."""
        return tuple(use for use in self.uses if use not in self.splines)

    @property
    def is_provisional(self) -> bool:
        """Whether powers are summed in their place, as their values are not yet known."""
        return bool(self.following) and not self.learned.polynomials

    @cached_property
    def unexpandable(self) -> str | None:
        """A variable for which sums of powers cannot stand in."""
        others = [*self.factors, *(slope.variable for slope in self.formula.slopes)]
        names = [variable.name for variable in others if has_learned(variable.expression)]
        names += [name for x, name in self.numerics.items() if has_learned(x)]
        return next(iter(names), None)

    @cached_property
    def indirect(self) -> tuple[str, ...]:
        """The complete columns whose NaN would not show in the cross products."""
        labels = {name for factor in self.factors for name in factor.expression.columns}
        labels.update(filter(None, [self.definition.weights, self.definition.frequency]))
        return tuple(c for c in self.complete if c in labels or column(c) not in self.numerics)

    @cached_property
    def arithmetic(self) -> frozenset[str]:
        """The columns that are used as more than labels."""
        computed = [f.expression for f in self.factors if f.expression.operation != "column"]
        computed += filter(None, [self.offset])
        names = [name for expression in (*self.numerics, *computed) for name in expression.columns]
        return frozenset(filter(None, [*names, self.definition.weights, self.definition.frequency]))

    @cached_property
    def zoned(self) -> frozenset[str]:
        """The columns whose time zone can change the result."""
        return self._operands((*DATE_PARTS, *COMPARISONS.values(), "in"))

    @cached_property
    def ranked(self) -> frozenset[str]:
        """The columns whose order decides a comparison."""
        return self._operands(("less", "less_equal", "greater", "greater_equal"))

    def _operands(self, operations: Collection[str]) -> frozenset[str]:
        expressions = [*self.numerics, *(factor.expression for factor in self.factors), self.filter]
        return frozenset(
            name
            for expression in filter(None, [*expressions, self.offset])
            for part in expression.walk()
            if part.operation in operations
            for name in part.columns
        )

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return code_terms(self.formula, self.is_categorical)

    def is_categorical(self, variable: Variable) -> bool:
        implied = self.kind(variable).categorical and variable not in self.formula.responses
        return variable.marked or (implied and not variable.degree)

    def kind(self, variable: Variable) -> Kind:
        if variable not in self._variable_kinds:
            self._variable_kinds[variable] = infer_kind(
                variable.name, variable.expression, self.kinds
            )
        return self._variable_kinds[variable]

    @cached_property
    def _variable_kinds(self) -> dict[Variable, Kind]:
        return {}

    @cached_property
    def groups(self) -> tuple[Variable, ...]:
        """The keys by which statistics are kept apart: `by`, then the fold."""
        keys = [Variable(name, column(name)) for name in self.definition.by]
        if isinstance(folds := self.definition.folds, str):
            keys.append(Variable(folds, column(folds)))
        elif folds:
            keys.append(Variable("fold", Expression("fold", (folds,))))
        return tuple(keys)

    @property
    def timeline(self) -> int:
        """The factor along which windows and decay run."""
        return self.factor(self.groups[len(self.definition.by) - 1])

    @property
    def decays(self) -> bool:
        return bool(self.recent and self.recent.half_life)

    @property
    def is_weighted(self) -> bool:
        return bool(self.definition.weights) or self.decays

    @cached_property
    def coded(self) -> tuple[Variable, ...]:
        """The categories whose levels get coefficients."""
        return tuple(
            dict.fromkeys(v for block in self.blocks for v in self.categories(block.subterm))
        )

    @cached_property
    def factors(self) -> tuple[Variable, ...]:
        """One variable for each distinct set of labels. A factor's number is its place here."""
        absorbed = [variable for term in self.formula.absorbed for variable in term]
        distinct: dict[Expression, Variable] = {}
        for variable in (*self.groups, *absorbed, *self.coded):
            distinct.setdefault(variable.expression, variable)
        return tuple(distinct.values())

    def factor(self, variable: Variable) -> int:
        return [factor.expression for factor in self.factors].index(variable.expression)

    def name_of(self, expression: Expression) -> str:
        return next(factor.name for factor in self.factors if factor.expression == expression)

    def key(self, variables: Iterable[Variable]) -> Key:
        return tuple(sorted(set(map(self.factor, variables))))

    def categories(self, subterm: Subterm) -> list[Variable]:
        return [variable for variable, _ in subterm if self.is_categorical(variable)]

    def products(self, subterm: Subterm) -> list[tuple[str, Expression]]:
        """The numeric columns that a subterm multiplies by its indicators."""
        choices = [v.numeric_columns for v, _ in subterm if not self.is_categorical(v)]
        return [
            (":".join(name for name, _ in chosen), multiplied(x for _, x in chosen))
            for chosen in product(*choices)
        ]

    def summed(self, subterm: Subterm) -> list[tuple[str, Expression]]:
        """Those `products`, or in a provisional design, the monomials that make them up."""
        if not self.is_provisional:
            return self.products(subterm)
        return [
            (name if part == parts[-1] else f"{name}, part {at}", part)
            for name, expression in self.products(subterm)
            for parts in [monomials(expression)]
            for at, part in enumerate(parts)
        ]

    @cached_property
    def _powers(self) -> list[tuple[str, Expression]]:
        """The further columns from which a provisional design learns."""
        return [
            (f"{use.transform.name}, power {k}", power)
            for use in (self.following if self.is_provisional else ())
            for k, power in enumerate(powers(use, self.definition.weights))
        ]

    @cached_property
    def numerics(self) -> Mapping[Expression, str]:
        """The distinct numeric columns with their names, in the order of their numbers."""
        named = {ONE: "Intercept"}
        for block in self.blocks:
            for name, expression in self.summed(block.subterm):
                named.setdefault(expression, name)
                if len(named) > MAX_COLUMNS + 2:
                    raise StreamregError(f"A model may have at most {MAX_COLUMNS:,} coefficients.")
        for slope in self.formula.slopes:
            named.setdefault(slope.variable.expression, slope.variable.name)
        if self.unweighting is not None:
            named.setdefault(self.unweighting, f"1 / {self.definition.weights}")
        return named | {power: name for name, power in self._powers if power not in named}

    @cached_property
    def numbers(self) -> Mapping[Expression, int]:
        """The number of each numeric column."""
        return {expression: number for number, expression in enumerate(self.numerics)}

    @cached_property
    def unweighting(self) -> Expression | None:
        """A column whose weighted sum counts each group's rows, where weights would hide that."""
        weights = self.definition.weights
        return Expression("reciprocal", (column(weights),)) if weights and self.groups else None

    @cached_property
    def layout(self) -> Layout:
        return self.layout_by(self.groups)

    def layout_by(self, groups: Sequence[Variable]) -> Layout:
        """The products to keep apart for some groups."""
        terms: dict[Key, set[int]] = {self.key(groups): {0}}
        for term in self.formula.absorbed:
            terms.setdefault(self.key([*groups, *term]), set()).add(0)
        for block in self.blocks:
            key = self.key([*groups, *self.categories(block.subterm)])
            numbers = [self.numbers[expression] for _, expression in self.summed(block.subterm)]
            terms.setdefault(key, set()).update(numbers)
        for slope in self.formula.slopes:
            for variables in (groups, [*groups, *slope.effect]):
                terms[self.key(variables)].add(self.numbers[slope.variable.expression])
        if self.unweighting is not None:
            terms[self.key(groups)].add(self.numbers[self.unweighting])
        terms[self.key(groups)].update(self.numbers[power] for _, power in self._powers)
        return Layout(len(self.numerics), tuple((k, tuple(sorted(v))) for k, v in terms.items()))

    @property
    def many_levels(self) -> bool:
        """Whether some factor may have millions of levels."""
        return bool(self.formula.absorbed or self.definition.by)

    @cached_property
    def request(self) -> Request:
        """What a pass over this design's rows reads."""
        labels = {name for factor in self.factors for name in factor.expression.columns}
        absorbed = {c for term in self.formula.absorbed for v in term for c in v.expression.columns}
        identifiers = {*absorbed, *_groupings(self.definition, self.names), *self.definition.by}
        condition = self.filter
        if self.recent and (late := self.recent.condition):
            condition = Expression("and", (condition, late)) if condition else late
        return request_for(self.kinds, labels, identifiers, self.ranked, condition)

    @cached_property
    def long_request(self) -> Request:
        """For a pass that builds no matrix."""
        return self.request if self.formula.absorbed else in_long_batches(self.request)

    def also_reading(self, columns: Sequence[str], source: Source) -> Design:
        """This design, reading as well the columns that a covariance needs."""
        new = [name for name in columns if name not in self.required]
        if not new:
            return self
        definition = replace(self.definition, cluster=(*self.definition.cluster, *new))
        return replace(self, definition=definition, kinds=_kinds(new, source) | dict(self.kinds))

    @cached_property
    def objections(self) -> tuple[str, ...]:
        """Why the formula would not be fitted as it was meant."""
        return tuple(formula_objections(self.formula, self.kind))

    def check(self) -> None:
        """Refuse terms and options that do not suit their columns."""
        check_terms(self.formula, self.kind)
        check_slopes(self.formula, self.kind)
        if self.strict and self.objections:
            raise StreamregError(self.objections[0])
        require_compatible(model_features(self.definition, self.formula))
        check_weights(self.definition, self.kinds)
        check_time(self.definition.time, self.kinds)
        if self.definition.window or self.definition.half_life:
            check_timeline(self.definition.by[-1], self.kinds[self.definition.by[-1]])
        if self.definition.family:
            check_generalised(self.definition, self.formula, self.offset, self.kinds)
        if any(uses_in(x) for x in (self.filter, self.offset) if x):
            raise StreamregError(
                "center() and scale() cannot be in a filter or an offset. Give their numbers."
            )
        if self.filter is not None:
            infer_kind(str(self.definition.filter), self.filter, self.kinds, condition=True)


def bind(definition: Definition, source: Source) -> Design:
    """Fix the kinds of a model's columns, and what ``.`` stands for, from its first data."""
    schema = source.schema()
    roles = {definition.weights, definition.frequency, definition.folds, *definition.by}
    roles.update(offset.columns if (offset := _offset(definition)) else ())
    names = Names(dict.fromkeys(schema.names), data_columns(schema), source.name)
    names = replace(names, dot=names.other_than(role for role in roles if isinstance(role, str)))
    formula = parse_formula(definition.formula, names)
    filtered = () if definition.filter is None else parse_expression(definition.filter).columns
    used = tuple(dict.fromkeys([*_required(definition, formula, names), *filtered]))
    design = Design(definition, formula, _kinds(used, source), names)
    design.check()
    return design


def _kinds(columns: Sequence[str], source: Source) -> dict[str, Kind]:
    fields = {entry.name: entry for entry in source.schema(columns)}
    if absent := [name for name in columns if name not in fields]:
        raise absent_column(absent[0], source.name, fields)
    return {name: kind_of(fields[name], source.name) for name in columns}


def _offset(definition: Definition) -> Expression | None:
    return None if definition.offset is None else parse_expression(definition.offset)


def _groupings(definition: Definition, names: Names) -> list[str]:
    """The columns by which a covariance groups rows."""
    ways = (cluster_columns(way, names.columns) for way in definition.cluster)
    return [*chain(*ways), *filter(None, [definition.unit])]


def _required(
    definition: Definition, formula: Formula, names: Names, but_filled: bool = False
) -> tuple[str, ...]:
    d = definition
    named = [d.weights, d.frequency, *_groupings(d, names), d.time, *d.by, d.folds]
    expressions = [variable.expression for variable in formula.variables]
    if but_filled:
        expressions = [p for x in expressions for p in before_learning(x) if not p.fills]
    used = [name for expression in expressions for name in expression.columns]
    used += offset.columns if (offset := _offset(d)) and not (but_filled and offset.fills) else ()
    return tuple(dict.fromkeys([*used, *(name for name in named if isinstance(name, str))]))
