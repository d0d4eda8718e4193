"""``streamreg predict`` and ``evaluate``"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from streamreg.cli import arguments
from streamreg.cli.output import show_one
from streamreg.errors import StreamregError, printable

if TYPE_CHECKING:
    from streamreg.api.result import Result


def register(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "predict",
        help="write a saved model's predictions",
        description="Write a row of predictions for each row of the data, in order, as Parquet.",
        epilog="example: streamreg predict tips.streamreg new/ --keep trip_id --out predicted/",
    )
    _add_model_and_data(parser, "rows that fail it get no prediction")
    arguments.add_out(parser, "FOLDER")
    arguments.add_columns(parser, "--keep", "columns to carry along, such as keys")
    parser.add_argument("--residuals", action="store_true", help="add observed less fitted values")
    parser.add_argument(
        "--interval",
        choices=("confidence", "prediction", "both"),
        help="add limits for the mean, for a new row, or both",
    )
    parser.add_argument("--which", choices=("mean", "linear"), help="a GLM's scale (default: mean)")
    parser.add_argument("--alpha", type=float, help="one less their level (default: 0.05)")
    arguments.add_covariance(parser)
    arguments.add_running(parser)
    parser.set_defaults(run=_predict)

    parser = commands.add_parser(
        "evaluate",
        help="measure a saved model's error on other data",
        description="Measure the error and R² of a model's predictions, such as on held-out data.",
        epilog="example: streamreg evaluate tips.streamreg trips/2025/",
    )
    _add_model_and_data(parser, "the rows to use (default: the model's filter; '' for all)")
    arguments.add_json(parser)
    arguments.add_running(parser)
    parser.set_defaults(run=_evaluate)


def _add_model_and_data(parser: ArgumentParser, filtering: str) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file made by 'streamreg fit --save'")
    parser.add_argument("data", nargs="+", metavar="DATA", help="files, folders, globs or URLs")
    parser.add_argument("--filter", metavar="CONDITION", help=filtering)
    arguments.add_submodel(parser)
    arguments.add_recency(parser)


def _saved_result(args: Namespace, needs_errors: bool) -> Result:
    """Robust errors take a pass over the model's own files, so they are computed only if needed."""
    from streamreg.api.options import ResultOptions
    from streamreg.api.result import result_of
    from streamreg.design.compatibility import Feature, model_features, require_compatible
    from streamreg.design.recency import RecencyOptions
    from streamreg.model import Model
    from streamreg.passes import RunOptions

    plain: dict[str, Any] = arguments.given(args, RunOptions) | {"cov_type": "nonrobust"}
    options = arguments.given(args, ResultOptions) if needs_errors else plain
    statistics = Model.open(args.model)._statistics(options)
    if needs_errors:
        definition = statistics.design.definition
        features = model_features(replace(definition, formula=args.submodel or definition.formula))
        require_compatible(features, Feature.INTERVALS)
    return result_of(statistics, args.submodel, options | arguments.given(args, RecencyOptions))


def _predict(args: Namespace) -> None:
    from streamreg.api.options import PredictionOptions
    from streamreg.estimation.covariance import CovarianceOptions

    if not args.interval and (given := arguments.given(args, CovarianceOptions)):
        name = next(iter(given))
        raise StreamregError(
            f"--{name.replace('_', '-')} applies to --interval. Add that, or drop it."
        )
    result = _saved_result(args, needs_errors=bool(args.interval))
    options = arguments.given(args, PredictionOptions)
    rows = result.write_predictions(args.data, args.out, args.overwrite, **options)
    print(f"Wrote {rows:,} rows to {printable(args.out)}")


def _evaluate(args: Namespace) -> None:
    from streamreg.api.options import RowOptions

    result = _saved_result(args, needs_errors=False)
    show_one(result.evaluate(args.data, **arguments.given(args, RowOptions)), args)
