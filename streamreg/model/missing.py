"""What becomes of the rows of files that have vanished."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from streamreg.errors import StreamregError, TemporaryError, suggestion
from streamreg.model.patterns import file_matcher
from streamreg.model.survey import Survey
from streamreg.sources.storage import Options, absolute
from streamreg.store.records import Part

Answer = Literal["stop", "keep", "drop"]
#: One answer for all files, or one for each path, folder or glob.
MissingFiles = Answer | Mapping[Any, Answer]
#: The pattern that matches every file, wherever it lies.
EVERY_FILE = "*"


@dataclass(frozen=True)
class _Rule:
    root: str
    matches: Callable[[Part], bool]
    answer: Answer


@dataclass(frozen=True)
class Answers:
    """The user's answer for each missing file: that of the first rule to match, or else to stop."""

    rules: Sequence[_Rule]

    @classmethod
    def of(cls, given: MissingFiles) -> Answers:
        rules = []
        by_pattern = given if isinstance(given, Mapping) else {EVERY_FILE: given}
        for pattern, answer in by_pattern.items():
            if answer not in get_args(Answer):
                hint = suggestion(str(answer), get_args(Answer))
                raise StreamregError(f"missing_files cannot be {answer!r}. {hint}")
            if not isinstance(pattern, str | os.PathLike):
                raise StreamregError(f"missing_files goes by paths or globs, not {pattern!r}.")
            if pattern == EVERY_FILE:
                rules.append(_Rule(EVERY_FILE, lambda _: True, answer))
            else:
                root = absolute(os.fspath(pattern))
                rules.append(_Rule(root, file_matcher(root), answer))
        return cls(rules)

    def __call__(self, part: Part) -> Answer:
        return next((rule.answer for rule in self.rules if rule.matches(part)), "stop")

    def settle(
        self, vanished: Sequence[Part], found: Survey, options: Options
    ) -> tuple[list[Part], list[Part]]:
        """Of some vanished files, those to keep as archived from now on, and those to drop."""
        dead = [p for p in vanished if p.status != "removed" and found.table_of(p)]
        missing = [p for p in vanished if p.status == "held" and not found.table_of(p)]
        answered: dict[Answer, list[Part]] = {answer: [] for answer in get_args(Answer)}
        for part in sorted(missing, key=lambda part: part.name):
            answered[self(part)].append(part)
        # Only a rule that names a source itself keeps the files of one that shows nothing.
        named = {rule.root for rule in self.rules}
        doubtful = [p for p in answered["keep"] if p.source not in named]
        doubtful += answered["drop"] + answered["stop"]
        if source := next(found.silent_sources(doubtful, options), None):
            raise TemporaryError(
                f"{source} is gone or holds no data, as when a disk is not mounted, so the model "
                "is unchanged. If its files have vanished for good, keep their rows with "
                f"--missing-files '{source}=keep', or take them out with remove."
            )
        if answered["stop"]:
            raise StreamregError(
                f"{some_of(answered['stop'])} {'have' if answered['stop'][1:] else 'has'} "
                "vanished. If the rows were archived, keep them with --missing-files keep. If they "
                "were deleted or compacted into other files, use --missing-files drop. GLOB=keep "
                "and GLOB=drop answer for some files. (In Python, missing_files='keep', 'drop' or "
                "{glob: answer}.) The model is unchanged."
            )
        return answered["keep"], dead + answered["drop"]


def some_of(parts: Sequence[Part]) -> str:
    """The first of some files, and a count of the rest."""
    return parts[0].name + (f" and {len(parts) - 1:,} more" if parts[1:] else "")
