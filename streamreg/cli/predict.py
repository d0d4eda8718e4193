"""``streamreg predict``, ``evaluate`` and ``report``"""

from argparse import ArgumentParser, Namespace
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
    _add_out(parser, "FOLDER")
    arguments.add_columns(parser, "--keep", "columns to carry along, such as keys")
    parser.add_argument("--residuals", action="store_true", help="add observed less fitted values")
    parser.add_argument(
        "--interval",
        choices=("confidence", "prediction", "both"),
        help="add limits for the mean, for a new row, or both",
    )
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

    parser = commands.add_parser(
        "report",
        help="write an HTML page about a model",
        usage="%(prog)s MODEL --out FILE [options]\n"
        "       %(prog)s FORMULA DATA... --out FILE [options]",
        description="Write one self-contained page about a saved model, or about a new fit.",
        epilog="example: streamreg report tips.streamreg --out report.html",
    )
    arguments.add_model(parser)
    _add_out(parser, "FILE")
    _add_submodel(parser)
    arguments.add_covariance(parser)
    arguments.add_running(parser)
    parser.set_defaults(run=_report)


def _add_model_and_data(parser: ArgumentParser, filtering: str) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file made by 'streamreg fit --save'")
    parser.add_argument("data", nargs="+", metavar="DATA", help="files, folders, globs or URLs")
    parser.add_argument("--filter", metavar="CONDITION", help=filtering)
    _add_submodel(parser)


def _add_submodel(parser: ArgumentParser) -> None:
    parser.add_argument("--submodel", metavar="FORMULA", help="use the fit of some of the terms")


def _add_out(parser: ArgumentParser, kind: str) -> None:
    parser.add_argument("--out", metavar=kind, required=True, help="where to write")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output there")


def _saved_result(args: Namespace, needs_errors: bool) -> "Result":
    """Robust errors take a pass over the model's own files, so they are computed only if needed."""
    from streamreg.api.options import ResultOptions
    from streamreg.model import Model
    from streamreg.passes import RunOptions

    plain: dict[str, Any] = arguments.given(args, RunOptions) | {"cov_type": "nonrobust"}
    options = arguments.given(args, ResultOptions) if needs_errors else plain
    return Model.open(args.model).result(args.submodel, **options)


def _predict(args: Namespace) -> None:
    from streamreg.estimation.covariance import CovarianceOptions
    from streamreg.postfit.predictions.tables import PredictionOptions

    for name in () if args.interval else arguments.given(args, CovarianceOptions):
        raise StreamregError(
            f"--{name.replace('_', '-')} applies to --interval. Add that, or drop it."
        )
    result = _saved_result(args, needs_errors=bool(args.interval))
    options = arguments.given(args, PredictionOptions)
    rows = result.write_predictions(args.data, args.out, args.overwrite, **options)
    print(f"Wrote {rows:,} rows to {printable(args.out)}")


def _evaluate(args: Namespace) -> None:
    from streamreg.postfit.predictions.tables import RowOptions

    result = _saved_result(args, needs_errors=False)
    show_one(result.evaluate(args.data, **arguments.given(args, RowOptions)), args)


def _report(args: Namespace) -> None:
    from streamreg.api.fitting import first_pass
    from streamreg.api.options import FitOptions, ResultOptions
    from streamreg.api.result import result_of
    from streamreg.design.definition import ModelOptions
    from streamreg.estimation.covariance import CovarianceOptions
    from streamreg.model import Model

    if args.by:
        raise StreamregError("A report is of one fit. Choose a group with --filter, not --by.")
    if args.formula is None and args.target is None:
        for name in arguments.given(args, ModelOptions).keys() - CovarianceOptions.__annotations__:
            raise StreamregError(f"A saved model's {name} is fixed. Leave that option out.")
        model = Model.open(args.data[0])
        result = model.result(args.submodel, **arguments.given(args, ResultOptions))
        result.report(args.out, args.overwrite, () if args.submodel else model.history())
    else:
        options = arguments.given(args, FitOptions)
        held = first_pass(*arguments.formula_and_data(args), options, grouped=False)
        result_of(held, args.submodel, {}).report(args.out, args.overwrite)
    print(f"Wrote {printable(args.out)}")
