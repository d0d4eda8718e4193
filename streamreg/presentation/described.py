"""A frame of descriptive statistics, for the command line."""

from dataclasses import dataclass
from typing import Any

from streamreg.presentation.summary import Summary, number


@dataclass(frozen=True)
class Described:
    #: As from pandas' `describe`.
    frame: Any

    def to_dict(self) -> dict[str, Any]:
        return self.frame.to_dict()

    def summary(self) -> Summary:
        rows = [
            (name, f"{values.iloc[0]:,.0f}", *map(number, values.iloc[1:]))
            for name, values in self.frame.items()
        ]
        return Summary("Variables, in the rows of the fit", table=[("", *self.frame.index), *rows])
