"""The measures against cases worked by hand, and their errors against the spread of repeated studies."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rrjax.errors import SettingsError
from rrjax.study import Measure, StudyResult
from rrjax.study.engine.records import Fits, Outline, Records

NAN = np.nan


def study_of(truth, cuts=(), returned=("estimate", "se", "lower", "upper"), **methods):
    """Each method is (estimates, standard errors), replicate by term. Intervals reach two errors out.

    P-values are those of a t statistic with 5 degrees of freedom.
    """
    fits = {}
    for label, (estimate, se) in methods.items():
        estimate = np.array(estimate, float).reshape(len(estimate), -1)
        se = np.array(se, float).reshape(estimate.shape)
        failed = np.isnan(estimate).any(axis=1)
        values = {"estimate": estimate, "se": se, "lower": estimate - 2 * se, "upper": estimate + 2 * se}
        values["p_value"] = 2 * stats.t.sf(np.abs(estimate / se), 5) if "p_value" in returned else None
        values = {name: values[name] for name in returned}
        fits[label] = Fits(failed.astype("int8"), np.ones(len(se)), values, (), np.empty((len(se), 0)))
    count, terms = estimate.shape
    records = Records(np.zeros(count, int), np.arange(count), np.tile(truth, (count, 1)), fits, {})
    design = {"type": "ByHand", "settings": {}, "terms": list("abc")[:terms], "groups": {"all": range(terms)}}
    chunks = [records.take(rows) for rows in np.split(np.arange(count), cuts) if len(rows)]
    return StudyResult(
        Outline(0, [count], list(methods), [design], []), [p for c in chunks for p in c.pieces()]
    )


def cells(table, method):
    rows = table[table["method"] == method]
    return {
        name: pytest.approx((value, mcse)) for name, value, mcse in rows[["measure", "value", "mcse"]].values
    }


def test_one_term():
    # Errors -1, 0, 1, 4. Intervals (-2, 2), (-1, 3), (1.5, 2.5), (1, 9), for a truth of 1.
    table = study_of([1.0], only=([0, 1, 2, 5], [1, 1, 0.25, 2])).table()
    variances = np.array([1, 1, 0.0625, 4])
    found = cells(table, "only")
    assert found.pop("model_se_relative_error").expected[0] == pytest.approx(
        100 * (1.515625 / (14 / 3)) ** 0.5 - 100
    )
    assert found == {
        "bias": (1, (14 / 12) ** 0.5),
        "relative_bias": (1, (14 / 12) ** 0.5),
        "empirical_se": ((14 / 3) ** 0.5, (14 / 3) ** 0.5 / 6**0.5),
        "model_se": (1.515625**0.5, (variances.var(ddof=1) / (4 * 4 * 1.515625)) ** 0.5),
        "mse": (4.5, ((3.5**2 + 4.5**2 + 3.5**2 + 11.5**2) / 12) ** 0.5),
        "coverage": (0.75, (0.75 * 0.25 / 4) ** 0.5),
        "bias_eliminated_coverage": (1, 0),
        "width": (4.25, (24.75 / 12) ** 0.5),
        "power": (0.5, 0.25),
    }
    assert table[["n_ok", "n_failed"]].drop_duplicates().values.tolist() == [[4, 0]]


def published(estimate, se, truth, reference, level):
    """Table 6 of Morris, White and Crowther (2019), with rsimsum's relative bias and its percentages."""
    n, z, error = len(estimate), stats.norm.ppf((1 + level) / 2), estimate - truth
    empirical, model = estimate.std(ddof=1), np.sqrt(np.mean(se**2))
    of_variance = np.var(se**2, ddof=1) / (4 * n)
    gain, rho = reference.var(ddof=1) / empirical**2, np.corrcoef(reference, estimate)[0, 1]

    def share(hits):
        return hits.mean(), np.sqrt(hits.mean() * (1 - hits.mean()) / n)

    return {
        "bias": (error.mean(), stats.sem(estimate)),
        "relative_bias": (error.mean() / truth, stats.sem(error / truth)),
        "empirical_se": (empirical, empirical / np.sqrt(2 * (n - 1))),
        "mse": (np.mean(error**2), stats.sem(error**2)),
        "relative_precision": (100 * (gain - 1), 200 * gain * np.sqrt(round(1 - rho**2, 14) / (n - 1))),
        "model_se": (model, np.sqrt(of_variance) / model),
        "model_se_relative_error": (
            100 * (model / empirical - 1),
            100 * model / empirical * np.sqrt(of_variance / model**4 + 1 / (2 * (n - 1))),
        ),
        "coverage": share(np.abs(error) <= z * se),
        "bias_eliminated_coverage": share(np.abs(estimate - estimate.mean()) <= z * se),
        "power": share(np.abs(estimate) >= z * se),
        "width": (2 * z * se.mean(), 2 * z * stats.sem(se)),
    }


@pytest.mark.parametrize(("count", "level", "reference"), [(300, 0.95, None), (9000, 0.8, "second")])
def test_an_estimate_and_its_standard_error_give_rsimsums_measures(count, level, reference):
    random = np.random.default_rng(count)
    first = random.normal(0.9, 0.4, count)
    fits = {
        "first": (first, random.uniform(0.2, 0.5, count)),
        "second": (0.6 * first + random.normal(0, 0.1, count), random.uniform(0.2, 0.4, count)),
    }
    table = study_of([0.7], [100], ("estimate", "se"), **fits).table(level=level, reference=reference)
    for label, fit in fits.items():
        assert cells(table, label) == published(*fit, 0.7, fits[reference or "first"][0], level)


def test_a_p_value_decides_power_unless_there_is_an_interval():
    # Statistics of 2.2 and 3 exclude 0 from a normal interval, but only 3 is beyond the t's 2.57.
    fit = np.array([[2.2, 0], [3, 2.2], [1, 3], [0.5, 1]]), np.ones((4, 2))
    for returned, share in [
        (["p_value"], 0.25),
        (["estimate", "se", "p_value"], 0.25),
        (["estimate", "se"], 0.5),
        (["estimate", "lower", "upper", "p_value"], 0.5),
    ]:
        found = cells(study_of([1.0, 0], (), returned, only=fit).table(), "only")
        assert found["power"].expected[0] == found["false_positive_rate"].expected[0] == share
        assert ("coverage" in found) == ("estimate" in returned)
    assert cells(study_of([1.0, 0], (), ["p_value"], only=fit).table(level=0.9), "only")["power"] == (
        0.5,
        0.25,
    )


def test_relative_precision_is_taken_on_the_data_sets_that_both_fitted():
    result = study_of([0.0], first=([1, 3, 5, NAN], [1] * 4), second=([1, 2, 3, 50], [1] * 4))
    assert cells(result.table(), "second")["relative_precision"] == (300, 0)


def test_a_group_is_averaged_within_each_replicate():
    # With errors of 1, an estimate beyond 2 is selected: {a, b}, {a}, {} and {b, c}. Only a has an effect.
    estimates = [[3, 3, 0], [4, 1, 1], [1, 0, 1], [0, -4, 6]]
    result = study_of([2.0, 0, 0], only=(estimates, np.ones((4, 3))))
    found = cells(result.table(), "only")
    assert found["power"] == (0.5, 0.25)
    assert found["false_positive_rate"] == (0.375, np.std([0.5, 0, 0, 1]) / 2)
    assert found["fdr"] == (0.375, np.std([0.5, 0, 0, 1]) / 2)
    assert found["empirical_se"].expected[0] == pytest.approx(((10 + 26 + 22) / 9) ** 0.5)
    assert result.replicates("fdr")["score"].tolist() == [0.5, 0, 0, 1]
    by_term = result.table(by="term").set_index(["measure", "group"])["value"]
    assert by_term["bias"].to_dict() == {"a": 0, "b": 0, "c": 2}
    assert by_term["false_positive_rate"].to_dict() == {"b": 0.5, "c": 0.25}


def test_a_fixed_coefficient_is_a_point_and_a_withheld_interval_is_missing():
    result = study_of(
        [1.0, 0],
        fixed=(np.zeros((3, 2)), np.full((3, 2), NAN)),
        shy=(np.ones((3, 2)), [1, 1, 1, 1, NAN, NAN]),
    )
    table = result.table(by="term").set_index(["method", "measure", "group"]).sort_index()
    assert table.loc[("fixed", "coverage"), "value"].tolist() == [0, 1]
    assert table.loc[("fixed", "bias_eliminated_coverage"), "value"].tolist() == [1, 1]
    assert not {"model_se_relative_error", "relative_precision"} & set(table.loc["fixed"].index.unique(0))
    assert table.loc[("fixed", "power", "a"), "value"] == 0
    assert table.loc[("shy", "coverage", "a"), ["value", "n_ok"]].tolist() == [1, 2]
    assert table.loc[("shy", "bias", "a"), "n_ok"] == 3
    planning = result.table(failed="not_selected").query("method == 'shy' and measure == 'power'")
    assert planning["n_ok"].tolist() == [3]
    assert result.failures()["n_no_interval"].tolist() == [0, 1]


def test_failed_fits_and_paired_differences():
    result = study_of([3.0], first=([3, 5, 1, NAN], [1, 1, 1, NAN]), second=([1, 4, 1, 10], [1] * 4))
    assert cells(result.table(), "second")["bias"].expected[0] == 1
    assert cells(result.table(failed="omit_replicate"), "second")["bias"] == (-1, 1)
    assert cells(result.table(), "first")["power"].expected[0] == pytest.approx(2 / 3)
    assert cells(result.table(failed="not_selected"), "first")["power"] == (0.5, 0.25)

    differences = result.differences("first", "second")
    assert cells(differences, "first")["bias"] == (1, 3**-0.5)
    assert cells(differences, "first")["empirical_se"].expected[0] == pytest.approx(2 - 3**0.5)
    power = differences.set_index("measure").loc["power"]
    assert power[["n_ok", "n_failed", "lowest", "highest"]].tolist() == [3, 1, 0, 0.25]
    assert power["value"] == pytest.approx(1 / 3)
    assert differences.set_index("measure")["lowest"].isna()["bias"]


def test_a_measure_at_a_cutoff_is_set_against_one_without():
    def fits(cutoffs, scores):
        measures = tuple(Measure("sensitivity", "all", cutoff, "proportion") for cutoff in cutoffs)
        return Fits(np.zeros(2, "int8"), np.ones(2), {}, measures, np.array(scores, float))

    both = {"bayes": fits([0.8, 0.95], [[1, 1], [1, 0]]), "wald": fits([None], [[0], [1]])}
    design = {"type": "ByHand", "settings": {}, "terms": [], "groups": {}}
    records = Records(np.zeros(2, int), np.arange(2), np.empty((2, 0)), both, {})
    differences = StudyResult(Outline(0, [2], list(both), [design], []), [*records.pieces()]).differences(
        "wald", "bayes"
    )
    assert differences[["cutoff", "value"]].values.tolist() == [[0.8, -0.5], [0.95, 0]]


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**31), st.lists(st.integers(0, 30), max_size=5).map(sorted), st.sampled_from([0, 1e7]))
def test_summaries_do_not_depend_on_chunks_or_lose_precision(seed, cuts, shift):
    estimate = np.random.default_rng(seed).normal(size=30)
    estimate[seed % 30] = NAN
    found = cells(study_of([0.0], cuts, only=(estimate + shift, np.ones(30))).table(), "only")
    spread = np.nanstd(estimate, ddof=1)
    assert found["bias"] == (np.nanmean(estimate) + shift, spread / 29**0.5)
    assert found["empirical_se"] == (spread, spread / 56**0.5)


def test_monte_carlo_errors_match_the_spread_of_repeated_studies():
    random, studies, truth = np.random.default_rng(0), 200, np.array([1.5, 0, 0])
    values, errors = [], []
    for _ in range(studies):
        first = truth + random.normal(size=(300, 1)) + random.normal(size=(300, 3))
        second = 0.7 * first + 0.5 * random.normal(size=(300, 3))
        se = random.uniform(0.5, 1.5, (300, 3))
        result = study_of(
            truth, first=(first, se), second=(second, 0.6 * se + random.uniform(0, 0.2, (300, 1)))
        )
        table = result.table().query("measure != 'relative_precision' or method == 'second'")
        tables = [table, result.differences("first", "second")]
        values.append(np.concatenate([table["value"] for table in tables]))
        errors.append(np.concatenate([table["mcse"] for table in tables]))
    ratio = np.mean(errors, axis=0) / np.std(values, axis=0, ddof=1)
    assert len(ratio) == 36
    assert np.abs(ratio - 1).max() < 4 / np.sqrt(2 * studies)


def test_bad_choices_are_named():
    result = study_of([1.0], only=([0, 1], [1, 1]))
    for call in (
        lambda: result.table(by="theme"),
        lambda: result.table(failed="drop"),
        lambda: result.differences("only", "other"),
        lambda: result.replicates("bais"),
        lambda: result.table(reference="other"),
    ):
        with pytest.raises(SettingsError, match="must be one of"):
            call()
