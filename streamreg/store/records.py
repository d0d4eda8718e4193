"""What a saved model records. `schema` says how each class is stored."""

from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Literal
from uuid import uuid4

from streamreg.design.binding import BoundDesign
from streamreg.design.definition import Definition
from streamreg.design.kinds import Kind
from streamreg.design.transforms.splines import Knots
from streamreg.estimation.covariance import Method
from streamreg.irls.likelihood import Likelihood
from streamreg.sources import DataFile

#: An archived file has vanished and its rows are kept. A removed one is only remembered.
Status = Literal["held", "archived", "removed"]


def new_id() -> str:
    return uuid4().hex


@dataclass(frozen=True)
class Binding:
    """What the first data fixed about a model."""

    kinds: dict[str, Kind]
    #: The columns that came from partition folders, whose kind depends on all the files' paths.
    keys: tuple[str, ...]
    #: The fields of `Names`.
    columns: tuple[str, ...]
    dot: tuple[str, ...]
    source: str
    #: What the numbers of the columns and factors in a state stand for.
    numerics: tuple[str, ...]
    factors: tuple[str, ...]
    #: `Design.strict`
    strict: bool = False
    #: What the first data taught the transforms, in the order of `Design.uses`.
    shifts: tuple[float, ...] = ()
    knots: tuple[Knots, ...] = ()

    @classmethod
    def of(cls, bound: BoundDesign) -> Binding:
        design, names = bound.design, bound.design.names
        return cls(
            dict(design.kinds),
            bound.keys,
            tuple(names.columns),
            tuple(names.dot),
            names.source,
            tuple(design.numerics.values()),
            tuple(factor.name for factor in design.factors),
            design.strict,
            tuple(design.learned.shifts[use.subject] for use in design.following),
            tuple(design.learned.knots[use] for use in design.splines),
        )


@dataclass(frozen=True)
class Fit:
    """That of a generalised linear model."""

    #: The ids of the states from which it is restored.
    states: tuple[str, str, str]
    likelihood: Likelihood
    #: How many rows its absorbed effects predict perfectly.
    uninformative: int


@dataclass(frozen=True)
class Head:
    definition: Definition
    method: Method
    #: None until the model first sees data.
    binding: Binding | None = None
    #: The files, folders and globs that an update lists.
    sources: tuple[str, ...] = ()
    #: The id of the merged state of all rows in the fit. It is new whenever they change.
    total: str = ""
    #: New with every write, so that a writer can tell that another came between.
    revision: str = ""
    #: Whether an update has saved progress and not finished.
    unfinished: bool = False
    #: How many records there are of each, so that a lost one shows.
    parts: int = 0
    history: int = 0
    #: The schemas of tables. They can be large, so a stored file has only the digest of its own.
    schemas: tuple[bytes, ...] = ()
    #: Whether the total has the sums that give robust errors.
    has_robust_sums: bool = False
    fit: Fit | None = None

    @property
    def states(self) -> set[str]:
        """The ids of those that it names."""
        return {self.total, *(self.fit.states if self.fit else ())}


@dataclass(frozen=True)
class Part:
    """A file, or named rows from memory, whose statistics are kept apart under `id`."""

    id: str
    origin: DataFile | str
    nobs: int
    #: For a file, the source that listed it, and its `footer_digest`.
    source: str = ""
    digest: str = ""
    status: Status = "held"
    #: What is left of a removed file's statistics, to know it under another path.
    fingerprint: tuple[float, ...] = ()
    #: Hashes of a few of a file's rows, if any were taken, to find them in another file once this
    #: one has vanished. Empty after they have been sought.
    sample: bytes | None = field(default=None, repr=False)
    #: How many changes the model had been through when the file was read.
    step: int = 0

    @property
    def file(self) -> DataFile | None:
        return None if isinstance(self.origin, str) else self.origin

    @property
    def name(self) -> str:
        return self.origin if isinstance(self.origin, str) else self.origin.path

    @property
    def key(self) -> tuple[bool, str]:
        """No two parts of a model share this."""
        return self.file is None, self.name

    @property
    def stored_key(self) -> str:
        """`key` as SQLite can take it, so that a name is found without reading the other parts."""
        text = f"{'file' if self.file else 'name'}:{self.name}"
        return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


@dataclass(frozen=True)
class Pending:
    """A file that an unfinished update has read, and the digest of the binding that it used."""

    part: Part
    binding: str


@dataclass(frozen=True)
class Step:
    """A model as one change left it."""

    when: datetime
    action: str
    nobs: int
    #: None for a coefficient that was not estimable. Empty if there was no single fit.
    params: dict[str, float | None]
    #: The residual sum of squares of each response, and their degrees of freedom.
    ssr: dict[str, float] = field(default_factory=dict)
    df_resid: int = 0
    #: The model's default standard errors, where they were at hand.
    bse: dict[str, float] = field(default_factory=dict)
    #: Half the width of each 95% interval, where the data supports one.
    half_widths: dict[str, float] = field(default_factory=dict)
