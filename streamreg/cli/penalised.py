"""``streamreg ridge``, ``lasso`` and ``elastic-net``, on data or on a saved model."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from streamreg.cli import arguments
from streamreg.cli.data_or_model import add_command, saved_statistics
from streamreg.cli.output import show_one


def register(commands: arguments.Commands) -> None:
    for kind in ("ridge", "lasso", "elastic_net"):
        name = kind.replace("_", "-")
        parser = add_command(commands, name, f"fit with the {name} penalty", "--folds 10")
        _add_penalty(parser, kind)
        parser.set_defaults(run=_penalised, kind=kind)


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
    group.add_argument(
        "--rule", choices=("min", "1se"), help="the best alpha, or the largest within one SE of it"
    )
    group.add_argument("--standardize", action="store_true", help="penalise on a common scale")


def _alphas(text: str) -> int | list[float]:
    try:
        return int(text) if text.isdecimal() else list(map(float, text.split(",")))
    except ValueError:
        raise ArgumentTypeError("expected numbers such as 1,0.1,0.01, or a count") from None


def _penalised(args: Namespace) -> None:
    from streamreg.api.options import PenaltyOptions
    from streamreg.api.penalised import (
        PenalisedFitOptions,
        fit_penalised,
        penalised_result,
    )

    if statistics := saved_statistics(args):
        result = penalised_result(args.kind, statistics, arguments.given(args, PenaltyOptions))
    else:
        options = arguments.given(args, PenalisedFitOptions)
        result = fit_penalised(args.kind, *arguments.formula_and_data(args), options)
    show_one(result, args)
