"""Commands."""

from streamreg.cli.arguments import Commands


def register(commands: Commands) -> None:
    pass
