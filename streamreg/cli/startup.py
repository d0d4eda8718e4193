"""Shorten the start of a process that runs one command."""

import sys
from importlib.util import LazyLoader, find_spec, module_from_spec


def defer_unused_imports() -> None:
    """SciPy touches every name in NumPy. That would import these, which take 0.05 seconds."""
    if "numpy" in sys.modules:  # The process is someone else's.
        return
    for name in ("f2py", "testing"):
        if (spec := find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            module = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(sys.modules["numpy"], name, module)
