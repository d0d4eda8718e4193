"""The ``streamreg`` command. Nothing heavy is imported until a command runs."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import cast

from streamreg.cli import fit, penalised, predict, saved
from streamreg.errors import StreamregError, printable
from streamreg.version import __version__

#: The statuses that a shell reports for SIGINT and SIGPIPE.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="streamreg", description="Exact least squares on data larger than memory."
    )
    parser.add_argument("--version", action="version", version=f"streamreg {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (fit, saved, predict, penalised):
        module.register(commands)
    words = list(sys.argv[1:] if arguments is None else arguments)
    # Only a command's own parser lets options stand between the formula and the data.
    command = commands.choices.get(words[0]) if words else None
    args = command.parse_intermixed_args(words[1:]) if command else parser.parse_args(words)
    try:
        args.run(args)
    except StreamregError as error:
        print("streamreg:", *map(printable, str(error).splitlines()), file=sys.stderr)
        return 1
    except MemoryError:
        remedy = "Allow it more, or fit fewer terms, levels or groups."
        print("streamreg: The process ran out of memory.", remedy, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("streamreg: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0


def launch() -> None:
    """The entry point of a process that runs one command."""
    # Imports create a great many objects and no garbage, so most collections would be wasted.
    gc.set_threshold(200_000)
    # A terminal that lacks a character, such as the ² of R², gets it spelled out.
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        status = main()
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough, as `head` has.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        status = _PIPE_CLOSED
    if status == _INTERRUPTED:  # Python's own exit would wait for threads that are still at work.
        os._exit(status)
    gc.freeze()
    sys.exit(status)
