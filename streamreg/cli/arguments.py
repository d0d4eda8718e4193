"""Arguments that several commands share. Each has the name and meaning of a Python option."""

import json
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from typing import Any

from streamreg.errors import StreamregError

#: What ``add_subparsers`` returns, which argparse gives no public name.
Commands = Any


def add_model(parser: ArgumentParser) -> None:
    """A formula, its data, and the options that define a model."""
    parser.add_argument("formula", nargs="?", metavar="FORMULA", help="such as 'y ~ x + C(g)'")
    parser.add_argument("data", nargs="+", metavar="DATA", help="files, folders, globs or URLs")
    group = parser.add_argument_group("model")
    group.add_argument("--target", metavar="COLUMN", help="the response, instead of a formula")
    add_columns(group, "--features", "its terms (default: all other columns)")
    group.add_argument(
        "--no-intercept", dest="intercept", action="store_false", default=None, help="with --target"
    )
    group.add_argument("--weights", metavar="COLUMN", help="precision weights")
    group.add_argument("--frequency", metavar="COLUMN", help="counts of repeated rows")
    group.add_argument("--filter", metavar="CONDITION", help="the rows to use, such as 'x > 0'")
    add_columns(group, "--by", "fit each group of rows apart")
    group.add_argument(
        "--folds",
        metavar="K",
        type=lambda text: int(text) if text.isdecimal() else text,
        help="keep K folds, or those in a column, to cross-validate a penalty",
    )


def add_family(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("generalised linear models")
    group.add_argument("--family", metavar="NAME", help="binomial, poisson or gamma")
    group.add_argument("--link", metavar="NAME", help="for binomial: logit (default) or probit")
    group.add_argument("--offset", metavar="TERM", help="a term with coefficient 1, as 'log(days)'")


def add_covariance(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("standard errors")
    group.add_argument("--cov-type", metavar="TYPE", help="nonrobust, HC0 to HC3, CRV3, HAC or DK")
    add_columns(group, "--cluster", "up to three ways, each a column or A^B")
    group.add_argument("--time", metavar="COLUMN", help="what orders the rows, for HAC and DK")
    group.add_argument("--unit", metavar="COLUMN", help="the units of a panel, for HAC within each")
    group.add_argument("--maxlags", metavar="N", type=int, help="the lags of HAC or DK")


def add_recency(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "recent rows of a saved model", "along the last column of --by, in days for times"
    )
    group.add_argument(
        "--window", metavar="N", type=float, help="one fit of the latest N, or with inf, of all"
    )
    group.add_argument(
        "--half-life", metavar="N", type=float, help="one fit in which weights halve every N"
    )


def add_running(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("running")
    group.add_argument("--scheduler", help="threads (default), processes, sync, or a Dask address")
    group.add_argument("--progress", action=BooleanOptionalAction, help="show a bar on long runs")
    group.add_argument(
        "--storage-options", metavar="JSON", type=_json_object, help="fsspec's settings for URLs"
    )


def add_submodel(parser: ArgumentParser) -> None:
    parser.add_argument("--submodel", metavar="FORMULA", help="use the fit of some of the terms")


def add_out(parser: ArgumentParser, kind: str) -> None:
    parser.add_argument("--out", metavar=kind, required=True, help="where to write")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output there")


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_columns(group: Any, flag: str, purpose: str) -> None:
    group.add_argument(
        flag, metavar="A,B", action="extend", type=lambda text: text.split(","), help=purpose
    )


def _json_object(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except ValueError, TypeError:  # The text is not repeated, as it may hold a secret.
        raise ArgumentTypeError('expected a JSON object, such as {"anon": true}') from None


def given(args: Namespace, kind: type) -> Any:
    """The options of the TypedDict `kind` that the command line sets."""
    values = {name: getattr(args, name, None) for name in kind.__annotations__}
    return {name: value for name, value in values.items() if value is not None}


def formula_and_data(args: Namespace) -> tuple[str | None, list[str]]:
    """With --target there is no formula, and every positional argument is data."""
    if args.target is not None:
        return None, list(filter(None, [args.formula, *args.data]))
    if args.formula is None:
        raise StreamregError("Give a formula and then the data, as in: streamreg fit 'y ~ x' data/")
    return args.formula, args.data
