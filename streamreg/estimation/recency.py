"""The statistics of a model's latest groups, as if only their rows had been read."""

from collections.abc import Mapping
from dataclasses import replace
from math import isnan, nan
from typing import Any

import numpy as np

from streamreg.design.coding import require_rows
from streamreg.design.compatibility import model_features, require_compatible
from streamreg.design.design import Design
from streamreg.design.levels import label_values
from streamreg.design.recency import Recent
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.groups import count_rows
from streamreg.statistics import robust
from streamreg.statistics.labels import Labels
from streamreg.statistics.moments import Moments
from streamreg.statistics.state import State
from streamreg.statistics.weighting import weighted


def narrowed(design: Design, state: State, asked: Mapping[str, Any]) -> tuple[Design, State]:
    """The design and state under the window and decay that are `asked` for, or else the model's."""
    definition = design.definition.with_recency(asked)
    window, half_life = definition.window, definition.half_life
    if window is None and half_life is None:
        return design, state
    require_compatible(model_features(definition, design.formula))
    moments, name = require_rows(state), definition.by[-1]
    recent = Recent.of(name, design.kinds[name], _times(design, moments), window, half_life)
    design = replace(design, recent=recent)
    nobs = rows_within(design, state)
    if nobs == state.nobs and half_life is None:
        return design, state
    return design, replace(
        state,
        moments=weighted(moments, design.timeline, recent.weights),
        robust=robust.weighted(state.robust, design.timeline, recent.weights),
        nobs=nobs,
        # The likelihood needs the logarithms of the weights, which are not summed by group.
        log_weights=nan if design.is_weighted else 0.0,
    )


def rows_within(design: Design, state: State) -> int:
    """How many rows of a whole state count under a narrowed design."""
    if not (state.moments and design.recent):
        return state.nobs
    inside = design.recent.contains(_times(design, state.moments))
    return int(np.rint(count_rows(design, state.moments)[inside]).sum())


def recency_notes(design: Design, covariance: Covariance, log_weights: float) -> list[str]:
    """Which groups count and how much, and what that means for the rest of a summary."""
    if not (recent := design.recent):
        return []
    ends = [recent.first, recent.latest]
    if recent.kind.sort not in ("number", "numeric text"):
        ends = label_values(design, design.factors[design.timeline], np.array(ends), {})
    spans = {"a window": recent.window, "a half-life": recent.half_life}
    chosen = " and ".join(f"{name} of {span:,.15g}" for name, span in spans.items() if span)
    notes = [f"Rows with {recent.name} from {ends[0]} to {ends[1]}, under {chosen}."]
    if recent.half_life:
        if not covariance.method.is_robust:
            notes.append(
                "Decay does not measure precision, so these errors take the sandwich form, with "
                f"{covariance.df:,} degrees of freedom."
            )
        notes.append("Weights that decay give no likelihood.")
    elif isnan(log_weights):
        notes.append("A window of weighted rows has no likelihood, as its terms are not kept.")
    return notes


def _times(design: Design, moments: Moments) -> Labels:
    """The time of each group."""
    grouped = design.key(design.groups)
    return moments.tables[grouped].cells[grouped.index(design.timeline)]
