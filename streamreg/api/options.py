"""The keyword arguments that the entry points share, sorted by the layer that acts on them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from streamreg.design.compatibility import Feature, model_features, require_compatible
from streamreg.design.definition import (
    Definition,
    DefinitionOptions,
    FamilyOptions,
    ModelOptions,
    define,
)
from streamreg.design.left_out import SingletonOptions
from streamreg.errors import StreamregError, suggestion
from streamreg.estimation.covariance import CovarianceOptions, Method, choose_method
from streamreg.passes import Runner, RunOptions
from streamreg.passes.schedulers import choose_scheduler
from streamreg.sources import open_source


class SpecificationOptions(ModelOptions, SingletonOptions, CovarianceOptions, total=False):
    """What is fitted, and how its errors are estimated."""


class SavedOptions(FamilyOptions, SpecificationOptions, total=False):
    """What a saved model is."""


class ResultOptions(CovarianceOptions, RunOptions, total=False):
    """How errors are estimated, and how to read the data again if that takes a second pass."""


class FitOptions(SpecificationOptions, RunOptions, total=False):
    """Everything about a fit in one call."""


class GLMOptions(FamilyOptions, FitOptions, total=False):
    """Everything about a generalised linear model's fit in one call."""


class PenaltyOptions(TypedDict, total=False):
    """What to solve, once the statistics are there."""

    alpha: float | None
    alphas: int | Iterable[float] | None
    l1_ratio: float
    standardize: bool
    rule: Literal["min", "1se"]


class RowOptions(RunOptions, total=False):
    """Which rows of new data to use, and how to read them."""

    filter: str | None


class FittedOptions(RowOptions, total=False):
    """Whether a fitted value is the response's mean, or its link: the linear predictor."""

    which: Literal["mean", "linear"]


class PredictionOptions(FittedOptions, total=False):
    """What a table of predictions holds besides the fitted values."""

    keep: str | Sequence[str] | None
    residuals: bool
    interval: Literal["confidence", "prediction", "both"] | None
    alpha: float


def check_options(options: Mapping[str, Any], allowed: type) -> None:
    """Refuse an option that is not a key of the TypedDict `allowed`."""
    known = allowed.__annotations__
    if (
        unknown := options.keys()
        - known.keys()
        - (FitOptions.__annotations__.keys() - given(options).keys())
    ):
        if "family" in unknown:
            raise StreamregError(
                "Only glm and a saved Model take a family. Such a fit reads its rows several "
                "times, so it cannot be an accumulator, and it has no penalties or groups."
            )
        name = min(unknown)
        raise StreamregError(f"There is no option {name!r} here. {suggestion(name, known)}")
    if options.get("scheduler") is not None:  # A result may make no pass, or make one much later.
        choose_scheduler(options["scheduler"])


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are given. One that is None is not."""
    return {name: value for name, value in options.items() if value is not None}


def only(options: Mapping[str, Any], kind: type) -> Any:
    """Those options that are keys of the TypedDict `kind`."""
    return {name: value for name, value in options.items() if name in kind.__annotations__}


def specify(
    formula: str | None, options: Mapping[str, Any], *uses: Feature
) -> tuple[Definition, Method]:
    """A model and its covariance, once sure that they combine with each other and with `uses`."""
    definition = define(formula, **only(options, DefinitionOptions))
    method = choose_method(**only(options, CovarianceOptions))
    require_compatible(model_features(definition) | method.features, *uses)
    if drops_singletons(options) and Feature.SINGLE_CALL not in uses:
        require_compatible({}, Feature.DROPPING, Feature.UPDATES)
    return definition, method


def drops_singletons(options: Mapping[str, Any]) -> bool:
    choice = options.get("singletons")
    if not isinstance(choice, str | None) or choice not in (None, "keep", "drop"):
        raise StreamregError(f"singletons is 'keep' or 'drop', not {choice!r}.")
    return choice == "drop"


def open_runner(data: Any, options: Mapping[str, Any]) -> Runner:
    if data is None:
        raise StreamregError("Give the data: a path, a table, or an iterable of them.")
    source = open_source(data, options.get("storage_options"))
    return Runner(source, options.get("scheduler"), options.get("progress"))
