"""The ``streamreg`` command. Nothing heavy is imported until a command runs."""

import argparse
import errno
import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper
from typing import cast

from streamreg.cli import compile, fit, groups, penalised, predict, report, saved, table
from streamreg.cli.startup import defer_unused_imports
from streamreg.errors import StreamregError, TemporaryError, printable
from streamreg.version import __version__

#: The statuses that a shell reports for SIGINT, SIGPIPE and SIGTERM.
_INTERRUPTED, _PIPE_CLOSED, _TERMINATED = 130, 141, 143


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which stops tasks and clears away unfinished output as Ctrl-C does."""


def _terminate(*_: object) -> None:
    raise _Terminated


#: EX_TEMPFAIL of sysexits.h: running again may succeed.
_TEMPORARY = 75


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="streamreg", description="Exact regression on data larger than memory."
    )
    parser.add_argument("--version", action="version", version=f"streamreg {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (fit, saved, predict, report, table, penalised, groups, compile):
        module.register(commands)
    words = list(sys.argv[1:] if arguments is None else arguments)
    # Only a command's own parser lets options stand between the formula and the data.
    command = commands.choices.get(words[0]) if words else None
    args = command.parse_intermixed_args(words[1:]) if command else parser.parse_args(words)
    defer_unused_imports()
    try:
        args.run(args)
    except StreamregError as error:
        print("streamreg:", *map(printable, str(error).splitlines()), file=sys.stderr)
        return _TEMPORARY if isinstance(error, TemporaryError) else 1
    except MemoryError:
        remedy = "Allow it more, or fit fewer terms, levels or groups."
        print("streamreg: The process ran out of memory.", remedy, file=sys.stderr)
        return 1
    except _Terminated:
        print("streamreg: terminated", file=sys.stderr)
        return _TERMINATED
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
    warnings.formatwarning = lambda message, *_, **__: f"streamreg: {message}\n"
    signal.signal(signal.SIGTERM, _terminate)
    try:
        status = main()
        sys.stdout.flush()
    except OSError as error:
        # The reader has seen enough, as `head` has. Windows calls that an invalid argument.
        if error.errno != errno.EPIPE and (sys.platform, error.errno) != ("win32", errno.EINVAL):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        status = _PIPE_CLOSED
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if status in (_INTERRUPTED, _TERMINATED):  # Python's exit would wait for threads still at work.
        os._exit(status)
    gc.freeze()
    sys.exit(status)
