"""What a file's name says about it: data, or the litter that writers and people leave."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal

from streamreg.errors import StreamregError

Format = Literal["parquet", "text", "text.gz"]

_LITTER = re.compile(
    r"""\..* | ~\$.* | __MACOSX | __pycache__ | _SUCCESS.* | _(common_)?metadata | _temporary
    | _(started|committed)_.* | _(spark_metadata|delta_log|symlink_format_manifest)
    | .*_\$folder\$ | .*\.(crc|tmp|inprogress|crdownload|_COPYING_)""",
    re.VERBOSE | re.DOTALL,
)
_DOCUMENT = re.compile(
    r"""_?(readme|licen[cs]e|notice|changelog|makefile|manifest|\w+sums)(\.txt)? | thumbs\.db
    | .*\.(md|rst|pdf|html|docx|png|jpe?g|svg|log|ya?ml|toml|ini|lock|md5|sha\d+
          |py|ipynb|r|do|sql|sh|streamreg(-\w+)?)""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
#: A text or JSON file up to this size is taken for notes, and a larger one may hold rows.
_NOTE_BYTES = 1 << 16
_PARQUET = re.compile(r"\.(parquet|parq|pqt?)(\.(snappy|gzip|gz|zstd?|lz4|br))?$", re.IGNORECASE)
_TEXT = re.compile(r"\.(csv|tsv|(?P<vague>txt|tab|psv))(?P<gzip>\.gz)?$", re.IGNORECASE)
_PARTITION = re.compile(r"[^.=][^=]*=.*(?<!_\$folder\$)", re.DOTALL)
#: ``ext=.bak`` is a value like any other, but ``day=2024-01-31.bak`` is more likely a copy.
_COPIED_PARTITION = re.compile(
    r"[^=]+=(\d.*\.(tmp|inprogress|_COPYING_)|.+\.(bak|old|orig)|.+~)", re.DOTALL
)
_UNREAD = {
    "a Stata": "dta",
    "an SPSS": "sav zsav por",
    "a SAS": "sas7bdat xpt",
    "an R": "rds rda rdata fst qs",
    "a MATLAB": "mat",
    "a spreadsheet": "xls xlsx xlsm xlsb ods numbers",
    "an Arrow": "arrow arrows feather ipc",
    "an ORC": "orc",
    "an Avro": "avro",
    "a JSON": "json jsonl ndjson",
    "an HDF5": "h5 hdf hdf5",
    "a NetCDF": "nc",
    "a NumPy": "npy npz",
    "a pickle": "pkl pickle",
    "a database": "db dbf duckdb mdb accdb sqlite sqlite3",
    "an archive or compressed": "zip tar tgz 7z rar bz2 xz",
}


def is_partition(folder: str) -> bool:
    return "=" in folder[1:]


def is_litter(name: str, is_folder: bool = False) -> bool:
    is_value = is_folder and _PARTITION.fullmatch(name)  # such as ext=.tmp
    return not is_value and _LITTER.fullmatch(name) is not None


def is_document(name: str, size: int) -> bool:
    is_note = name.lower().endswith((".txt", ".json")) and size <= _NOTE_BYTES
    return is_note or _DOCUMENT.fullmatch(name) is not None


def is_set_aside(name: str) -> bool:
    """Whether some tools would read a file or folder of this name, and others would not."""
    if is_partition(name):
        return _COPIED_PARTITION.fullmatch(name) is not None
    return name.startswith("_") or name.endswith((".bak", ".old", ".orig", "~"))


def unread_format(path: str) -> StreamregError | None:
    """The refusal of a file whose name promises rows in a format that is not read."""
    suffix = path.lower().removesuffix(".gz").rpartition(".")[2]
    name = next((name for name, suffixes in _UNREAD.items() if suffix in suffixes.split()), None)
    if name is None:
        return None
    return StreamregError(
        f"{path} is named as {name} file, a format that streamreg does not read. "
        "Save it as Parquet or CSV, or load it in Python and pass the table."
    )


def format_of(name: str, chosen: bool) -> Format | None:
    """The format that a name promises. ``.txt`` promises rows only if the user chose it."""
    if _PARQUET.search(name):
        return "parquet"
    if (text := _TEXT.search(name)) and (chosen or not text["vague"]):
        return "text.gz" if text["gzip"] else "text"
    return None


def is_glob(name: str) -> bool:
    return any(character in name for character in "*?[")


def matches(parts: Sequence[str], pattern: Sequence[str], partly: bool = False) -> bool:
    """Whether a path is, or lies in, a match of a glob; or, with `partly`, could lead to one."""
    if not pattern:
        return True
    if not parts:
        return partly
    if pattern[0] == "**":
        return matches(parts, pattern[1:], partly) or matches(parts[1:], pattern, partly)
    return fnmatchcase(parts[0], pattern[0]) and matches(parts[1:], pattern[1:], partly)


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts ``part-2`` before ``part-10``."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name
