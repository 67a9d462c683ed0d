"""The test of proportional hazards, against R's cox.zph and by simulation."""

import numpy as np
import pandas as pd
import pytest

import rrjax
from rrjax import CohortData, proportional_hazards_test
from rrjax.errors import SettingsError
from tests.matched.cohorts import ANSWERS, pbc, read
from tests.matched.support import study

FORMULAS = {
    "rows": "Surv(start, time, event) ~ age + year + surgery + transplant",
    "plain": "Surv(time, event) ~ age + bili + protime + factor(edema)",
    "strata": "Surv(entry, years, event) ~ age + bili + strata(sex)",
}


@pytest.mark.parametrize(
    "name", ["rows", *(pytest.param(name, marks=pytest.mark.slow) for name in ("plain", "strata"))]
)
def test_the_statistics_are_those_of_cox_zph(name):
    fit = rrjax.fit(
        CohortData.from_formula(FORMULAS[name], read("heart") if name == "rows" else pbc()), "full"
    )
    for transform, wanted in ANSWERS[name]["zph"].items():
        table = proportional_hazards_test(fit, transform=transform)
        np.testing.assert_allclose(table["statistic"], wanted, rtol=1e-6)
    assert table["df"].iloc[:-1].sum() == table.loc["GLOBAL", "df"] == len(fit.data.terms)


def test_other_fits_are_refused():
    with pytest.raises(SettingsError, match="a fit of 'full' to CohortData"):
        proportional_hazards_test(rrjax.fit(study(), "full"))


@pytest.mark.slow
def test_with_sampling_weights_it_keeps_its_level_and_finds_a_drift():
    rng = np.random.default_rng(0)

    def case_cohort(shape):
        x = rng.integers(0, 2, 3000)
        time = rng.exponential(size=3000) ** np.where(x, 1 / shape, 1) * np.exp(-0.5 * x)
        frame = pd.DataFrame({"x": x, "time": time.clip(max=0.1), "event": time < 0.1})
        frame = frame.assign(w=np.where(frame["event"], 1, 1 / 0.15))[
            frame["event"] | (rng.random(3000) < 0.15)
        ]
        data = CohortData.from_formula("Surv(time, event) ~ x", frame, weights="w")
        return proportional_hazards_test(rrjax.fit(data, "full")).loc["x"]

    rejected = np.mean([case_cohort(1)["p_value"] < 0.05 for _ in range(400)])
    assert abs(rejected - 0.05) < 3 * np.sqrt(0.05 * 0.95 / 400)
    drifting = pd.DataFrame([case_cohort(1.7) for _ in range(20)])
    assert (drifting["p_value"] < 0.05).mean() >= 0.8
    assert (drifting["trend"] == "rising").all()
