"""The plot of an event study: a term's coefficient in each period, from a reference period."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from streamreg.design.levels import arrange, label_values
from streamreg.design.terms import Term, Variable, term_name
from streamreg.errors import listed, suggestion
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.inference import TTests
from streamreg.presentation.charts import Axis, Chart, Marks, segment, shortened

#: The most periods that are named along the bottom, where they are not numbers.
_MOST_NAMES = 5
_TIMES = "number", "date", "timestamp", "duration"


def _event_terms(estimate: Estimate) -> dict[Term, Variable]:
    """The terms with one coefficient for each level of something ordered, and that variable."""
    design, found = estimate.coding.design, {}
    for term, mask in estimate.terms.items():
        categories = [variable for variable in term if design.is_categorical(variable)]
        cells = {estimate.coding.columns[number].cell for number in estimate.columns[mask]}
        if len(categories) == 1 and len(cells) == mask.sum():
            kind = design.kind(time := categories[0])
            is_number = kind.sort in _TIMES or kind.sort == "numeric text"
            if is_number or kind.ordered or time.order is not None:
                found[term] = time
    return found


def is_event_study(estimate: Estimate) -> bool:
    """Whether exactly one term is an ``i()`` of periods, and it names its reference."""
    times = [time for time in _event_terms(estimate).values() if time.prefix is not None]
    return len(times) == 1 and times[0].reference is not None


def event_chart(estimate: Estimate, tests: TTests, name: str | None = None) -> Chart | str:
    """That of the term with some `name`, or of the only one that looks like an event study."""
    terms = _event_terms(estimate)
    if not terms:
        return (
            "An event plot needs a term with a coefficient for each period, such as "
            "i(year, treated, ref=2005). Periods are numbers, times or an ordered category, and "
            "the treatment is a number or a condition, as in i(year, I(group == 'yes'), ref=2005)."
        )
    names = list(map(term_name, terms))
    if name is None:
        rank = {t: _rank(t, time) for t, time in terms.items()}
        chosen = [term for term in terms if rank[term] == max(rank.values())]
    else:
        chosen = [t for t in terms if term_name(t).replace(" ", "") == str(name).replace(" ", "")]
    if not chosen:
        return f"There is no term {name!r} with periods. {suggestion(str(name), names)}"
    if chosen[1:]:
        return f"Name the term to plot with term: {listed(map(term_name, chosen))}."
    return _chart(estimate, tests, chosen[0], terms[chosen[0]])


def _rank(term: Term, time: Variable) -> tuple[bool, ...]:
    """An event study is likelier an ``i()``, an interaction, and to name its reference."""
    return time.prefix is not None, len(term) > 1, time.reference is not None


def _chart(estimate: Estimate, tests: TTests, term: Term, time: Variable) -> Chart | str:
    coding, design = estimate.coding, estimate.coding.design
    labels = label_values(design, time, coding.levels[design.factor(time)], {})
    levels = arrange(design, time, labels)[0]
    # A period is a reference if it has no column, or one from which the solve measured the others.
    values, limits = np.zeros(len(labels)), np.full((len(labels), 2), np.nan)
    is_reference, intervals = np.ones(len(labels), bool), tests.intervals()
    for at in np.flatnonzero(estimate.terms[term]):
        if (number := estimate.columns[at]) not in coding.baselines:
            ((_, period),) = coding.columns[number].cell
            values[period], limits[period] = tests.values[at], intervals[at]
            is_reference[period] = False
    is_estimated = ~is_reference & ~np.isnan(values)
    if not is_estimated.any():
        return f"No coefficient of {term_name(term)} is estimable."

    is_numeric = design.kind(time).sort in ("number", "numeric text")
    order = [level.position for level in levels]
    places = np.array(labels, float) if is_numeric else np.argsort(order).astype(float)
    is_drawn = is_estimated | (is_reference & _is_near(places, is_estimated))
    references = [level.name for level in levels if is_reference[level.position]]
    label = _time_name(time) + (f" (reference: {_joined(references)})" if references else "")
    x = Axis.around(label, places[is_drawn])._replace(
        names=() if is_numeric else [shortened(level.name) for level in levels],
        step=ceil(len(levels) / _MOST_NAMES),
        whole=not (places % 1).any(),
    )
    y = Axis.around(
        f"Change in {shortened(estimate.response_name)}", np.r_[values, limits.ravel(), 0.0]
    )
    marked = places[is_reference & is_drawn]
    bars = np.column_stack([limits, np.full(len(limits), np.nan)])[is_estimated].ravel()
    return Chart(
        _title(int((is_estimated & np.isnan(limits[:, 0])).sum()), int(np.isnan(values).sum())),
        f"The coefficients of {term_name(term)}. A reference period is at zero, in orange.",
        x,
        y,
        [
            segment([x.low, x.high], [0, 0]),
            *(segment([place, place], [y.low, y.high]) for place in marked),
            Marks("line", places[is_estimated].repeat(3), bars),
            Marks("dots", places[is_estimated], values[is_estimated]),
            Marks("dots", marked, np.zeros(len(marked)), "accent"),
        ],
    )


def _is_near(places: np.ndarray, is_estimated: np.ndarray) -> np.ndarray:
    """A reference far from all other periods is a code, such as −1000 for never treated."""
    low, high = places[is_estimated].min(), places[is_estimated].max()
    reach = max(high - low, np.diff(np.sort(places)).min(initial=np.inf))
    return (low - reach <= places) & (places <= high + reach)


def _title(without_interval: int, without_estimate: int) -> str:
    lacking = {"interval": without_interval, "estimate": without_estimate}
    gaps = [f"no {what} for {count:,}" for what, count in lacking.items() if count]
    return f"Effect in each period, with 95% intervals{f' ({_joined(gaps)})' if gaps else ''}"


def _time_name(time: Variable) -> str:
    is_column = time.expression.operation == "column"
    return shortened(time.prefix or (time.expression.columns[0] if is_column else time.name))


def _joined(parts: Sequence[str]) -> str:
    return ", ".join(map(shortened, parts))
