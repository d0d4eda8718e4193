"""What a saved model holds, how it came to, and what an update did, as text and as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from streamreg.errors import printable
from streamreg.presentation.summary import Summary, number
from streamreg.store.records import Head, Part, Step

#: How many paths of each kind the report of an update names.
_MOST_PATHS = 10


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
                *("" if (x := step.params.get(name)) is None else number(x) for name in names),
            )
            for step in self.steps
        ]
        return Summary("History", table=[("When (UTC)", "Rows", *names), *rows])


def describe_changes(changes: Mapping[str, Any]) -> str:
    """A line for each of the first few paths under each verb, then the counts."""
    lines, counts = [], []
    for verb, entry in changes.items():
        if not isinstance(entry, int):
            paths = (
                [f"{a} -> {b}" for a, b in entry.items()] if isinstance(entry, Mapping) else entry
            )
            rest = [f"and {len(entry) - _MOST_PATHS:,} more"] if len(entry) > _MOST_PATHS else []
            lines += [f"{verb:<9}{printable(path)}" for path in (*paths[:_MOST_PATHS], *rest)]
        if count := entry if isinstance(entry, int) else len(entry):
            counts.append(f"{count:,} {verb.replace('_', ' ')}")
    hint = " Removed files come back with update --restore." if changes["left_out"] else ""
    return "\n".join([*lines, f"{', '.join(counts) or 'Nothing changed'}.{hint}"])
