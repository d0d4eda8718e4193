"""``streamreg compile``"""

from argparse import Namespace

from streamreg.cli import arguments
from streamreg.errors import printable


def register(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "compile",
        help="compile every kernel now, as for a container image",
        description="Compile every kernel for this processor, so that no later run waits for one. "
        "The code goes to NUMBA_CACHE_DIR if that is set, and otherwise into the installation or, "
        "failing that, the user's cache.",
    )
    parser.set_defaults(run=_compile)


def _compile(args: Namespace) -> None:
    from streamreg.kernels.precompile import compile_all

    print("Every kernel is compiled, in", printable(" and ".join(map(str, compile_all()))))
