"""Which features of a model, and which uses of its fit, do not combine."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from streamreg.design.definition import Definition
from streamreg.design.families import choose_family
from streamreg.design.formula import sections
from streamreg.design.terms import Formula
from streamreg.errors import StreamregError, listed


class Feature(StrEnum):
    """Something that a model has or is used for, as messages name it."""

    EFFECTS = "absorbed effects"
    SLOPES = "varying slopes"
    INSTRUMENTS = "instruments"
    RESPONSES = "several responses"
    BY = "groups (by)"
    WINDOW = "window"
    DECAY = "half_life"
    FOLDS = "folds"
    ROBUST = "robust errors"
    LEVERAGE_ERRORS = "HC2 or HC3"
    JACKKNIFE = "CRV3"
    DROPPING = "singletons='drop'"
    FAMILY = "a generalised linear model"
    #: Probit and gamma, whose observed information is not the expected one.
    NON_CANONICAL = "a link that is not canonical"
    PROBIT = "a probit model"

    GROUPS = "a fit by group"
    PENALTY = "a penalty"
    #: A call that gives least squares and keeps no statistics for other solves.
    SINGLE_CALL = "a single call"
    UPDATES = "accumulators and saved models"
    NAMED_ROWS = "rows from memory"
    MERGING = "merging"
    #: What the command line adds to a fit, such as a test.
    FURTHER = "further results"
    FIXEF = "--fixef"
    ONE_RESULT = "one result"
    INTERVALS = "intervals of predictions"
    NEW_ROW_INTERVALS = "prediction intervals"
    RATIOS = "ratios"
    MARGINS = "marginal effects"
    #: A generalised linear model's, on which its means depend.
    LINKED_EFFECTS = "the absorbed effects of a generalised linear model"
    SUBMODEL = "a sub-model"
    DIAGNOSTICS = "diagnostics"
    WILD_BOOTSTRAP = "The wild bootstrap"
    ANOVA = "ANOVA"
    INFLUENCE = "leverage and Cook's distance"
    AUXILIARY_REGRESSION = "RESET and Breusch–Pagan"
    RESIDUAL_TEST = "Durbin–Watson and Jarque–Bera"
    VIF = "variance inflation"


#: Some features, each with its wording in this model, such as "robust errors (HC1)".
Features = Mapping[Feature, str]


class Rule(NamedTuple):
    feature: Feature
    excludes: tuple[Feature, ...]
    #: The refusal, in which {feature} and {other} stand for the two.
    message: str


_PROJECTIONS = Feature.EFFECTS, Feature.INSTRUMENTS
_BEYOND_PLAIN = *_PROJECTIONS, Feature.ROBUST, Feature.RESPONSES
_TIED = "{other} tie together the residuals within each of their levels"

#: The first rule that applies gives the reason.
RULES = (
    Rule(
        Feature.FAMILY,
        (Feature.BY, Feature.FOLDS, Feature.PENALTY, Feature.INSTRUMENTS, Feature.SLOPES),
        "A generalised linear model does not go with {other}, which only least squares has.",
    ),
    Rule(
        Feature.FAMILY,
        (Feature.RESPONSES,),
        "A generalised linear model does not go with {other}. Fit one at a time. For successes "
        "out of trials, write I(successes / trials) and give the trials as weights.",
    ),
    Rule(
        Feature.FAMILY,
        (Feature.JACKKNIFE, Feature.WILD_BOOTSTRAP),
        "{other} is not available for {feature}. Use the usual clustered errors.",
    ),
    Rule(
        Feature.FAMILY,
        (Feature.SUBMODEL,),
        "A generalised linear model's weights depend on all its terms, so {other} needs the rows. "
        "Fit that formula to the data.",
    ),
    Rule(
        Feature.FAMILY,
        (Feature.ANOVA,),
        "{other} is for least squares. Test the terms of {feature} with a Wald test, such as "
        "'a = 0, b = 0'.",
    ),
    Rule(
        Feature.FAMILY,
        (Feature.DIAGNOSTICS,),
        "The {other} check the assumptions of least squares. The report of {feature} shows its "
        "calibration instead.",
    ),
    Rule(
        Feature.FAMILY,
        (Feature.NEW_ROW_INTERVALS,),
        "There are no {other} for {feature}. Ask for the interval 'confidence', of the mean.",
    ),
    Rule(
        Feature.FAMILY,
        (Feature.NAMED_ROWS, Feature.MERGING),
        "A generalised linear model reads all its rows again at each change, which rules out "
        "{other}. Keep the rows in files, and give those to one model's update.",
    ),
    Rule(
        Feature.MARGINS,
        (Feature.LINKED_EFFECTS,),
        "The {feature} would depend on {other}, which have no errors. Use the ratios.",
    ),
    Rule(
        Feature.PROBIT,
        (Feature.RATIOS,),
        "The coefficients of {feature} are no logarithms of {other}. For odds ratios, use the "
        "link 'logit'.",
    ),
    Rule(
        Feature.NON_CANONICAL,
        (Feature.EFFECTS,),
        "Only Poisson and logit models take {other}. For {feature}, write them as terms, as in "
        "C(firm).",
    ),
    Rule(
        Feature.SINGLE_CALL,
        (Feature.WINDOW, Feature.DECAY),
        "{other} is for accumulators and saved models. In a single call, choose rows with a "
        "filter, or take rolling windows of a fit by group.",
    ),
    Rule(
        Feature.DECAY,
        (Feature.SLOPES,),
        "{feature} does not go with {other}. Use a window.",
    ),
    Rule(
        Feature.DECAY,
        (Feature.DIAGNOSTICS,),
        "Under {feature} the weights do not measure precision, so residuals cannot be checked. "
        "Check those of a window.",
    ),
    Rule(
        Feature.FURTHER,
        (Feature.GROUPS,),
        "{feature} does not go with a fit by group. For one fit of a saved model's groups, give "
        "--window, which may be inf.",
    ),
    Rule(
        Feature.FIXEF,
        (Feature.RESPONSES,),
        "{feature} takes one response. Choose it with --submodel.",
    ),
    Rule(
        Feature.PENALTY,
        (Feature.BY, *_BEYOND_PLAIN),
        "A penalised fit does not go with {other}. Define the model without them.",
    ),
    Rule(
        Feature.BY,
        (Feature.FOLDS,),
        "A fit by group does not go with {other}. Define the model without them.",
    ),
    Rule(
        Feature.GROUPS,
        _BEYOND_PLAIN,
        "A fit by group does not go with {other}. Define the model without them, or ask an "
        "accumulator or saved model for one fit of a window of its groups.",
    ),
    Rule(
        Feature.SINGLE_CALL,
        (Feature.FOLDS,),
        "folds serve to cross-validate a penalty, and this fit has none. Leave them out, or "
        "give them to ridge, lasso, elastic_net, an accumulator or a saved model.",
    ),
    Rule(
        Feature.FOLDS,
        (Feature.EFFECTS,),
        "folds do not go with {other}. Write those as terms, as in C(firm).",
    ),
    Rule(
        Feature.DROPPING,
        (Feature.UPDATES,),
        "{feature} does not go with {other}, as a later row can join a singleton's level. Fit in "
        "one call, or keep the singletons, which change no coefficient.",
    ),
    Rule(
        Feature.ONE_RESULT,
        (Feature.RESPONSES,),
        "The formula has {other}. Use ols_many() or results() for a fit of each, or I(a + b) for "
        "their sum.",
    ),
    Rule(
        Feature.LEVERAGE_ERRORS,
        _PROJECTIONS,
        "{feature} needs each row's leverage, which is not available with {other}. "
        "Use HC1, or cluster.",
    ),
    *(
        Rule(
            feature,
            (Feature.INSTRUMENTS, Feature.SLOPES),
            "{feature} is not available with {other}. Use the usual clustered errors.",
        )
        for feature in (Feature.JACKKNIFE, Feature.WILD_BOOTSTRAP)
    ),
    Rule(
        Feature.INTERVALS,
        _PROJECTIONS,
        "Intervals are not available with {other}. Predict without them.",
    ),
    Rule(
        Feature.ANOVA,
        (Feature.INSTRUMENTS,),
        "ANOVA is not valid with {other}, as the variance does not split into explained and "
        "residual. Test terms with an F test, such as 'a = 0, b = 0'.",
    ),
    Rule(
        Feature.INFLUENCE,
        _PROJECTIONS,
        "Leverage and Cook's distance are not available with {other}.",
    ),
    # Diagnostics give these as the reason why a check is not available.
    Rule(Feature.RESIDUAL_TEST, (Feature.EFFECTS,), _TIED),
    Rule(Feature.AUXILIARY_REGRESSION, (Feature.EFFECTS,), _TIED),
    Rule(Feature.AUXILIARY_REGRESSION, (Feature.INSTRUMENTS,), "it is not valid with {other}"),
    Rule(Feature.VIF, (Feature.INSTRUMENTS,), "it is not valid with {other}"),
)


def conflict(features: Features, *uses: Feature) -> str | None:
    """Why some features and uses do not all combine, or None if they do."""
    present = {**features, **named(*uses)}
    reasons = (
        rule.message.format(feature=present[rule.feature], other=present[other])
        for rule in RULES
        for other in rule.excludes
        if rule.feature in present and other in present
    )
    return next(reasons, None)


def require_compatible(features: Features, *uses: Feature) -> None:
    if reason := conflict(features, *uses):
        raise StreamregError(reason)


def named(*features: Feature) -> dict[Feature, str]:
    """Features in their usual wording."""
    return {feature: feature.value for feature in features}


def model_features(definition: Definition, formula: Formula | None = None) -> dict[Feature, str]:
    """Those of a definition. Until its `formula` is parsed against data, its text shows them."""
    parts = formula or sections(definition.formula)
    has = {
        Feature.EFFECTS: parts.absorbed,
        Feature.SLOPES: parts.slopes,
        Feature.INSTRUMENTS: parts.endogenous,
        Feature.BY: definition.by,
        Feature.WINDOW: definition.window,
        Feature.DECAY: definition.half_life,
        Feature.FOLDS: definition.folds,
    }
    responses = (
        [y.name for y in parts.responses] if isinstance(parts, Formula) else parts.response_names
    )
    return named(*filter(has.get, has)) | several(responses) | family_features(definition)


def family_features(definition: Definition) -> dict[Feature, str]:
    if not definition.family:
        return {}
    family = choose_family(definition.family, definition.link)
    wording = {Feature.NON_CANONICAL: f"a {family.title.lower()} model"}
    probit = [Feature.PROBIT] if family.link == "probit" else []
    linked = [Feature.LINKED_EFFECTS] if sections(definition.formula).absorbed.strip(" 01") else []
    return named(Feature.FAMILY, *probit, *linked) | (wording if family.information else {})


def several(responses: Sequence[str]) -> dict[Feature, str]:
    """The feature of having several responses, if these are several."""
    wording = f"{Feature.RESPONSES} ({listed(responses)})"
    return {Feature.RESPONSES: wording} if len(responses) > 1 else {}
