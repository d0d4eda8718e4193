"""Objects that show as their summary, in a terminal and in a notebook."""

from abc import ABC, abstractmethod

from streamreg.presentation.summary import Summary


class Shown(ABC):
    @abstractmethod
    def summary(self) -> Summary: ...

    @property
    def notes(self) -> list[str]:
        """All that the summary says below its table."""
        return [str(note) for note in self.summary().notes]

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
