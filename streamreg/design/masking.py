"""Hide names and quoted text from the parsers, which would refuse, respell or misread some."""

import ast
import keyword
import re
from collections.abc import Container

from streamreg.errors import StreamregError

QUOTED = r"""`[^`]*`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
#: The keywords that mean something in an expression. Others, such as ``yield``, are just names.
RESERVED = frozenset(["and", "or", "not", "in", "is", "True", "False", "None"])

_TOKEN = re.compile(rf"{QUOTED}|[(){{}}]|(?:[\w.]|[^\s\0-\x7f])+")
_NUMBER = re.compile(r"[0-9.]+(?:[eE][0-9]*)?")
_STAND_IN = re.compile(r"__[0-9]+__")


class Masked:
    """Some `text`, with a plain identifier standing in for each awkward name and each string."""

    def __init__(self, text: str, columns: Container[str] = ()) -> None:
        #: The column, or else the string, behind each stand-in.
        self.names: dict[str, str] = {}
        self.strings: dict[str, str] = {}
        self._columns = columns
        self._stand_ins: dict[str, str] = {}
        self._spellings: dict[str, str] = {}
        #: For each bracket still open, whether it holds Python code rather than terms.
        self._brackets: list[bool] = []
        self.text = " ".join(_TOKEN.sub(self._mask, text).split())

    def name(self, name: str) -> str:
        """What stands for a column as a term, however it was spelled."""
        if _is_plain(name):
            return name
        bare = name.isidentifier() and name not in RESERVED
        return self._hide(name, name if bare else f"`{name}`", self.names)

    def restore(self, text: str) -> str:
        """A part of the masked text, spelled as formulaic would."""
        return _STAND_IN.sub(lambda match: self._spellings.get(match[0], match[0]), text)

    def _mask(self, match: re.Match[str]) -> str:
        token, text = match[0], match.string
        in_code = any(self._brackets[-1:])
        if token in "({":
            before = text[match.start() - 1 : match.start()]
            self._brackets.append(in_code or token == "{" or before.isalnum())
        elif token in ")}":
            del self._brackets[-1:]
        elif token[0] in "'\"":
            value = _unquoted(token)
            return f" {self._hide(value, repr(value), self.strings)} "
        elif token[0] == "`":
            name = token[1:-1]
            stand_in = self._hide(name, token, self.names) if in_code else self.name(name)
            return f" {stand_in}" if text.startswith(".", match.end()) else f" {stand_in} "
        elif token not in RESERVED and not _NUMBER.fullmatch(token):
            if token in self._columns and not (in_code and "." in token):
                return self.name(token)
            return ".".join(w if w[:1] in "0123456789" else self.name(w) for w in token.split("."))
        return token

    def _hide(self, value: str, spelling: str, hidden: dict[str, str]) -> str:
        stand_in = self._stand_ins.setdefault(spelling, f"__{len(self._stand_ins)}__")
        hidden[stand_in], self._spellings[stand_in] = value, spelling
        return stand_in


def _is_plain(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not (keyword.iskeyword(name) or "__" in name)


def _unquoted(token: str) -> str:
    try:
        return ast.literal_eval(token) if "\\" in token else token[1:-1]
    except SyntaxError, ValueError:
        raise StreamregError(
            f"Cannot read the text {token[:200]}. Double each backslash."
        ) from None
