"""Data that the tests share. Most use bdendo's shape, so that each method compiles once."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from rrjax import MatchedData, RrjaxWarning
from rrjax.datasets import load_diabetes11
from rrjax.reference.matched_mle import split_sets

DATA = Path(__file__).parents[1] / "data"
EXPOSURES = ["gall", "hyp", "ob", "est", "non"]
THEMES = {"condition": ["gall", "hyp", "ob"], "drug": ["est", "non"]}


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


def reference_data(frame, model):
    """The data of one model in a clogit.json or posterior.json."""
    themes = pd.DataFrame(model["W"], model["exposures"], model["themes"]) if model.get("W") else None
    columns = {name: model[name] for name in ("case", "exposures", "confounders")}
    return quietly(MatchedData.from_frame, frame, strata=model["set"], themes=themes, scale="none", **columns)


def reference_sets(data):
    """The sets for `rrjax.reference`, on the working scale and in the order of `data.set_labels`."""
    rows = data.rows
    return split_sets(rows.x, rows.case, rows.set_index, rows.offset)
