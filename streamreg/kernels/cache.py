"""Compiled code on disk: one file for each kernel, named after all that its code depends on.

There is no index to share. So any number of processes, on any mix of processors, can write one
folder at once, and each finds only code that suits it.
"""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(rb"^ *from streamreg\.kernels(?:\.| import )(\w+)", re.MULTILINE)
_CHECKSUM_BYTES = sha256().digest_size


def folders() -> list[Path]:
    """Where code is looked for. New code goes to the first of them that can be written."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "streamreg")]
    home = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    user = Path(home or os.path.expanduser("~/.cache"), "streamreg")
    # Without a home, the path would lie under the working directory, which may be anyone's.
    return [_PACKAGE / "__pycache__", *[user] * user.is_absolute()]


@cache
def source_digest(module: str) -> str:
    """Stands for a module of kernels, and for all the others whose code it can inline."""
    source = (_PACKAGE / f"{module.rpartition('.')[2]}.py").read_bytes()
    imported = [source_digest(name.decode()) for name in _IMPORT.findall(source)]
    return sha256(source + "".join(imported).encode()).hexdigest()


def file_name(module: str, function: str, *circumstances: object) -> str:
    key = sha256(repr((source_digest(module), *circumstances)).encode()).hexdigest()
    return f"{module.rpartition('.')[2]}.{function}.{key[:32]}.kernel"


def locate(name: str) -> Path | None:
    return next((folder / name for folder in folders() if _code_in(folder / name)), None)


def read(name: str) -> bytes | None:
    return next(filter(None, (_code_in(folder / name) for folder in folders())), None)


def _code_in(path: Path) -> bytes | None:
    """None if the file is absent, or damaged as a crash or a full disk can leave it."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return code if checksum == sha256(code).digest() else None


def write(name: str, code: bytes) -> None:
    """Keep code if there is anywhere to. A reader sees the whole file or none."""
    for folder in folders():
        draft = folder / f"{uuid4().hex}.tmp"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(sha256(code).digest() + code)
            draft.replace(folder / name)
            return
        except OSError:
            with suppress(OSError):
                draft.unlink()
