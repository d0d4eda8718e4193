"""What to write in place of the forms that other tools accept. The advice keeps the model."""

import re
from collections.abc import Container

_LEARNED = "needs other rows than its own."
_STORE = "Store its values as columns of the data."
_SEPARATELY = "stands for several models. Fit the largest, and take the others as its sub-models."

#: The functions that are not available, and what follows each one's name in its refusal.
_FUNCTIONS = {
    name: advice
    for names, advice in {
        "C poly bs cr i": "must be a whole term, or a part of an interaction.",
        "factor astype": "is not needed: a category is written C(g), and numbers stay as they are.",
        "relevel": "is written C(g, Treatment('b')).",
        "interaction": "is written C(a):C(b), or a^b among the effects.",
        "mean": "is not available, but x less its mean is center(x).",
        "standardize std sd": "is not available, but x in standard deviations is scale(x).",
        "ns cs": "is written cr(x, df=4, constraints='center').",
        "coalesce nan_to_num": "is written x.fillna(0).",
        "median cc te s lag lead shift diff l f d rank sum cumsum qcut": f"{_LEARNED} {_STORE}",
        "cut": "is written with its edges, as in C((x > 10) + (x > 20)).",
        "min max": f"{_LEARNED} Within a row, use np.minimum(a, b) or np.maximum(a, b).",
        "pmin pmax": "is written np.minimum(a, b) or np.maximum(a, b).",
        "ifelse if_else": "is written np.where(condition, a, b).",
        "ln": "is written log(x).",
        "logit qlogis": "is written log(p / (1 - p)).",
        "expit plogis": "is written I(1 / (1 + exp(-x))).",
        "tolower toupper trimws": "is written lower(g), upper(g) or strip(g).",
        "offset": "is subtracted from the response instead, as in I(y - x) ~ z.",
        "c cbind": "is written y1 + y2 for several responses.",
        "sw sw0 csw csw0 mvsw": _SEPARATELY,
        "sunab": "is not available: it averages over cohorts, which i() does not.",
    }.items()
    for name in names.split()
}

#: Stata's prefixes, and linearmodels' words, which look like the names of columns.
_PREFIXES = {
    "i": "A category is written C({0}).",
    r"i?b\d+": "A reference is written C({0}, Treatment(level)).",
    "c": "A number needs no prefix: write {0}.",
    r"[LFDSlfds]\d*": "Lags, leads and differences need other rows. " + _STORE,
}
_EFFECTS = ("EntityEffects", "TimeEffects", "FixedEffects")


def function_advice(name: str) -> str | None:
    return f"{name}() {_FUNCTIONS[name]}" if name in _FUNCTIONS else None


def column_advice(name: str, columns: Container[str]) -> str | None:
    """For a name that is no column, and for which the nearest column would be another model."""
    if name in _EFFECTS:
        return "Name the columns of the effects after |, as in 'y ~ x | firm + year'."
    prefix, _, rest = name.partition(".")
    found = (advice for pattern, advice in _PREFIXES.items() if re.fullmatch(pattern, prefix))
    advice = next(found, None)
    return advice.format(rest) if advice and rest in columns else None


def syntax_advice(text: str) -> str:
    """For terms that cannot be parsed."""
    if re.search(r"(?:^|[+\s])\([^()]*\|", text):
        return "Random effects, as in (1 | g), are not available."
    if "#" in text:
        return "Stata's a#b is C(a):C(b), a##c.x is C(a)*x, and c.x#c.x is I(x**2)."
    return "Put arithmetic and comparisons inside I(), and unusual column names in `backticks`."
