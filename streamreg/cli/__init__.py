"""The ``streamreg`` command. Nothing heavy is imported until a command runs."""

import argparse
import gc
import sys
from collections.abc import Sequence

from streamreg import __version__
from streamreg.cli import fit, penalised, predict, saved
from streamreg.errors import StreamregError, printable


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="streamreg", description="Exact least squares on data larger than memory."
    )
    parser.add_argument("--version", action="version", version=f"streamreg {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (fit, saved, predict, penalised):
        module.register(commands)
    args = parser.parse_args(arguments)
    try:
        args.run(args)
    except StreamregError as error:
        print("streamreg:", *map(printable, str(error).splitlines()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("streamreg: interrupted", file=sys.stderr)
        return 130
    return 0


def launch() -> None:
    """The entry point of a process that runs one command."""
    # Imports create a great many objects and no garbage, so most collections would be wasted.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)
