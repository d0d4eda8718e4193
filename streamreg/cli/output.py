"""Print a model's results, with whatever tests and checks were asked for."""

from __future__ import annotations

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

from streamreg.cli.arguments import add_columns, add_json, given
from streamreg.errors import StreamregError, StreamregWarning
from streamreg.presentation.described import Described
from streamreg.presentation.strict_json import to_json

if TYPE_CHECKING:
    from streamreg.api.statistics import Statistics
    from streamreg.design.compatibility import Features
    from streamreg.design.definition import Definition


_FURTHER = (
    *("cov_params", "submodel", "test", "test_regex", "wild_bootstrap", "iv_tests"),
    *("delta", "margins", "describe", "ratios", "anova", "diagnostics", "fixef"),
)


class Showable(Protocol):
    def summary(self) -> object: ...

    def to_dict(self) -> dict[str, Any]: ...


class _BootstrapOptions(TypedDict, total=False):
    reps: int
    seed: int
    distribution: str


def add_output(parser: ArgumentParser) -> None:
    add_json(parser)
    group = parser.add_argument_group("further results")
    group.add_argument(
        "--cov-params",
        action="store_true",
        default=None,
        help="with --json, the covariance matrix even past 100 coefficients",
    )
    group.add_argument("--submodel", metavar="FORMULA", help="show the fit of some of the terms")
    group.add_argument("--test", metavar="HYPOTHESIS", help="an F test, such as 'a = b, c = 0'")
    group.add_argument(
        "--test-regex", metavar="REGEX", help="an F test of the coefficients whose names match"
    )
    group.add_argument(
        "--wild-bootstrap", metavar="HYPOTHESIS", help="test one restriction with few clusters"
    )
    group.add_argument("--reps", metavar="N", type=int, help="the bootstrap's draws (9999)")
    group.add_argument("--seed", metavar="N", type=int, help="the bootstrap's seed (0)")
    group.add_argument("--distribution", metavar="NAME", help="its weights: rademacher or webb")
    group.add_argument("--iv-tests", action="store_true", default=None, help="test the instruments")
    group.add_argument(
        "--delta", metavar="FUNCTION", action="append", help="of coefficients, such as 'a / b'"
    )
    add_columns(group, "--margins", "the average marginal effects of these columns")
    group.add_argument(
        "--describe", action="store_true", default=None, help="summarise the fit's variables"
    )
    group.add_argument(
        "--ratios", action="store_true", default=None, help="the odds or rate ratios of a GLM"
    )
    group.add_argument("--anova", type=int, choices=(1, 2), help="a table of this type, by term")
    group.add_argument(
        "--diagnostics", action="store_true", default=None, help="check the model's assumptions"
    )
    group.add_argument("--fixef", metavar="FOLDER", help="write the absorbed effects as Parquet")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output")


@contextmanager
def _without_warnings() -> Iterator[None]:
    """What is printed has its caveats among its notes."""
    with warnings.catch_warnings(action="ignore", category=StreamregWarning):
        yield


def asks_for_groups(definition: Definition, args: Namespace) -> bool:
    """Whether a model is to be shown group by group, for want of a window or a half-life."""
    spans = definition.window, definition.half_life, args.window, args.half_life
    return bool(definition.by) and all(span is None for span in spans)


def check_output(definition: Definition, args: Namespace, by_group: bool) -> None:
    """Refuse flags that do not suit a model, before any pass is made for it."""
    from streamreg.design.compatibility import Feature, model_features, require_compatible
    from streamreg.estimation.covariance import CovarianceOptions

    if args.cov_params and not args.json:
        raise StreamregError("--cov-params applies to --json. Add that, or drop it.")
    further = [flag for flag in _FURTHER if getattr(args, flag) is not None]
    further += given(args, CovarianceOptions)
    shown = replace(definition, formula=args.submodel or definition.formula)
    features = model_features(shown.with_recency(vars(args)))
    if further:
        features[Feature.FURTHER] = f"--{further[0].replace('_', '-')}"
    uses = {Feature.ANOVA: args.anova, Feature.FIXEF: args.fixef, Feature.GROUPS: by_group}
    uses |= {Feature.DIAGNOSTICS: args.diagnostics, Feature.SUBMODEL: args.submodel}
    uses |= {Feature.RATIOS: args.ratios, Feature.MARGINS: args.margins}
    if args.ratios and not definition.family:
        raise StreamregError("--ratios applies to a model with a --family. Drop it.")
    require_compatible(features, *filter(uses.get, uses))
    if args.test is not None and args.test_regex is not None:
        raise StreamregError("Give either --test or --test-regex.")
    if args.iv_tests and Feature.INSTRUMENTS not in features:
        from streamreg.api.iv_tests import NO_INSTRUMENTS

        raise StreamregError(NO_INSTRUMENTS)
    if args.fixef is not None:
        from streamreg.api.fixef import require_fixef

        require_fixef(features, args.fixef, args.overwrite)
    _check_bootstrap(features, args.cluster or definition.cluster, args)


def _check_bootstrap(features: Features, cluster: Sequence[str], args: Namespace) -> None:
    if args.wild_bootstrap is not None:
        from streamreg.api.wild_bootstrap import require_bootstrap

        require_bootstrap(features, cluster)
    elif options := given(args, _BootstrapOptions):
        raise StreamregError(f"--{min(options)} applies to --wild-bootstrap. Add that, or drop it.")


@_without_warnings()
def show(
    statistics: Statistics, args: Namespace, extras: Mapping[str, Showable] | None = None
) -> None:
    """Print the results of some statistics, followed by `extras`."""
    from streamreg.api.result import results_of
    from streamreg.design.recency import RecencyOptions
    from streamreg.estimation.covariance import CovarianceOptions

    options = given(args, CovarianceOptions) | given(args, RecencyOptions)
    definition = statistics.design.definition
    by_group = statistics.is_by_group and asks_for_groups(definition, args)
    check_output(definition, args, by_group)
    whole_matrix = {"cov_params": True} if args.cov_params else {}
    if by_group:
        from streamreg.api.grouped import grouped_result

        fits: dict[str, tuple[Showable, Mapping[str, Showable]]] = {
            "": (grouped_result(statistics), {})
        }
    else:
        results = results_of(statistics, args.submodel, options)
        if args.fixef is not None:
            (result,) = results.values()
            result.write_fixef(args.fixef, args.overwrite)
        fits = {name: (result, _further(result, args)) for name, result in results.items()}
    extras = extras or {}
    if args.json:
        objects = {
            name: fit.to_dict(**whole_matrix) | _as_dicts(more)
            for name, (fit, more) in fits.items()
        }
        whole = {"responses": objects} if len(objects) > 1 else next(iter(objects.values()))
        print(to_json(whole | _as_dicts(extras)))
    else:
        parts = [part for fit, more in fits.values() for part in (fit, *more.values())]
        print(*(part.summary() for part in (*parts, *extras.values())), sep="\n\n")


@_without_warnings()
def show_one(shown: Showable, args: Namespace) -> None:
    print(to_json(shown.to_dict()) if args.json else shown.summary())


def _as_dicts(parts: Mapping[str, Showable]) -> dict[str, Any]:
    return {name: part.to_dict() for name, part in parts.items()}


def _further(result: Any, args: Namespace) -> dict[str, Showable]:
    """`check_output` has made sure that a result of this kind has all that is asked for."""
    further: dict[str, Showable] = {}
    if args.test is not None or args.test_regex is not None:
        further["f_test"] = result.f_test(args.test, regex=args.test_regex)
    if args.wild_bootstrap is not None:
        options = given(args, _BootstrapOptions)
        further["wild_bootstrap"] = result.wild_bootstrap(args.wild_bootstrap, **options)
    if args.iv_tests:
        further["iv_tests"] = result.iv_tests()
    if args.delta:
        further["delta"] = result.delta(args.delta)
    if args.margins:
        further["margins"] = result.margins(args.margins)
    if args.describe:
        further["describe"] = Described(result.describe())
    if args.ratios:
        further["ratios"] = result.ratios()
    if args.anova:
        further["anova"] = result.anova(args.anova)
    if args.diagnostics:
        further["diagnostics"] = result.diagnostics()
    return further
