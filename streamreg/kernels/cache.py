"""Compiled code on disk."""

import re
from functools import cache
from hashlib import sha256
from pathlib import Path

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(rb"^from streamreg\.kernels\.(\w+) import", re.MULTILINE)


@cache
def source_digest(module: str) -> str:
    """Stands for a module of kernels, and for all the others whose code it can inline."""
    source = (_PACKAGE / f"{module.rpartition('.')[2]}.py").read_bytes()
    imported = [source_digest(name.decode()) for name in _IMPORT.findall(source)]
    return sha256(source + "".join(imported).encode()).hexdigest()
