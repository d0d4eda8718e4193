"""``streamreg ridge``, ``lasso``, ``elastic-net`` and ``groups``, on data or on a saved model."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from streamreg.cli import arguments
from streamreg.cli.output import show_one
from streamreg.errors import StreamregError

if TYPE_CHECKING:
    from streamreg.api.grouped import GroupedResult
    from streamreg.api.statistics import Statistics

_USAGE = "%(prog)s FORMULA DATA... [options]\n       %(prog)s MODEL [options]"


def register(commands: arguments.Commands) -> None:
    for kind in ("ridge", "lasso", "elastic_net"):
        name = kind.replace("_", "-")
        parser = _command(commands, name, f"fit with the {name} penalty", "--folds 10")
        _add_penalty(parser, kind)
        parser.set_defaults(run=_penalised, kind=kind)
    parser = _command(
        commands, "groups", "fit each group, or windows of groups", "--by zone,day --rolling 30"
    )
    group = parser.add_argument_group("windows along the last column of --by")
    window = group.add_mutually_exclusive_group()
    window.add_argument("--rolling", metavar="N", type=int, help="the last N groups")
    window.add_argument("--expanding", action="store_true", help="all groups so far")
    parser.add_argument("--out", metavar="FILE", help="write the tidy table to a new Parquet file")
    parser.set_defaults(run=_groups)


def _command(commands: arguments.Commands, name: str, purpose: str, example: str) -> ArgumentParser:
    parser = commands.add_parser(
        name,
        help=purpose,
        usage=_USAGE,
        description=f"{purpose.capitalize()}, from data or from a saved model.",
        epilog=f"example: streamreg {name} 'tip ~ fare + dist' trips/ {example}",
    )
    arguments.add_model(parser)
    arguments.add_json(parser)
    arguments.add_running(parser)
    return parser


def _add_penalty(parser: ArgumentParser, kind: str) -> None:
    group = parser.add_argument_group("penalty")
    group.add_argument("--alpha", type=float, help="its strength (default: cross-validated)")
    group.add_argument(
        "--alphas",
        metavar="A,B|N",
        type=_alphas,
        help="strengths to try, or how many (default 100)",
    )
    if kind == "elastic_net":
        group.add_argument("--l1-ratio", type=float, help="the lasso's share (default 0.5)")
    group.add_argument("--standardize", action="store_true", help="penalise on a common scale")


def _alphas(text: str) -> int | list[float]:
    try:
        return int(text) if text.isdecimal() else list(map(float, text.split(",")))
    except ValueError:
        raise ArgumentTypeError("expected numbers such as 1,0.1,0.01, or a count") from None


def _penalised(args: Namespace) -> None:
    from streamreg.api.penalised import (
        PenalisedFitOptions,
        PenaltyOptions,
        fit_penalised,
        penalised_result,
    )

    if held := _saved(args):
        result = penalised_result(args.kind, held, arguments.given(args, PenaltyOptions))
    else:
        options = arguments.given(args, PenalisedFitOptions)
        result = fit_penalised(args.kind, *arguments.formula_and_data(args), options)
    show_one(result, args)


def _groups(args: Namespace) -> None:
    from streamreg.api.fitting import first_pass
    from streamreg.api.grouped import checked_length, grouped_result
    from streamreg.api.options import FitOptions
    from streamreg.api.staging import staged

    if args.rolling is not None:
        checked_length(args.rolling)
    with ExitStack() as stack:
        out = args.out and stack.enter_context(staged(args.out, False, lambda _: False))
        if not (held := _saved(args)):
            if not args.by:
                raise StreamregError("Name the columns of the groups with --by.")
            options = arguments.given(args, FitOptions)
            held = first_pass(*arguments.formula_and_data(args), options, grouped=True)
        result = grouped_result(held)
        if args.rolling or args.expanding:
            result = result.rolling(args.rolling) if args.rolling else result.expanding()
        if out:
            _write(result, out)
    show_one(result, args)


def _write(result: "GroupedResult", path: Path) -> None:
    table = result.to_frame()
    for name in set(table.index.names[:-1]) & {"term", *table.columns}:
        raise StreamregError(f"The table has a column {name!r} of its own. Rename that of --by.")
    table.reset_index().to_parquet(path, index=False)


def _saved(args: Namespace) -> "Statistics | None":
    """The statistics of the saved model, if that is what the command names."""
    from streamreg.design.definition import ModelOptions
    from streamreg.passes import RunOptions

    if args.formula is not None or args.target is not None:
        return None
    (path,) = args.data
    if "~" in path and not Path(path).expanduser().exists():
        raise StreamregError(f"Give the data after the formula {path!r}.")
    for name in arguments.given(args, ModelOptions) | arguments.given(args, RunOptions):
        flag = "no-intercept" if name == "intercept" else name.replace("_", "-")
        raise StreamregError(f"--{flag} applies to reading data, not to the saved model {path}.")
    from streamreg.model import Model

    return Model.open(path)._statistics({})
