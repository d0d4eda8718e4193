"""Each pair of options gives the answer of a dense fit in memory, or is refused."""

import json
import random
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from itertools import combinations, product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import streamreg as sr
from streamreg.cli import main
from streamreg.design import scan
from streamreg.passes.blas import single_threaded
from tests import dense
from tests.reference import refused, write_split

ALPHA = 0.02
FILTER = "x > -1.2 and g != 'a'"
FOLLOWING = "x + scale(z) * g + poly(p, 2)"
RESPONSES = {None: "y", "binomial": "flag", "poisson": "visits"}
COVARIANCES = {
    None: {},
    **{f"HC{number}": {"cov_type": f"HC{number}"} for number in range(4)},
    "HAC": {"cov_type": "HAC", "time": "t", "maxlags": 1},
    "long HAC": {"cov_type": "HAC", "time": "t", "maxlags": 25},
    "one way": {"cluster": ["firm"]},
    "two ways": {"cluster": ["region", "year"]},
}
#: The first value of each is the plainest.
CHOICES = {
    "terms": [
        *("x + z", "0 + x + z", "x * g + np.log(p)", "x + g * C(k) + x:z", "x + C(shop)"),
        *(FOLLOWING, "x + bs(p, knots=[4], lower_bound=1, upper_bound=9) + z.fillna(0)"),
    ],
    "family": [None, "binomial", "poisson"],
    "offset": [None, "o"],
    "recency": [None, "window", "half_life"],
    "weights": [None, "w"],
    "frequency": [None, "n"],
    "filter": [None, FILTER],
    "data": ["whole", "gaps"],
    "covariance": list(COVARIANCES),
    "asked_later": [False, True],
    "absorbed": [None, "firm", "firm + year", "region^year + firm"],
    "instruments": [None, "u + v"],
    "by": [None, "zone"],
    "folds": [None, 3, "part"],
    "penalty": [None, "ridge", "lasso", "elastic_net"],
    "submodel": [False, True],
    "responses": ["y", "y + y2"],
    "route": ["call", "stream", "accumulator", "model", "command", "saved by command"],
    "scheduler": ["sync", "threads"],
    "in_place": [False, True],
}
PLAIN = {name: values[0] for name, values in CHOICES.items()}


def can_be_asked(c):
    """Groups and penalties have no sub-models, and no method for another covariance."""
    if c.route == "stream" and (c.asked_later or c.folds == 3):  # Its rows are numbered on.
        return False
    if c.penalty and c.recency and c.route == "command":
        return False
    if c.family and c.submodel and c.route in ("call", "stream"):  # Its result has no such method.
        return False
    return not (((c.by and not c.recency) or c.penalty) and (c.submodel or c.asked_later))


def is_refused(c):
    """What the manual says does not combine."""
    beyond_plain = c.covariance or c.absorbed or c.instruments or c.responses != "y"
    is_single = c.route in ("call", "stream", "command")
    beyond_glm = c.by or c.folds or c.penalty or c.instruments or c.submodel or c.responses != "y"
    has_sums = c.covariance in ("HC0", "HC1", "one way", "two ways") and not c.absorbed
    return bool(
        (c.by and ((beyond_plain and not c.recency) or c.folds or c.penalty))
        or (c.recency and (is_single or not c.by))
        or (c.family and (beyond_glm or c.route in ("stream", "accumulator")))
        or (c.offset and not c.family)
        or (c.route == "stream" and c.covariance and not has_sums)
        or (c.penalty and beyond_plain)
        or (c.folds and (c.absorbed or (not c.penalty and is_single)))
        or (c.covariance in ("HC2", "HC3") and (c.absorbed or c.instruments))
    )


def draw_cases(seed):
    """Every pair of values in a case that works or, if none is found, in a case by itself."""
    rng, cases = random.Random(seed), []
    values = [(name, value) for name in CHOICES for value in CHOICES[name]]
    pairs = [dict(pair) for pair in combinations(values, 2) if pair[0][0] != pair[1][0]]
    rng.shuffle(pairs)

    def works(case):
        return can_be_asked(c := SimpleNamespace(**case)) and not is_refused(c)

    for pair in pairs:
        if any(pair.items() <= case.items() and works(case) for case in cases):
            continue
        case = PLAIN | {"route": rng.choice(CHOICES["route"])} | pair
        mends = [
            case | route | mend | pair
            for route in ({}, {"route": "model"})
            for mend in ({}, {"penalty": "lasso"}, {"family": "poisson"}, {"by": "zone"})
        ]
        case = next(filter(works, mends), case)
        for name, value in rng.sample(values, len(values)) if works(case) else ():
            if works(changed := case | {name: value} | pair):
                case = changed
        cases.append(case)
    return [c for case in cases if can_be_asked(c := SimpleNamespace(**case))]


def write_data(folder, count, seed):
    """Three uneven files, without gaps and with them. Returns the rows of each."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(count, 5)), columns=["x", "z", "u", "v", "noise"])
    for name, levels in {"k": 2, "shop": 28, "firm": 24, "year": 7, "zone": 2, "part": 4}.items():
        rows[name] = rng.integers(levels, size=count) * 3
    rows = rows.assign(
        g=rng.choice(list("abcd"), count),
        region=(rows.firm // 9).astype(str),
        p=rng.uniform(1, 9, count),
        w=rng.choice([0, 0.3, 1, 1.7, 2.5], count),
        n=rng.choice([0, 1, 1, 2, 4], count),
        t=np.arange(count),
        z=rows.z + np.where(rows.index < count // 2, 12, 0),  # Its origin moves.
        d=rows.u - rows.v + rows.noise + rng.normal(size=count),
    )
    rows["y"] = rows.eval("2 + x * (1 + k) + 0.1 * z + d + sin(firm) + noise * (1 + abs(x))")
    rows["y2"] = rows.z - rows.x + rng.normal(size=count)
    rows["o"], rows["flag"] = rows.p / 10, (rng.logistic(size=count) < rows.x / 3).astype(int)
    rows["visits"] = rng.poisson(np.exp(rows.x / 3 + rows.o))
    cuts = [count // 10, count * 2 // 3]
    rows["dealt"] = np.concatenate([np.arange(n) % 3 for n in np.diff([0, *cuts, count])])
    gaps = rows.copy()
    for name in ("y", "y2", "x", "z", "g", "w", "u", "firm", "zone", "part"):
        gaps[name] = gaps[name].mask(rng.random(count) < 0.02)
    for name, own in {"whole": rows, "gaps": gaps}.items():
        write_split(folder / name, own, cuts, row_group_size=count // 4)
    return {"whole": rows, "gaps": gaps}


def formula_of(c, terms):
    parts = [
        f"{c.responses.replace('y', RESPONSES[c.family], 1)} ~ {terms}",
        c.absorbed,
        c.instruments and f"d ~ {c.instruments}",
    ]
    return " | ".join(filter(None, parts))


def expected_of(c, rows):
    covariance = COVARIANCES[c.covariance]
    named = [c.weights, c.frequency, c.by, c.folds, *covariance.get("cluster", ())]
    words = "".join(a if a.isalnum() else " " for a in formula_of(c, c.terms)).split()
    words = [word for word in words if f"{word}.fillna" not in c.terms]
    rows = rows.dropna(subset=[name for name in rows if name in (*words, *named)])
    if c.filter:
        rows = rows.dropna(subset="g").query(c.filter)
    rows = rows.assign(weight=rows.w if c.weights else 1.0).query("weight > 0")
    rows = rows.loc[rows.index.repeat(rows.n if c.frequency else 1)].reset_index(drop=True)
    if c.recency == "window":
        rows = rows.query("zone > 1").reset_index(drop=True)
    if c.recency == "half_life":
        rows["weight"] *= 0.5 ** ((3 - rows.zone) / 2)
    if c.penalty:
        folds = c.folds and rows["dealt" if c.folds == 3 else c.folds].to_numpy()
        return dense.penalised(rows, c.terms, c.penalty, ALPHA, folds)
    if c.by and not c.recency:
        fits = [dense.least_squares(own, "y", c.terms) for _, own in rows.groupby(c.by)]
        by_term = {k: pd.DataFrame([f[k] for f in fits]).to_dict("list") for k in ("params", "bse")}
        table = pd.DataFrame(fits).to_dict("list") | by_term
        # The reference centres within each group, which gives the same residuals.
        return {"ssr": table["ssr"]} if c.terms == FOLLOWING else table
    absorbed = [term.split("^") for term in c.absorbed.split(" + ")] if c.absorbed else ()
    if c.family:
        model = RESPONSES[c.family], c.terms, c.family, c.offset, absorbed
        return dense.generalised(rows, *model, **covariance)
    model = "x" if c.submodel else c.terms, absorbed, c.instruments and c.instruments.split(" + ")
    fits = {y: dense.least_squares(rows, y, *model, **covariance) for y in c.responses.split(" + ")}
    for fit in fits.values() if c.recency == "half_life" else ():
        if not covariance:  # The tests of decay have a reference for its plain errors.
            del fit["bse"]
        if c.terms == FOLLOWING:  # It centres under the decay.
            fits = {y: {"ssr": fit["ssr"]} for y, fit in fits.items()}
    return {"responses": fits} if len(fits) > 1 else fits["y"]


def options_of(c):
    """Those that define the model, and those that are given when its result is asked for."""
    options = {name: getattr(c, name) for name in ("weights", "frequency", "filter", "by", "folds")}
    options |= {"family": c.family, "offset": c.offset, c.recency: c.recency and 2}
    options = {name: value for name, value in options.items() if value}
    covariance = COVARIANCES[c.covariance]
    # A cluster that some rows lack must be named at the start, so that they are left out.
    later = c.asked_later and c.route != "command" and (c.covariance, c.data) != ("one way", "gaps")
    return (options, covariance) if later else (options | covariance, {})


def from_python(c, files, path):
    formula, (options, later) = formula_of(c, c.terms), options_of(c)
    running, submodel = {"scheduler": c.scheduler}, formula_of(c, "x") if c.submodel else None
    if c.route in ("call", "stream"):
        files = map(pq.read_table, files) if c.route == "stream" else files
        if c.family:
            fit = sr.glm(
                formula, files, **options, **running, **{"alpha": ALPHA} if c.penalty else {}
            )
            return (fit.get_robustcov_results(**later) if later else fit).to_dict()
        if c.penalty:
            fit = getattr(sr, c.penalty)(formula, files, alpha=ALPHA, **options, **running)
            return fit.to_dict()
        if c.by:
            return sr.ols_by(formula, files, **options, **running).to_dict()
        fits = sr.ols_many(formula, files, **options, **running)
        fits = {y: f.get_robustcov_results(**later) if later else f for y, f in fits.items()}
        if submodel:
            fits = {y: f.submodel(submodel.replace(c.responses, y, 1)) for y, f in fits.items()}
    else:
        if c.route == "accumulator":
            held = sum(sr.Accumulator(formula, **options).update(f, **running) for f in files[::-1])
        else:
            sr.Model.create(path, formula, **options).update(files[1:], **running)
            (held := sr.Model.open(path)).update(files[0], **running)
        if c.penalty or (c.by and not c.recency):
            return (getattr(held, c.penalty)(alpha=ALPHA) if c.penalty else held.groups()).to_dict()
        fits = held.results(submodel, **later, **running)
    found = {y: fit.to_dict() for y, fit in fits.items()}
    return {"responses": found} if len(found) > 1 else found[RESPONSES[c.family]]


def command(*words, **options):
    """What a command prints as JSON. A refusal is raised."""
    for name, value in options.items():
        text = ",".join(value) if isinstance(value, list) else value
        words += (f"--{name.replace('_', '-')}", *([] if value is True else [text]))
    with redirect_stdout(out := StringIO()), redirect_stderr(errors := StringIO()):
        if main(list(map(str, words))):
            raise sr.StreamregError(errors.getvalue())
    return json.loads(out.getvalue())


def from_commands(c, files, path):
    formula, (options, later) = formula_of(c, c.terms), options_of(c)
    options |= {"scheduler": c.scheduler, "json": True}
    name = c.penalty.replace("_", "-") if c.penalty else None
    later = later | ({"alpha": ALPHA} if c.penalty else {})
    later |= {"submodel": formula_of(c, "x")} if c.submodel else {}
    if c.route == "command":
        if c.penalty and (c.covariance or c.family or c.offset):
            raise sr.StreamregError("The parser of a penalty has no such flags.")
        return command(name or "fit", formula, *files, **options, **later)
    command("fit", formula, *files[1:], save=path, **options)
    command("update", path, files[0], json=True)
    return command(name or "show", path, json=True, **later)


def assert_matches(found, expected, place=""):
    if not isinstance(expected, dict):
        found = np.nan if found is None else found  # JSON's null, for a negative variance
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9, err_msg=place)
        return
    if place.endswith("params"):
        assert found.keys() == expected.keys()
    for key, value in expected.items():
        assert_matches(found[key], value, f"{place} {key}")


def check(c, folder, frames, path):
    files = sorted((folder / c.data).iterdir())
    run = from_commands if "command" in c.route else from_python
    with pytest.MonkeyPatch.context() as patch, single_threaded():
        if c.in_place:
            patch.setattr(scan, "_LARGE_STATE", 0)
        if is_refused(c):
            with pytest.raises(sr.StreamregError):
                run(c, files, path)
        else:
            assert_matches(run(c, files, path), expected_of(c, frames[c.data]))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("combinations")
    return folder, write_data(folder, 2000, seed=0)


def described(c):
    return ", ".join(f"{name}={value}" for name, value in vars(c).items() if value != PLAIN[name])


@pytest.mark.parametrize("case", draw_cases(seed=0), ids=described)
def test_each_pair_is_right_or_refused(case, data, tmp_path):
    check(case, *data, tmp_path / "model")


def test_processes(data, tmp_path):
    case = {name: values[-1] for name, values in CHOICES.items()}
    case |= {name: PLAIN[name] for name in ("by", "folds", "penalty", "route", "in_place")}
    case |= {name: PLAIN[name] for name in ("family", "offset", "recency")}
    case |= {"scheduler": "processes", "responses": "y", "submodel": False, "asked_later": False}
    check(SimpleNamespace(**case), *data, tmp_path / "model")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit y~x DATA --overwrite", "applies to --save"),
        ("fit y~x DATA --folds 3", "this fit has none"),
        ("fit y~x DATA --time t", "only to cov_type 'HAC'"),
        ("fit y~x DATA --cluster firm --maxlags 0", "only to cov_type 'HAC'"),
        ("fit y~x DATA --features z", "not both"),
        ("fit y~x DATA --no-intercept", "goes with target"),
        ("fit y~x DATA --test=", "Cannot test"),
        ("report y~x DATA --folds part --out OUT", "this fit has none"),
        ("report MODEL --weights w --out OUT", "is fixed"),
        ("show MODEL --maxlags 0", "does not go with a fit by group"),
        ("show MODEL --diagnostics", "does not go with a fit by group"),
        ("groups MODEL --filter x>0", "applies to reading data"),
        ("predict MODEL DATA --out OUT --cluster firm", "applies to --interval"),
        ("predict MODEL DATA --out OUT --alpha 0.1", "level of an interval"),
    ],
)
def test_a_flag_that_nothing_would_use_is_refused(words, message, data, tmp_path):
    paths = {"DATA": data[0] / "whole", "MODEL": tmp_path / "model", "OUT": tmp_path / "out"}
    sr.Model.create(paths["MODEL"], "y ~ x", by="zone").update(paths["DATA"])
    with refused(message):
        command(*(paths.get(word, word) for word in words.split()))
    assert not paths["OUT"].exists()


def test_an_option_that_nothing_would_use_is_refused(data):
    rows = data[1]["whole"]
    fit, held = sr.ols("y ~ x", rows), sr.Accumulator("y ~ x").update(rows)
    solves = [held.result, held.results, held.ridge, fit.get_robustcov_results]
    for solve, option in product(solves, ["weights", "filter", "by", "folds", "time", "maxlags"]):
        with refused(option):
            solve(**{option: "w"})
    for call, message in [
        (lambda: sr.ols("y ~ 0 + x", rows, intercept=True), "goes with target"),
        (lambda: held.result(scheduler="thread"), "no scheduler"),
        (lambda: fit.get_robustcov_results("HC1", cov_type="HC3"), "not both"),
        (lambda: fit.get_robustcov_results(storage_options={"anon": True}), "of the fit"),
        (lambda: fit.predict_frame(rows, alpha=0.1), "level of an interval"),
    ]:
        with refused(message):
            call()
