"""What is timed: each case is a workload, a regression and the peers to run beside streamreg."""

from dataclasses import dataclass, replace
from shutil import which

from benchmarks import workloads as data
from benchmarks.job import Job

ENGINES = ("polars", "duckdb")
STREAMING = (*ENGINES, "script")
#: These run with their defaults, under which they stop iterating a few digits from the answer.
TOLERANCES = {"fixest": 1e-4, "glum": 1e-2, "scikit-learn-logit": 1e-2}


@dataclass(frozen=True)
class Case:
    workload: data.Workload
    job: Job
    peers: tuple[str, ...] = STREAMING
    slow: tuple[str, ...] = ()  # peers that run once, and only on request
    copies: int = 1  # of the workload's files
    beside: str | None = None  # another case, on which streamreg is timed for comparison
    tolerance: float = 1e-8  # see `measure.difference`


def x(count: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(count))


def absorbing(workload: data.Workload, job: Job, *others: str) -> Case:
    """A case that every tool solves iteratively. R's fixest runs where R is installed."""
    peers = ("hdfe-stream", *(["fixest"] if which("Rscript") else []), *others)
    return Case(workload, job, peers=(), slow=peers, tolerance=1e-7)


def logit(workload: data.Workload, job: Job, *peers: str) -> Case:
    return replace(absorbing(workload, job), peers=peers, tolerance=1e-4)


CAREERS = "worker", "firm", "year"
TALL = Job(x(19))
TRIPS = Job(x(3), factors=("vendor", "payment", "month"))
KEYED = Job(x(9))
CLICKS = Job(x(12), family="binomial")

CASES = {
    # Numeric terms
    "tall": Case(data.TALL, TALL, slow=("scikit-learn", "dask-ml", "statsmodels")),
    "wide": Case(data.WIDE, Job(x(199)), ("polars", "script"), slow=("duckdb", "scikit-learn")),
    "many": Case(data.MANY, TALL),
    "small": Case(data.SMALL, Job(x(5)), (*STREAMING, "statsmodels")),
    "nulls": Case(data.NULLS, TALL),
    "float32": Case(data.FLOAT32, TALL),
    "integers": Case(data.INTEGERS, TALL),
    "zstd": Case(data.ZSTD, TALL),
    "3-terms": Case(data.TALL, Job(x(3))),
    "60-terms": Case(data.WIDE, Job(x(60))),
    # Memory
    "tall-x10": Case(data.TALL, TALL, (), slow=STREAMING, copies=10, beside="tall"),
    "one-row-group": Case(data.ONE_GROUP, TALL),
    # Factors, formulas and formats
    "trips": Case(data.TRIPS, TRIPS, slow=("pyfixest", "hdfe-stream")),
    "decimals": Case(data.DECIMALS, TRIPS),
    "lineitem": Case(
        data.LINEITEM,
        Job(
            ("l_quantity", "l_discount", "l_tax"),
            factors=("l_returnflag", "l_linestatus", "l_shipmode"),
            response="l_extendedprice",
        ),
    ),
    "transforms": Case(
        data.TRIPS, replace(TRIPS, terms=("np.log(x0)", "np.sqrt(x1)", "I(x2 * x2)")), ENGINES
    ),
    "interactions": Case(
        data.TRIPS, replace(TRIPS, terms=(*x(3), "x0:x1"), slopes=(("x0", "vendor"),)), ENGINES
    ),
    "weights": Case(data.TRIPS, replace(TRIPS, weights="x1"), ENGINES),
    "filter": Case(data.TRIPS, replace(TRIPS, filter="x0 > 10"), ENGINES),
    "csv": Case(data.CSV, TRIPS),
    "csv-gzip": Case(data.CSV_GZIP, TRIPS),
    "csv-many": Case(data.CSV_MANY, TRIPS),
    # Robust errors
    "plain": Case(data.KEYED, KEYED),
    "hc1": Case(data.KEYED, replace(KEYED, cov_type="HC1"), beside="plain"),
    "clusters-1k": Case(data.KEYED, replace(KEYED, cluster="g1k"), ENGINES, beside="plain"),
    "clusters-1m": Case(data.KEYED, replace(KEYED, cluster="g1m"), ENGINES, beside="plain"),
    "two-way": Case(
        data.CROSSED, Job(x(2), factors=("industry",), cluster="firm", second_cluster="day"), ()
    ),
    # Identifiers as integers and as text
    "id-clusters": Case(data.IDENTIFIED, Job(x(3), cluster="id"), ENGINES),
    "uuid-clusters": Case(
        data.IDENTIFIED, Job(x(3), cluster="uuid"), ENGINES, beside="id-clusters"
    ),
    "id-effects": Case(data.IDENTIFIED, Job(x(3), absorb=("id",)), ()),
    "uuid-effects": Case(data.IDENTIFIED, Job(x(3), absorb=("uuid",)), (), beside="id-effects"),
    # Absorbed effects and groups
    "panel": absorbing(data.PANEL, Job(x(5), absorb=CAREERS, cluster="worker"), "pyfixest"),
    "local": absorbing(data.LOCAL, Job(x(3), absorb=CAREERS, cluster="worker")),
    "shoppers": absorbing(
        data.SHOPPERS, Job(x(4), absorb=("customer", "shop", "week"), cluster="customer")
    ),
    "groups-100": Case(data.KEYED, Job(x(5), by="g100"), ENGINES),
    "groups-100k": Case(data.KEYED, Job(x(5), by="g100k"), ENGINES),
    # Generalised linear models
    "clicks": logit(data.CLICKS, CLICKS, "glum", "scikit-learn-logit"),
    "clicks-x10": Case(data.CLICKS, CLICKS, (), copies=10, beside="clicks"),
    "counts": replace(
        absorbing(data.COUNTS, Job(x(3), absorb=CAREERS, cluster="worker", family="poisson")),
        tolerance=1e-5,
    ),
    "defaults": logit(
        data.DEFAULTS,
        Job(x(5), factors=("grade", "region"), cluster="branch", family="binomial"),
        "glum",
    ),
    # Awkward shapes
    "one-file": Case(data.ONE_FILE, TALL),
    "tiny-row-groups": Case(data.TINY_GROUPS, TALL),
    "many-nulls": Case(data.MANY_NULLS, TALL),
    "long-labels": Case(data.LONG_LABELS, Job(x(3), factors=("label",))),
    # The peers' normal equations in float64 lose about half their digits here.
    "collinear": Case(data.COLLINEAR, TALL, tolerance=1e-5),
    "1000-terms": Case(data.VERY_WIDE, Job(x(1000)), ("script",), slow=("scikit-learn",)),
}
