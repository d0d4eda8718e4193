"""help() and completion show each option, from the definition that checks it."""

import inspect
import pydoc
import re
from typing import Unpack, get_args, get_origin

import jedi
import pytest

import streamreg as sr
from streamreg.api.options import FitOptions

#: Options that a function knows only in order to say where they belong.
ERRORS = {"cov_type", "cluster", "time", "unit", "maxlags"}
RECENCY = {"window", "half_life"}
REFUSED = {
    "glm": {"by", "folds", *RECENCY},
    "ols": {"by", "folds", *RECENCY},
    "ols_many": {"by", "folds", *RECENCY},
    "ols_by": {"folds", "singletons", *ERRORS, *RECENCY},
    "elastic_net": {"by", *ERRORS, *RECENCY},
    "lasso": {"by", "l1_ratio", *ERRORS, *RECENCY},
    "ridge": {"by", "l1_ratio", *ERRORS, *RECENCY},
    "__init__": {"singletons"},
    "create": {"singletons"},
}


def functions_with_options():
    for public in (getattr(sr, name) for name in sr.__all__):
        members = inspect.getmembers(public) if inspect.isclass(public) else [("", public)]
        for _, member in members:
            code = getattr(member, "__code__", None)
            if code and code.co_flags & inspect.CO_VARKEYWORDS and "options" in code.co_varnames:
                yield member


@pytest.mark.parametrize("function", [*functions_with_options()], ids=lambda f: f.__qualname__)
def test_a_signature_lists_the_options_that_its_annotation_unpacks(function):
    annotation = function.__annotations__["options"]
    if isinstance(annotation, str):
        annotation = eval(annotation, function.__globals__)
    assert get_origin(annotation) is Unpack
    (kind,) = get_args(annotation)
    listed = inspect.signature(function).parameters
    assert "options" not in listed
    assert kind.__annotations__.keys() - listed.keys() <= REFUSED.get(function.__name__, set())


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("sr.ols('y ~ x', 'data', clu", "cluster="),
        ("sr.lasso('y ~ x', 'data', stand", "standardize="),
        ("sr.Accumulator('y ~ x', freq", "frequency="),
        ("sr.Model.create('path', 'y ~ x', wei", "weights="),
        ("rows.result(cov", "cov_type="),
    ],
)
def test_a_notebook_completes_options(typed, completed):
    names = {"sr": sr, "rows": sr.Accumulator("y ~ x"), "loaded": (sr.ols, sr.lasso, sr.Model)}
    assert completed in [c.name for c in jedi.Interpreter(typed, [names]).complete()]


def test_the_help_of_ols_explains_each_option():
    words = set(re.findall(r"\w+", sr.ols.__doc__))
    assert FitOptions.__annotations__.keys() - words <= REFUSED["ols"]
    assert "maxlags=None" in pydoc.render_doc(sr.ols)
