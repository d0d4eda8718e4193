"""Linear restrictions written as text, such as ``a = b, 2 * C(g)[T.a b] = 1``.

Coefficients' names can hold any character, so they are matched against the known names before
the arithmetic around them is read. Nothing is evaluated as code.
"""

import re
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from streamreg.errors import StreamregError, listed, suggestion
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.inference import FTest, TTests, t_tests, wald_test

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SYMBOL = re.compile(r"==|[-+*/(),=]")
_WORD = re.compile(r"(\[[^\]]*\]?|\([^)]*\)?|[^-+*/),=\s])+")
_EXAMPLE = "Write restrictions as in 'a = b, 2 * c + d = 1'."

#: An operator, or a linear form: the weight of each coefficient and then a constant.
Token = str | np.ndarray


@dataclass(frozen=True, eq=False)
class Restrictions:
    """``weights @ params = targets``"""

    names: Sequence[str]
    weights: np.ndarray
    targets: np.ndarray

    @property
    def labels(self) -> list[str]:
        """Each restriction as it was understood."""
        rows = zip(self.weights, self.targets, strict=True)
        return [f"{self._sum(weights)} = {target:.12g}" for weights, target in rows]

    def _sum(self, weights: np.ndarray) -> str:
        parts = []
        for at in np.flatnonzero(weights).tolist():
            name, size = self.names[at], abs(weights[at])
            name = f"`{name}`" if is_arithmetic(name, self.names) else name
            parts += ["+-"[int(weights[at] < 0)], name if size == 1 else f"{size:.12g} * {name}"]
        return " ".join(parts).removeprefix("+ ")

    def t_tests(self, estimate: Estimate, covariance: Covariance) -> TTests:
        """How far each restriction is from holding."""
        gaps = self.values(estimate) - self.targets
        return t_tests(covariance, estimate.root @ self.weights.T, gaps)

    def f_test(self, estimate: Estimate, covariance: Covariance) -> FTest:
        self._require_independent()
        gaps = self.values(estimate) - self.targets
        return wald_test(covariance, estimate.root @ self.weights.T, gaps)

    def values(self, estimate: Estimate) -> np.ndarray:
        return self.weights @ np.nan_to_num(estimate.params)

    def _require_independent(self) -> None:
        used = self.weights[:, self.weights.any(axis=0)]
        used = used / np.abs(used).max(axis=0)
        fresh = np.zeros(len(used))
        fresh[: min(used.shape)] = np.abs(np.diagonal(np.linalg.qr(used.T, "r")))
        if (repeated := fresh <= 1e-12 * np.linalg.norm(used, axis=1)).any():
            raise StreamregError(
                f"The restriction {self.labels[repeated.argmax()]!r} follows from those before "
                "it, or contradicts them. Leave it out."
            )


def parse_restrictions(text: str | Sequence[str], estimate: Estimate) -> Restrictions:
    """Read restrictions, which commas separate. One without ``=`` is compared with zero."""
    texts: Sequence[Any] = text if isinstance(text, list | tuple) else [text]
    if not texts or not all(isinstance(part, str) for part in texts):
        raise StreamregError(f"A hypothesis is text, or a list of texts. {_EXAMPLE}")
    names = estimate.names
    forms = np.array([form for part in texts for form in _Parser(part, names).restrictions()])
    needed = forms[:, :-1].any(axis=0) & np.isnan(estimate.params)
    if needed.any():
        raise StreamregError(
            f"Cannot test {listed(names[at] for at in np.flatnonzero(needed))}: not estimable, "
            "being constant, collinear or separated. Leave it out of the hypothesis."
        )
    return Restrictions(names, forms[:, :-1], 0.0 - forms[:, -1])


def matching(regex: str, estimate: Estimate) -> Restrictions:
    """That each estimable coefficient is zero whose name has a match of a regular expression."""
    try:
        pattern, names = re.compile(regex), estimate.names
    except (re.error, TypeError) as error:
        raise StreamregError(
            f"{regex!r} is not a regular expression: {error}. Write \\( and \\[ for the brackets "
            "of a name."
        ) from None
    chosen = np.flatnonzero([bool(pattern.search(name)) for name in names] & estimate.estimable)
    if not len(chosen):
        raise StreamregError(
            f"No estimable coefficient matches {regex!r}. The coefficients are {listed(names)}."
        )
    return Restrictions(names, 1.0 * (chosen[:, None] == range(len(names))), np.zeros(len(chosen)))


class _Parser:
    def __init__(self, text: str, names: Sequence[str]) -> None:
        self._text, self._names = text, names
        self._tokens = deque(self._split())

    def restrictions(self) -> list[np.ndarray]:
        """Linear forms that the hypothesis holds at zero."""
        try:
            with np.errstate(all="ignore"):
                forms = self._equations()
                while self._take(","):
                    forms += self._equations()
        except RecursionError:
            raise self._refusal("it is nested too deeply.") from None
        if self._tokens:
            raise self._refusal(f"an operator is missing or misplaced. {_EXAMPLE}")
        if not np.isfinite(forms).all():
            raise self._refusal("it divides by zero, or has a number that is too large.")
        if not all(form[:-1].any() for form in forms):
            raise self._refusal(f"part of it restricts no coefficient. {_EXAMPLE}")
        return forms

    def _equations(self) -> list[np.ndarray]:
        sides = [self._sum()]
        while self._take("=", "=="):
            sides.append(self._sum())
        return [left - right for left, right in pairwise(sides)] or sides

    def _sum(self) -> np.ndarray:
        total = self._product()
        while sign := self._take("+", "-"):
            total = total + self._product() if sign == "+" else total - self._product()
        return total

    def _product(self) -> np.ndarray:
        left = self._operand()
        while operator := self._take("*", "/"):
            right = self._operand()
            if operator == "*" and right[:-1].any():
                left, right = right, left
            if right[:-1].any():
                raise self._refusal("it is not linear. Multiply or divide only by numbers.")
            left = left * right[-1] if operator == "*" else left / right[-1]
        return left

    def _operand(self) -> np.ndarray:
        if sign := self._take("+", "-"):
            return self._operand() if sign == "+" else -self._operand()
        if self._take("("):
            inside = self._sum()
            if not self._take(")"):
                raise self._refusal("a bracket is not closed.")
            return inside
        token = self._tokens.popleft() if self._tokens else ""
        if isinstance(token, str):
            raise self._refusal(f"a coefficient or a number is missing. {_EXAMPLE}")
        return token

    def _take(self, *symbols: str) -> str | None:
        if self._tokens and isinstance(token := self._tokens[0], str) and token in symbols:
            self._tokens.popleft()
            return token
        return None

    def _split(self) -> list[Token]:
        spellings = spellings_of(self._names)
        known = re.compile(name_pattern(spellings))
        tokens: list[Token] = []
        rest = self._text.strip()
        while rest:
            if spellings and (found := known.match(rest)):
                if is_arithmetic(found[0], self._names):
                    raise self._refusal(
                        f"{found[0]!r} is both a coefficient and arithmetic. Write `{found[0]}` "
                        "for the coefficient, or put the other names in backticks."
                    )
                tokens.append(self._form(spellings[found[0]], 1.0))
            elif found := _SYMBOL.match(rest):
                tokens.append(found[0])
            elif found := _NUMBER.match(rest):
                tokens.append(self._form(-1, float(found[0])))
            else:
                word = (_WORD.match(rest) or rest)[0]
                hint = suggestion(word.strip("`"), self._names)
                raise self._refusal(f"there is no coefficient {word!r}. {hint}")
            rest = rest[found.end() :].lstrip()
        return tokens

    def _form(self, at: int, value: float) -> np.ndarray:
        form = np.zeros(len(self._names) + 1)
        form[at] = value
        return form

    def _refusal(self, reason: str) -> StreamregError:
        shown = self._text if len(self._text) <= 80 else f"{self._text[:76]} ..."
        return StreamregError(f"Cannot test {shown!r}: {reason}")


def name_pattern(spellings: Mapping[str, int]) -> str:
    """What matches the longest spelling that ends where a name can."""
    longest_first = sorted(spellings, key=len, reverse=True)
    return rf"({'|'.join(map(re.escape, longest_first))})(?=[-+*/),=\s]|$)"


def spellings_of(names: Sequence[str]) -> Mapping[str, int]:
    """The ways to write each name. A number means itself, so such a name needs its backticks."""
    tight = [name.replace(" ", "") for name in names]  # I(x ** 2) is usually typed I(x**2).
    counts = Counter(tight)
    spellings = {name: at for at, name in enumerate(tight) if "(" in name and counts[name] == 1}
    spellings |= {name: at for at, name in enumerate(names) if name and not _NUMBER.fullmatch(name)}
    return spellings | {f"`{name}`": at for at, name in enumerate(names)}


def is_arithmetic(name: str, names: Sequence[str]) -> bool:
    """Whether a name also reads as other names and numbers, as ``a-b`` does beside a and b."""
    parts = [part.strip() for part in re.split("[-+*/,=]", name)]
    return parts != [name] and all(part in names or _NUMBER.fullmatch(part) for part in parts)
