"""Data that the tests share. Most use bdendo's shape, so that each method compiles once."""

import json
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

from rrjax import MatchedData, RrjaxWarning
from rrjax.datasets import load_diabetes11
from rrjax.reference.matched_mle import derivatives, split_sets

DATA = Path(__file__).parents[1] / "data"
EXPOSURES = ["gall", "hyp", "ob", "est", "non"]
TERMS = [*EXPOSURES, "age"]
THEMES = {"condition": ["gall", "hyp", "ob"], "drug": ["est", "non"]}


def tiered(names, quick=("full", "reduced", "eb2", "ridge"), slow=()):
    """Each method takes seconds to compile, so the quick tier runs one of each family."""
    marks = dict.fromkeys(quick, ()) | dict.fromkeys(slow, pytest.mark.slow)
    return [pytest.param(name, marks=marks.get(name, pytest.mark.thorough)) for name in names]


def read(name):
    return (
        load_diabetes11().frame if name == "diabetes11" else pd.read_csv(DATA / "matched" / name / "data.csv")
    )


def answers(path):
    return json.loads((DATA / path).read_text())


def awkward(name, **options):
    frame = pd.read_csv(DATA / "awkward" / f"{name}.csv")
    return MatchedData.from_frame(
        frame, case="case", strata="set", exposures=list(frame.columns[2:]), **options
    )


def bdendo():
    """The usable rows, with the extra columns that options.R makes."""
    frame = read("bdendo").dropna(subset=[*EXPOSURES, "age"])
    by_set = frame.groupby("set")["case"]
    frame = frame[(by_set.transform("sum") == 1) & (by_set.transform("size") > 1)]
    return frame.assign(
        row=frame.index + 1,
        known=np.cos(frame.index + 1),
        count=1 + frame["set"] % 3,
        sampling=0.5 + frame["set"] % 7 / 3,
        clinic=frame["set"] % 20,
        dose=frame["cest"].map({0: "none", 1: "low", 2: "high", 3: "high"}),
    ).reset_index(drop=True)


def study(frame=None, **options):
    defaults = {
        "case": "case",
        "strata": "set",
        "exposures": EXPOSURES,
        "confounders": ["age"],
        "themes": THEMES,
    }
    return MatchedData.from_frame(bdendo() if frame is None else frame, **defaults | options)


def quietly(build, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RrjaxWarning)
        return build(*arguments, **options)


def assert_same_arrays(first, second):
    for left, right in zip(jax.tree.leaves(first.arrays), jax.tree.leaves(second.arrays), strict=True):
        np.testing.assert_allclose(left, right, atol=1e-12)


def reference_data(frame, model):
    """The data of one model in a clogit.json or posterior.json."""
    themes = pd.DataFrame(model["W"], model["exposures"], model["themes"]) if model.get("W") else None
    columns = {name: model[name] for name in ("case", "exposures", "confounders")}
    return quietly(MatchedData.from_frame, frame, strata=model["set"], themes=themes, scale="none", **columns)


def reference_sets(data):
    """The sets for `rrjax.reference`, on the working scale and in the order of `data.set_labels`."""
    rows = data.rows
    return split_sets(rows.x, rows.case, rows.set_index, rows.offset)


def make_rows(shapes, terms=3, seed=0):
    rng = np.random.default_rng(seed)
    set_index = np.repeat(np.arange(len(shapes)), [size for _, size in shapes])
    case = np.concatenate([np.arange(size) < cases for cases, size in shapes])
    order = rng.permutation(len(case))
    return rng.normal(size=(len(case), terms)), case[order], set_index[order], rng.normal(size=len(case))


def compiled(function):
    jitted = jax.jit(function)
    return lambda *arguments: jax.device_get(jitted(*arguments))


def log_chances(frame, draws):
    """Each set's log likelihood at each draw, straight from the frame."""
    predictor = frame[TERMS].to_numpy() @ draws.reshape(-1, 6).T
    sets = frame.groupby("set").indices
    case = frame["case"].to_numpy() == 1
    return {
        name: predictor[rows[case[rows]][0]] - logsumexp(predictor[rows], axis=0)
        for name, rows in sets.items()
    }


def penalised_drop(sets, estimate, term, value, penalty=0.5):
    """Twice the fall in the (penalised) log likelihood when one term is held, by SciPy."""

    def loss(coefficients):
        likelihood, _, information = derivatives(sets, coefficients)
        return -likelihood - penalty * np.linalg.slogdet(information)[1]

    others = np.delete(estimate, term)
    if len(others) == 0:
        return 2 * (loss(np.array([value])) - loss(estimate))
    best = min(
        minimize(lambda b: loss(np.insert(b, term, value)), start).fun for start in (others, 0 * others)
    )
    return 2 * (best - loss(estimate))


def small_sets(frame, names):
    return split_sets(frame[names].to_numpy(), frame["case"], frame["set"])


def pairs(differences, **options):
    """Pairs from the case's values less the control's."""
    x = np.stack([differences, 0 * differences], axis=1).reshape(2 * len(differences), -1)
    return quietly(MatchedData.from_arrays, x, np.arange(len(x)) % 2 == 0, np.arange(len(x)) // 2, **options)


MIXTURE = {"metal": ["gall", "lead", "zinc"], "drug": ["est", "non"]}


def measured():
    """bdendo's usable rows with the two continuous exposures that mixture.R makes."""
    frame = bdendo()
    row, case = frame["row"], frame["case"]
    return frame.assign(lead=np.exp(np.cos(row) + case / 3), zinc=40 + 9 * np.sin(2 * row) - 2 * case)


def mixture_study(frame=None, **options):
    options = {"exposures": None, "themes": MIXTURE} | options
    return quietly(study, measured() if frame is None else frame, **options)
