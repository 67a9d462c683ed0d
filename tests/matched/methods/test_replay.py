"""Answers from R's clogit and from JAGS, replayed through the public interface."""

import numpy as np
import pandas as pd
import pytest

import rrjax
from rrjax.reference.matched_mle import full_mle, reduced_mle
from tests.matched.support import DATA, answers, read, reference_data, reference_sets

LONG = {"flchain", "lasso", "two_stage"}


def models(file):
    return [
        pytest.param(
            path.parent.name,
            model,
            id=f"{path.parent.name}-{model['name']}",
            marks=[pytest.mark.thorough] if LONG & {path.parent.name, model["name"]} else [],
        )
        for path in sorted(DATA.glob(f"matched/*/{file}"))
        for model in answers(path)["models"]
    ]


def check_clogit(frame, model):
    data = reference_data(frame, model)
    fit = rrjax.fit(data, model["kind"])
    table = fit.summary()
    if model["kind"] == "reduced":
        np.testing.assert_allclose(table["estimate"][model["exposures"]], model["beta_reduced"], rtol=1e-7)
        table = pd.concat([fit.theme_effects(), table.loc[model["confounders"]]])
    else:
        se = np.array(model["se"])
        np.testing.assert_allclose(
            (fit.covariance().to_numpy() - model["vcov"]) / np.outer(se, se), 0, atol=1e-6
        )
    gap = np.abs((table["estimate"] - model["coef"]) / model["se"]).max()
    assert gap < 1e-6
    np.testing.assert_allclose(table["se"], model["se"], rtol=1e-6)
    assert fit.log_likelihood == pytest.approx(model["loglik"], abs=1e-7)
    assert data.usage[:3] == tuple(model[f"n_{name}_informative"] for name in ("rows", "sets", "cases"))
    return gap


def check_posterior(frame, model):
    """The largest gap in Monte Carlo errors, over means, medians, tail quantiles and P(effect > 0)."""
    fit = rrjax.fit(reference_data(frame, model), model["name"], seed=1)
    ess, gaps = fit.summary()["ess"].min(), []
    blocks = {"beta": fit.draws("beta"), "confounder": fit.draws("confounders")}
    blocks |= {"gamma": fit.draws("gamma")} if model["gamma"] else {}
    blocks |= {f"{name}2": fit.draws(name) ** 2 for name in ("sigma", "theta") if model[f"{name}2"]}
    for name, draws in blocks.items():
        jags = {key: np.array(value) for key, value in model[name].items()}
        # The method promises an effective size of 1,000 for the scales, and reports it for the coefficients.
        error = np.sqrt(1 / (ess if name in ("beta", "confounder") else 1000) + 1 / model["min_ess"])
        draws = draws.reshape(-1, len(jags["names"]))
        gaps.append((draws.mean(axis=0) - jags["mean"]) / (jags["sd"] * error))
        for key, share in [("q025", 0.025), ("q50", 0.5), ("q975", 0.975)]:
            gaps.append(((draws < jags[key]).mean(axis=0) - share) / (np.sqrt(share * (1 - share)) * error))
        share = jags["p_positive"]
        gaps.append(((draws > 0).mean(axis=0) - share) / (np.sqrt(share * (1 - share) + 1e-3) * error))
    gap = np.abs(np.concatenate(gaps)).max()
    assert gap < 4
    return gap


@pytest.mark.parametrize(("name", "model"), models("clogit.json"))
def test_estimates_match_clogit(name, model):
    check_clogit(read(name), model)


@pytest.mark.parametrize(("name", "model"), models("posterior.json"))
def test_posteriors_match_jags(name, model):
    check_posterior(read(name), model)


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["JAX"], indirect=True)
@pytest.mark.parametrize(
    ("name", "model"), [pytest.param(*each.values, id=each.id) for each in models("posterior.json")]
)
def test_posteriors_match_jags_without_the_native_loop(loop, name, model):
    check_posterior(read(name), model)


@pytest.mark.parametrize(
    "model", answers("awkward/large_sets.json").values(), ids=lambda model: model["data_file"]
)
def test_large_sets_get_the_exact_answer(model):
    data = reference_data(pd.read_csv(DATA / "awkward" / model["data_file"]), model)
    fit, reference = rrjax.fit(data, "full"), full_mle(reference_sets(data))
    table = fit.summary()
    for estimate, se, value in [
        (table["estimate"], table["se"], fit.log_likelihood),
        (reference.coefficients, np.sqrt(np.diag(reference.covariance)), reference.log_likelihood),
    ]:
        np.testing.assert_allclose((estimate - np.array(model["coef"])) / model["se"], 0, atol=1e-6)
        np.testing.assert_allclose(se, model["se"], atol=1e-7)  # stored to seven decimals
        assert value == pytest.approx(model["loglik"], abs=1e-6)


@pytest.mark.parametrize(("name", "model"), models("clogit.json"))
def test_numpy_reference_matches_clogit(name, model):
    sets = reference_sets(reference_data(read(name), model))
    found = full_mle(sets) if model["kind"] == "full" else reduced_mle(sets, np.array(model["W"], float))
    np.testing.assert_allclose((found.coefficients - model["coef"]) / model["se"], 0, atol=1e-6)
    np.testing.assert_allclose(np.sqrt(np.diag(found.covariance)), model["se"], rtol=1e-6)
