"""JSON that every parser accepts."""

import json
from collections.abc import Mapping
from math import isfinite
from typing import Any


def to_json(value: Mapping[str, Any]) -> str:
    """One object with a line for each key, and null for NaN and infinity."""
    # Indenting deeper would leave json's compiled encoder, and take seconds on large results.
    lines = (f"  {json.dumps(key)}: {json.dumps(_finite(item))}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + "\n}"


def _finite(value: Any) -> Any:
    if isinstance(value, float):
        return value if isfinite(value) else None
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return value
