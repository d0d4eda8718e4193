"""What the commands share that solve either a formula and its data, or a saved model."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from streamreg.cli import arguments
from streamreg.errors import StreamregError

if TYPE_CHECKING:
    from streamreg.api.statistics import Statistics

_USAGE = "%(prog)s FORMULA DATA... [options]\n       %(prog)s MODEL [options]"


def add_command(
    commands: arguments.Commands, name: str, purpose: str, example: str
) -> ArgumentParser:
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


def saved_statistics(args: Namespace) -> Statistics | None:
    """The statistics of the saved model, if that is what the command names."""
    from streamreg.design.definition import ModelOptions
    from streamreg.passes import RunOptions

    if args.formula is not None or args.target is not None:
        return None
    (path,) = args.data
    if "~" in path and not Path(path).expanduser().exists():
        raise StreamregError(f"Give the data after the formula {path!r}.")
    if given := arguments.given(args, ModelOptions) | arguments.given(args, RunOptions):
        name = next(iter(given))
        flag = "no-intercept" if name == "intercept" else name.replace("_", "-")
        raise StreamregError(f"--{flag} applies to reading data, not to the saved model {path}.")
    from streamreg.model import Model

    return Model.open(path)._statistics({})
