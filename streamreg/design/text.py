"""Text labels that are spelt differently, and may mean the same."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any
from unicodedata import is_normalized, normalize

from streamreg.errors import listed

#: An accented letter may be stored as one character or as two. Labels take the first form.
composed = partial(normalize, "NFC")


def are_composed(labels: Sequence[Any] | None) -> bool:
    """Whether a vocabulary has no text in another form. All labels are tested in one call."""
    return not (labels and isinstance(labels[0], str)) or is_normalized("NFC", "\n".join(labels))


def lookalikes(labels: Iterable[str]) -> list[str]:
    """Labels that differ from another only in case, width, outer spaces or a last full stop."""
    plain = {label: normalize("NFKC", label).casefold().strip().rstrip(".") for label in labels}
    counts = Counter(plain.values())
    return sorted((label for label in plain if counts[plain[label]] > 1), key=plain.__getitem__)


def lookalike_message(name: str, code: str, alike: list[str]) -> str:
    """What to do about the `alike` levels of a variable, which a formula spells as `code`."""
    ways: dict[str, Callable[[str], str]] = {
        f"lower({code})": str.lower,
        f"strip({code})": str.strip,
        f"strip(lower({code}))": lambda label: label.lower().strip(),
    }
    merging = [way for way, change in ways.items() if not lookalikes(map(change, alike))]
    remedy = f"write {merging[0]}" if merging else "correct the data"
    return (
        f"{name!r} has levels that are spelt almost alike: {listed(alike)}. To merge them, "
        f"{remedy}. To keep them apart, write C({code})."
    )
