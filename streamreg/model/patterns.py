"""The files of a model that a path, folder or glob stands for, whether or not they still exist."""

from collections.abc import Callable

from streamreg.sources.names import is_glob, matches
from streamreg.sources.storage import canonical, is_url
from streamreg.store.records import Part


def file_matcher(root: str) -> Callable[[Part], bool]:
    """A test of whether a file lies at or under an absolute path or glob, or was listed by it."""
    spellings = {root} if is_url(root) else {root, canonical(root)}
    folders = tuple(f"{spelling.rstrip('/')}/" for spelling in spellings)
    patterns = [spelling.split("/") for spelling in spellings if is_glob(spelling)]
    return lambda part: (
        part.source == root
        or f"{part.name}/".startswith(folders)
        or any(matches(part.name.split("/"), pattern) for pattern in patterns)
    )
