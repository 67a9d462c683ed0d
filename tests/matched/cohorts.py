"""The cohorts that the tests share, and Cox's likelihood written out risk set by risk set."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from rrjax import CohortData, UnmatchedData
from tests.matched.support import DATA, answers

ANSWERS = answers("cohort/answers.json")
HEART = ["age", "year", "surgery", "transplant"]
THEMES = {"liver": ["bili", "protime"], "metal": ["copper"]}
MODEL = {"exposures": ["bili", "protime", "copper", "ast"], "confounders": ["age"], "themes": THEMES}


def read(name):
    return pd.read_csv(DATA / "cohort" / name / "data.csv")


def pbc():
    """With the extra columns that answers.R makes."""
    frame = read("pbc")
    row = frame.index + 1
    return frame.assign(
        known=np.cos(row),
        w=0.5 + row % 7 / 3,
        clinic=row % 40,
        entry=row % 5 * frame["years"] / 6,
        gappy=frame["copper"].where(row % 4 != 0),
    )


def cohort(frame=None, **options):
    options = {"time": "time", "event": "event"} | MODEL | options
    return CohortData.from_frame(pbc() if frame is None else frame, **options)


def unmatched(frame=None, **options):
    return UnmatchedData.from_frame(pbc() if frame is None else frame, **{"case": "event"} | MODEL | options)


def heart(frame=None, **options):
    options = {"time": "time", "event": "event", "entry": "start", "exposures": HEART} | options
    return CohortData.from_frame(read("heart") if frame is None else frame, **options)


def assert_as_in_r(summary, wanted):
    np.testing.assert_array_less(np.abs(summary["estimate"] - wanted["coef"]) / wanted["se"], 1e-6)
    np.testing.assert_allclose(summary["se"], wanted["se"], rtol=1e-6)


def partial_likelihood(data, beta, weight=None):
    """The value, score and information at working coefficients. `weight` has an entry for each row."""
    rows, (time, entry, stratum, _) = data.rows, data.rows.follow_up
    weight = np.ones(len(time)) if weight is None else weight
    predictor, happens = rows.x @ beta + rows.offset, rows.case & (weight > 0)
    value, score, information = (weight * happens) @ predictor, (weight * happens) @ rows.x, 0
    for group, moment in set(zip(stratum[happens], time[happens], strict=True)):
        at_risk = (stratum == group) & (entry < moment) & (moment <= time) & (weight > 0)
        tied, x = (happens & (time == moment))[at_risk], rows.x[at_risk]
        for rank in range(tied.sum()):
            gone = rank / tied.sum() * (data.recipe.roles.ties == "efron")
            log_risk = predictor[at_risk] + np.log(weight[at_risk] * (1 - gone * tied))
            share, mean_weight = np.exp(log_risk - logsumexp(log_risk)), weight[at_risk][tied].mean()
            value, score = value - mean_weight * logsumexp(log_risk), score - mean_weight * share @ x
            information += mean_weight * (x - share @ x).T * share @ (x - share @ x)
    return value, score, information
