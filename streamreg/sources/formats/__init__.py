"""The file formats. A new one is a `Reader` in this folder, and a row of `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass

from streamreg.sources.formats.parquet import ParquetReader
from streamreg.sources.formats.reader import Reader


@dataclass(frozen=True)
class FileFormat:
    """How the files of one format are read."""

    #: Gives the reader's class, whose library is thus imported only for files that need it.
    reader: Callable[[], type[Reader]]
    #: Whether several tasks can each read a part of one file.
    divisible: bool
    #: Whether a file declares the types of its columns, which are otherwise told from the values.
    typed: bool


def _text_reader() -> type[Reader]:
    from streamreg.sources.formats.text import TextReader

    return TextReader


#: By `DataFile.format`.
FORMATS = {
    "parquet": FileFormat(lambda: ParquetReader, divisible=True, typed=True),
    "text": FileFormat(_text_reader, divisible=False, typed=False),
    "text.gz": FileFormat(_text_reader, divisible=False, typed=False),
}
