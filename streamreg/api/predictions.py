"""Predict from any coefficients. Results give these functions as their methods."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from streamreg.api.evaluation import Evaluation, GLMEvaluation
from streamreg.api.options import (
    FittedOptions,
    PredictionOptions,
    RowOptions,
    check_options,
    given,
    open_runner,
)
from streamreg.api.staging import staged
from streamreg.passes import Runner
from streamreg.postfit.predictions.evaluation import Evaluate
from streamreg.postfit.predictions.files import Write, assemble, holds_predictions
from streamreg.postfit.predictions.predictor import Predictor, design_for
from streamreg.postfit.predictions.tables import Predict, as_frame
from streamreg.postfit.predictions.uncertainty import Uncertainty

if TYPE_CHECKING:
    import pandas as pd


def predict(predictor: Predictor, data: Any, options: Mapping[str, Any]) -> pd.Series:
    check_options(options, FittedOptions)
    return predict_frame(predictor, data, options)["fitted"]


def predict_frame(
    predictor: Predictor,
    data: Any,
    options: Mapping[str, Any],
    uncertainty: Uncertainty | None = None,
) -> pd.DataFrame:
    import pandas as pd

    runner, job = _prepare(predictor, data, options, uncertainty)
    frame = as_frame(runner.run(job), job.schema)
    return frame.set_axis(data.index) if isinstance(data, pd.DataFrame) else frame


def write_predictions(
    predictor: Predictor,
    data: Any,
    out: str | os.PathLike[str],
    overwrite: bool,
    options: Mapping[str, Any],
    uncertainty: Uncertainty | None = None,
) -> int:
    runner, job = _prepare(predictor, data, options, uncertainty)
    with staged(out, overwrite, holds_predictions) as folder:
        parts = runner.run(Write(job, folder.parent))
        assemble(parts, folder)
    return sum(rows for _, rows in parts)


def evaluate(predictor: Predictor, data: Any, options: Mapping[str, Any]) -> Evaluation:
    check_options(options, RowOptions)
    runner, definition = open_runner(data, options), predictor.fit.coding.design.definition
    design = design_for(
        predictor.fit,
        runner.source,
        inputs=True,
        response=True,
        weights=definition.weights,
        frequency=definition.frequency,
        filter=given(options).get("filter", definition.filter),
    )
    kind = GLMEvaluation if definition.family else Evaluation
    return kind.of(runner.run(Evaluate(predictor, design)), design.definition)


def _prepare(
    predictor: Predictor, data: Any, options: Mapping[str, Any], uncertainty: Uncertainty | None
) -> tuple[Runner, Predict]:
    check_options(options, PredictionOptions)
    runner = open_runner(data, options)
    return runner, Predict.of(predictor, runner.source, given(options), uncertainty)
