"""What a saved model holds, how it came to, and what an update did, as text and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from streamreg.errors import printable
from streamreg.presentation.summary import Summary, number
from streamreg.store.records import Head, Part, Step

#: How many paths of each kind, and how many coefficients, the report of an update names.
_MOST_PATHS = _MOST_SHIFTS = 10


@dataclass(frozen=True)
class Holdings:
    head: Head
    parts: Sequence[Part]
    #: Whether to list the parts, or only count them.
    listed: bool

    def to_dict(self) -> dict[str, Any]:
        facts = {"sources": self.head.sources, "unfinished": self.head.unfinished, **self._counts}
        files = [{"name": p.name, "nobs": p.nobs, "status": _status(p)} for p in self.parts]
        return facts | ({"files": files} if self.listed else {})

    def summary(self) -> Summary:
        counts = ", ".join(f"{n:,} {status}" for status, n in self._counts.items() if n)
        rows = [(part.name, f"{part.nobs:,}", _status(part)) for part in self.parts]
        return Summary(
            f"Files of the saved model: {counts or 'none'}",
            table=[("File", "Rows", "Status"), *rows] if self.listed else (),
        )

    @property
    def _counts(self) -> dict[str, int]:
        statuses = list(map(_status, self.parts))
        return {
            status: statuses.count(status) for status in ("held", "archived", "named", "removed")
        }


def _status(part: Part) -> str:
    return part.status if part.file else "named"


@dataclass(frozen=True)
class History:
    steps: Sequence[Step]

    def to_dict(self) -> dict[str, Any]:
        return {"steps": [asdict(step) | {"when": step.when.isoformat()} for step in self.steps]}

    def summary(self) -> Summary:
        names = list(dict.fromkeys(name for step in self.steps for name in step.params))
        rows = [
            (
                f"{step.when:%Y-%m-%d %H:%M:%S}  {step.action}",
                f"{step.nobs:,}",
                *(_estimate(step, name) for name in names),
            )
            for step in self.steps
        ]
        title = "History, with standard errors in parentheses"
        return Summary(title, table=[("When (UTC)", "Rows", *names), *rows])


def _estimate(step: Step, name: str) -> str:
    if (value := step.params.get(name)) is None:
        return ""
    return number(value) + (f" ({step.bse[name]:.3g})" if name in step.bse else "")


def describe_changes(changes: Mapping[str, Any]) -> str:
    """The first few paths under each verb, the counts, and then the effect on the fit."""
    lines, counts = [], {}
    for verb in ("added", "replaced", "renamed", "kept", "dropped", "removed"):
        paths = changes[verb]
        if isinstance(paths, Mapping):
            paths = [f"{old} -> {new}" for old, new in paths.items()]
        rest = [f"and {len(paths) - _MOST_PATHS:,} more"] if len(paths) > _MOST_PATHS else []
        lines += [f"{verb:<9}{path}" for path in (*paths[:_MOST_PATHS], *rest)]
        counts[verb] = len(paths)
    counts |= {"unchanged": changes["unchanged"], "left out": changes["left_out"]}
    counted = ", ".join(f"{count:,} {verb}" for verb, count in counts.items() if count)
    hint = " Removed files come back with update --restore." if changes["left_out"] else ""
    lines += [f"{counted or 'Nothing changed'}.{hint}", *_describe_effect(changes)]
    return "\n".join(map(printable, lines))


def _describe_effect(changes: Mapping[str, Any]) -> Iterator[str]:
    added, left_out = changes["rows_added"], changes["rows_left_out"]
    if added or left_out:
        yield f"Rows: {added:,} added, {left_out:,} left out for a missing value."
    for response, errors in changes["predictions"].items():
        yield (
            f"The previous fit predicts {response} there with an RMSE of {errors['rmse']:.4g}, "
            f"against {errors['previous_rmse']:.4g} on its own rows."
        )
    if shifts := sorted(changes["shifts"].items(), key=lambda shift: -abs(shift[1])):
        largest = ", ".join(f"{name} {shift:+,.2f}" for name, shift in shifts[:_MOST_SHIFTS])
        rest = f", and {len(shifts) - _MOST_SHIFTS:,} smaller" if shifts[_MOST_SHIFTS:] else ""
        yield f"Shifts in standard errors: {largest}{rest}."
