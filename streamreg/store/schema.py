"""The records of the file format, apart from the classes that the program works with.

A record lists the fields of a class that are stored, and the type that each must have on reading.

To store one more field, add it to the end of its record, with the value that earlier files mean
as its default. A field is left out of the file while it has its default, so nothing else changes.
To rename or reshape one, change it here and add a step to `migrations`. Either needs a new
`FORMAT_VERSION` if the current one has been released, and a line in docs/architecture.md.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from streamreg.design.definition import Definition
from streamreg.design.kinds import Kind
from streamreg.design.transforms.splines import Knots
from streamreg.estimation.covariance import Method
from streamreg.irls.likelihood import Likelihood
from streamreg.sources import DataFile
from streamreg.store.records import Binding, Fit, Head, Part, Pending, Step

#: How a table's sums are stored. See `tables`.
Form = Literal["plain", "coded", "grid"]


@dataclass
class DefinitionRecord:
    formula: str
    weights: str | None
    frequency: str | None
    filter: str | None
    cluster: tuple[str, ...]
    time: str | None
    by: tuple[str, ...]
    folds: int | str | None
    unit: str | None = None
    family: str | None = None
    link: str | None = None
    offset: str | None = None
    window: float | None = None
    half_life: float | None = None


@dataclass
class MethodRecord:
    cov_type: str
    cluster: tuple[str, ...]
    time: str | None
    maxlags: int | None
    unit: str | None = None


@dataclass
class KindRecord:
    sort: Literal[
        "number", "numeric text", "boolean", "text", "date", "timestamp", "duration", "unknown"
    ]
    categorical: bool
    zone: str | None
    ordered: bool = False
    levels: tuple[str, ...] = ()
    bits: int = 0


@dataclass
class FileRecord:
    path: str
    size: int
    stamp: str
    partition: tuple[tuple[str, str | None], ...]
    format: Literal["parquet", "text", "text.gz"]
    deleted: bytes
    schema: bytes = b""


@dataclass
class BindingRecord:
    kinds: dict[str, Kind]
    keys: tuple[str, ...]
    columns: tuple[str, ...]
    dot: tuple[str, ...]
    source: str
    numerics: tuple[str, ...]
    factors: tuple[str, ...]
    strict: bool = False
    shifts: tuple[float, ...] = ()
    knots: tuple[Knots, ...] = ()


@dataclass
class KnotsRecord:
    places: tuple[float, ...]
    means: tuple[float, ...] = ()


@dataclass
class HeadRecord:
    definition: Definition
    method: Method
    binding: Binding | None
    sources: tuple[str, ...]
    total: str
    revision: str
    unfinished: bool
    parts: int
    history: int
    schemas: tuple[bytes, ...] = ()
    has_robust_sums: bool = False
    fit: Fit | None = None


@dataclass
class FitRecord:
    states: tuple[str, str, str]
    likelihood: Likelihood
    uninformative: int


@dataclass
class LikelihoodRecord:
    deviance: float
    null_deviance: float
    pearson_chi2: float
    saturated: float
    passes: int
    is_whole: bool


@dataclass
class PartRecord:
    id: str
    origin: DataFile | str
    nobs: int
    source: str
    digest: str
    status: Literal["held", "archived", "removed"]
    fingerprint: tuple[float, ...]
    sample: bytes | None = None
    step: int = 0


@dataclass
class PendingRecord:
    part: Part
    binding: str


@dataclass
class StepRecord:
    when: datetime
    action: str
    nobs: int
    params: dict[str, float | None]
    ssr: dict[str, float] = field(default_factory=dict)
    df_resid: int = 0
    bse: dict[str, float] = field(default_factory=dict)
    half_widths: dict[str, float] = field(default_factory=dict)


@dataclass
class MomentsRecord:
    """What describes the arrays of some moments. Fourth moments list no tables."""

    tables: tuple[tuple[int, ...], ...] = ()
    vocabularies: tuple[list[Any] | None, ...] = ()
    forms: tuple[Form, ...] = ()


@dataclass
class StateRecord:
    """The first line of a packed state. `states` converts it, since the sums follow as arrays."""

    nobs: int
    log_weights: float
    incomplete: int
    missing: dict[str, int]
    rounding: dict[str, float]
    #: The factors of each table. A state of no rows has no tables.
    tables: tuple[tuple[int, ...], ...]
    #: For each factor, the label of each key, unless the keys are the labels. See `vocabularies`.
    vocabularies: tuple[list[Any] | None, ...]
    #: The name, weight and squares of each of `State.errors`.
    errors: tuple[tuple[str, float, float], ...] = ()
    #: That of each table, unless all are plain.
    forms: tuple[Form, ...] = ()
    robust: MomentsRecord | None = None


#: The record in which each class is stored. A dataclass that is not here is its own record.
RECORDS: dict[type, type] = {
    Definition: DefinitionRecord,
    Method: MethodRecord,
    Kind: KindRecord,
    DataFile: FileRecord,
    Binding: BindingRecord,
    Knots: KnotsRecord,
    Head: HeadRecord,
    Fit: FitRecord,
    Likelihood: LikelihoodRecord,
    Part: PartRecord,
    Pending: PendingRecord,
    Step: StepRecord,
}

#: The fields that are left out on purpose. A stray cell is only for messages, and is a row's data.
TRANSIENT: dict[type, set[str]] = {Kind: {"stray"}}
