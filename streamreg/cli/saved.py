"""``streamreg update``, ``show``, ``remove`` and ``merge``"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from streamreg.cli import arguments
from streamreg.cli.output import Showable, add_output, show
from streamreg.errors import StreamregError
from streamreg.presentation.strict_json import to_json

if TYPE_CHECKING:
    from streamreg.api.statistics import Statistics
    from streamreg.model import Changes
    from streamreg.store.ledger import Ledger


def register(commands: arguments.Commands) -> None:
    def command(name: str, run: Callable[[Namespace], None], purpose: str) -> ArgumentParser:
        description = f"{purpose[0].upper()}{purpose[1:]}."
        parser = commands.add_parser(name, help=purpose, description=description)
        parser.set_defaults(run=run)
        return parser

    parser = command("update", _update, "add new and changed files to a saved model")
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", nargs="*", metavar="DATA", help="sources beside those it has")
    parser.add_argument(
        "--missing-files",
        action="append",
        metavar="[GLOB=]ANSWER",
        help="for files that have vanished: stop and ask (default), or keep or drop their rows; "
        "may be repeated with globs",
    )
    parser.add_argument(
        "--restore", action="store_true", help="count the files in DATA, even if they were removed"
    )
    parser.add_argument("--dry-run", action="store_true", help="show the outcome, change nothing")
    arguments.add_json(parser)
    arguments.add_running(parser)

    parser = command("show", _show, "print the results of a saved model")
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--files", action="store_true", help="list the files that it holds")
    parser.add_argument("--history", action="store_true", help="the coefficients after each change")
    arguments.add_recency(parser)
    arguments.add_covariance(parser)
    add_output(parser)
    arguments.add_running(parser)

    parser = command("remove", _remove, "take files out of a saved model")
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files, folders, globs or names")
    arguments.add_json(parser)

    parser = command("merge", _merge, "join saved models that were fitted apart")
    parser.add_argument("out", metavar="OUT")
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--overwrite", action="store_true", help="replace a model at OUT")
    arguments.add_json(parser)


def fit_and_save(formula: str | None, data: list[str], args: Namespace) -> Statistics:
    from streamreg.api.options import GLMOptions
    from streamreg.model.first_fit import fit_model

    options = arguments.given(args, GLMOptions)
    return fit_model(args.save, formula, data, args.overwrite, options)._statistics(options)


def _update(args: Namespace) -> None:
    from streamreg.model import Model
    from streamreg.passes import RunOptions

    options = arguments.given(args, RunOptions)
    model = Model.open(args.model)
    changes = model.update(
        args.data,
        missing_files=_answers(args.missing_files or []),
        restore=args.restore,
        dry_run=args.dry_run,
        **options,
    )
    _report(changes, args)
    if args.dry_run and not args.json:
        print("This was a dry run, and the model is unchanged.")


def _answers(given: list[str]) -> dict[str, Any]:
    """From ``GLOB=ANSWER``, in order. An answer without a glob is for all other files."""
    answers: dict[str, str] = {}
    for text in sorted(given, key=lambda text: "=" not in text):
        glob, _, answer = text.rpartition("=")
        if answers.setdefault(glob or "*", answer) != answer:
            raise StreamregError(f"--missing-files has two answers for {glob or '*'}. Give one.")
    return answers


def _show(args: Namespace) -> None:
    from streamreg.model import Model
    from streamreg.passes import RunOptions
    from streamreg.store.ledger import Ledger

    model = Model.open(args.model)
    try:
        statistics = model._statistics(arguments.given(args, RunOptions))
        show(statistics, args, _records(statistics.ledger, args))
    except StreamregError:
        if args.files or args.history:  # They help most when there is no result.
            records = _records(Ledger.load(model.path), args)
            whole = {name: record.to_dict() for name, record in records.items()}
            texts = [to_json(whole)] if args.json else [part.summary() for part in records.values()]
            print(*texts, sep="\n\n")
        raise


def _records(ledger: Ledger, args: Namespace) -> dict[str, Showable]:
    from streamreg.model import Model
    from streamreg.presentation.saved import History, Holdings

    parts = sorted(ledger.parts, key=lambda part: part.key)
    records: dict[str, Showable] = {"model": Holdings(ledger.head, parts, args.files)}
    if args.history:
        records["history"] = History(Model(ledger.path).history()[: ledger.head.history])
    return records


def _remove(args: Namespace) -> None:
    from streamreg.model import Model

    _report(Model.open(args.model).remove(args.paths), args)


def _merge(args: Namespace) -> None:
    from streamreg.model import Changes, Model

    merged = Model.merge(args.out, args.models, overwrite=args.overwrite)
    _report(Changes(added=[part.name for part in merged.files()]), args)


def _report(changes: Changes, args: Namespace) -> None:
    from streamreg.presentation.saved import describe_changes

    print((to_json if args.json else describe_changes)(changes.to_dict()))
