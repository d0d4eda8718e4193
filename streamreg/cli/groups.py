"""``streamreg groups``, on data or on a saved model."""

from __future__ import annotations

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from streamreg.cli import arguments
from streamreg.cli.data_or_model import add_command, saved_statistics
from streamreg.cli.output import show_one
from streamreg.errors import StreamregError

if TYPE_CHECKING:
    from streamreg.api.grouped import GroupedResult


def register(commands: arguments.Commands) -> None:
    parser = add_command(
        commands, "groups", "fit each group, or windows of groups", "--by zone,day --rolling 30"
    )
    group = parser.add_argument_group("windows along the last column of --by")
    window = group.add_mutually_exclusive_group()
    window.add_argument("--rolling", metavar="N", type=int, help="the last N groups")
    window.add_argument("--expanding", action="store_true", help="all groups so far")
    parser.add_argument("--out", metavar="FILE", help="write the tidy table to a new Parquet file")
    parser.set_defaults(run=_groups)


def _groups(args: Namespace) -> None:
    from streamreg.api.fitting import single_call
    from streamreg.api.grouped import checked_length, grouped_result
    from streamreg.api.options import FitOptions
    from streamreg.api.staging import staged
    from streamreg.design.compatibility import Feature

    if args.rolling is not None:
        checked_length(args.rolling)
    with ExitStack() as stack:
        out = args.out and stack.enter_context(staged(args.out, False, lambda _: False))
        if not (statistics := saved_statistics(args)):
            if not args.by:
                raise StreamregError("Name the columns of the groups with --by.")
            options = arguments.given(args, FitOptions)
            statistics = single_call(*arguments.formula_and_data(args), options, Feature.GROUPS)
        result = grouped_result(statistics)
        if args.rolling or args.expanding:
            result = result.rolling(args.rolling) if args.rolling else result.expanding()
        if out:
            _write(result, out)
    show_one(result, args)


def _write(result: GroupedResult, path: Path) -> None:
    table = result.to_frame()
    if clashes := set(table.index.names[:-1]) & {"term", *table.columns}:
        name = min(clashes)
        raise StreamregError(f"The table has a column {name!r} of its own. Rename that of --by.")
    table.reset_index().to_parquet(path, index=False)
