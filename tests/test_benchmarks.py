"""The benchmark's peers answer the same question as streamreg, and a wrong answer is noticed."""

from dataclasses import replace
from importlib import import_module

import pytest

from benchmarks import workloads
from benchmarks.cases import CASES
from benchmarks.measure import difference
from benchmarks.tools import MODULES, ours


@pytest.mark.parametrize("name", ["nulls", "interactions", "weights", "hc1", "groups-100"])
def test_peers_agree(name, tmp_path, monkeypatch):
    monkeypatch.setattr(workloads, "DATA", tmp_path)
    case = CASES[name]
    job = replace(case.job, data=str(replace(case.workload, rows=20_000, files=2).folder()))
    answer = ours.fit(job)
    for peer in case.peers:
        theirs = import_module(f"benchmarks.tools.{MODULES[peer]}").fit(job)
        assert difference(theirs, answer) < case.tolerance
    doubled = {"params": {term: 2 * value for term, value in answer["params"].items()}}
    assert difference(doubled, answer) > case.tolerance
