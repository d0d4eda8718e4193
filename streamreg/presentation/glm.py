"""What a summary says of a generalised linear model as a whole."""

from streamreg.estimation.inference import FTest
from streamreg.irls.estimate import GLMEstimate
from streamreg.presentation.summary import number, probability


def glm_facts(estimate: GLMEstimate, overall: FTest, explained: float) -> list[tuple[str, str]]:
    """`explained` is the share of the null deviance."""
    family, measures = estimate.family, estimate.goodness_of_fit
    dispersion = measures["pearson_chi2"] / estimate.df_resid
    return [
        ("Family and link", f"{family.name}, {family.link}"),
        ("Deviance", number(measures["deviance"], 10)),
        ("Null deviance", number(measures["null_deviance"], 10)),
        ("Pseudo-R² (deviance)", number(explained)),
        ("Scale" if family.has_scale else "Pearson χ² / df", number(dispersion)),
        (f"Wald χ²({overall.df_num:,})", number(overall.chi2)),
        ("p of χ²", probability(overall.pvalue)),
        ("Log-likelihood", number(measures["llf"], 10)),
        ("AIC", number(measures["aic"], 10)),
        ("BIC", number(measures["bic"], 10)),
        ("Passes", str(estimate.likelihood.passes)),
    ]
