"""JSON that every parser accepts."""

import json
from collections.abc import Mapping
from math import isfinite
from typing import Any


def to_json(value: Mapping[str, Any]) -> str:
    """One object, with null for NaN and infinity."""
    return json.dumps(_finite(value), indent=2, allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value
