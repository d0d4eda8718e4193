"""A pickle is for the version that wrote it."""

import pickle

import pytest

import streamreg as sr
from streamreg import version
from tests.reference import refused
from tests.store.samples import rows

MAKERS = {
    "Accumulator": lambda: sr.Accumulator("y ~ x").update(rows(0)),
    "Result": lambda: sr.ols("y ~ x", rows(0)),
    "GroupedResult": lambda: sr.ols_by("y ~ x", rows(0), by="g"),
    "PenalisedResult": lambda: sr.ridge("y ~ x", rows(0), alpha=1.0),
}


@pytest.mark.parametrize("name", MAKERS)
def test_a_pickle_from_another_version_is_refused_before_its_classes_are_sought(name, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(version, "__version__", "9.9")
        data = pickle.dumps(MAKERS[name](), protocol=0)
        assert type(pickle.loads(data)).__name__ == name
    with refused("written by streamreg 9.9"):
        pickle.loads(data.replace(name.encode(), b"Renamed"))


@pytest.mark.parametrize("start", [b"accumulator\nAccumulator", b"results\nResult"])
def test_a_pickle_that_states_no_version_is_refused(start):
    with refused("an earlier version of streamreg"):
        pickle.loads(b"cstreamreg." + start + b"\n)\x81.")
