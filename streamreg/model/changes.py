"""What an operation did to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

#: The fields of `Changes` that list paths.
VERBS = ("added", "replaced", "renamed", "kept", "dropped", "removed")


@dataclass(frozen=True)
class Prediction:
    """How well the fit before an update predicted the new rows, as root mean squared errors."""

    rmse: float
    #: That of the fit's own residuals.
    previous_rmse: float


@dataclass(frozen=True, repr=False)
class Changes:
    """The paths, or the names of rows from memory, by what happened to them, and its effect."""

    added: Sequence[str] = ()
    replaced: Sequence[str] = ()
    #: From each old path to the new.
    renamed: Mapping[str, str] = field(default_factory=dict)
    #: Files that had vanished, whose rows were kept or dropped.
    kept: Sequence[str] = ()
    dropped: Sequence[str] = ()
    removed: Sequence[str] = ()
    #: How many files were as the model had them, and how many stay out as removed earlier.
    unchanged: int = 0
    left_out: int = 0
    #: The rows of the added and replaced parts: those in the fit, and those that lack a value.
    rows_added: int = 0
    rows_left_out: int = 0
    #: By response.
    predictions: Mapping[str, Prediction] = field(default_factory=dict)
    #: How far each coefficient moved, in its standard errors.
    shifts: Mapping[str, float] = field(default_factory=dict)
    #: What someone should look at.
    notices: Sequence[str] = ()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def action(self) -> str:
        """What happened, in a few words."""
        counts = {verb: len(getattr(self, verb)) for verb in VERBS}
        return ", ".join(f"{verb} {n:,}" for verb, n in counts.items() if n) or "no change"

    def __repr__(self) -> str:
        return f"<Changes: {self.action}>"
