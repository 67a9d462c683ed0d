"""The measures against cases worked by hand, and their errors against the spread of repeated studies."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rrjax.errors import SettingsError
from rrjax.study import Measure, StudyResult
from rrjax.study.engine.records import Fits, Outline, Records

NAN = np.nan


def study_of(truth, cuts=(), **methods):
    """Each method is (estimates, standard errors), replicate by term. Intervals reach two errors out."""
    fits = {}
    for label, (estimate, se) in methods.items():
        estimate = np.array(estimate, float).reshape(len(estimate), -1)
        se = np.array(se, float).reshape(estimate.shape)
        failed = np.isnan(estimate).any(axis=1)
        values = {"estimate": estimate, "se": se, "lower": estimate - 2 * se, "upper": estimate + 2 * se}
        fits[label] = Fits(failed.astype("int8"), np.ones(len(se)), values, (), np.empty((len(se), 0)))
    count, terms = estimate.shape
    records = Records(np.zeros(count, int), np.arange(count), np.tile(truth, (count, 1)), fits, {})
    design = {"type": "ByHand", "settings": {}, "terms": list("abc")[:terms], "groups": {"all": range(terms)}}
    chunks = [records.take(rows) for rows in np.split(np.arange(count), cuts) if len(rows)]
    return StudyResult(Outline(0, count, list(methods), [design], {}), chunks)


def cells(table, method):
    rows = table[table["method"] == method]
    return {
        name: pytest.approx((value, mcse)) for name, value, mcse in rows[["measure", "value", "mcse"]].values
    }


def test_one_term():
    # Errors -1, 0, 1, 4. Intervals (-2, 2), (-1, 3), (1.5, 2.5), (1, 9), for a truth of 1.
    table = study_of([1.0], only=([0, 1, 2, 5], [1, 1, 0.25, 2])).table()
    variances = np.array([1, 1, 0.0625, 4])
    assert cells(table, "only") == {
        "bias": (1, (14 / 12) ** 0.5),
        "empirical_se": ((14 / 3) ** 0.5, (14 / 3) ** 0.5 / 6**0.5),
        "model_se": (1.515625**0.5, (variances.var(ddof=1) / (4 * 4 * 1.515625)) ** 0.5),
        "mse": (4.5, ((3.5**2 + 4.5**2 + 3.5**2 + 11.5**2) / 12) ** 0.5),
        "coverage": (0.75, (0.75 * 0.25 / 4) ** 0.5),
        "width": (4.25, (24.75 / 12) ** 0.5),
        "power": (0.5, 0.25),
    }
    assert table[["n_ok", "n_failed"]].drop_duplicates().values.tolist() == [[4, 0]]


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
    differences = StudyResult(Outline(0, 2, list(both), [design], {}), [records]).differences("wald", "bayes")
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
        tables = [result.table(), result.differences("first", "second")]
        values.append(np.concatenate([table["value"] for table in tables]))
        errors.append(np.concatenate([table["mcse"] for table in tables]))
    ratio = np.mean(errors, axis=0) / np.std(values, axis=0, ddof=1)
    assert len(ratio) == 27
    assert np.abs(ratio - 1).max() < 4 / np.sqrt(2 * studies)


def test_bad_choices_are_named():
    result = study_of([1.0], only=([0, 1], [1, 1]))
    for call in (
        lambda: result.table(by="theme"),
        lambda: result.table(failed="drop"),
        lambda: result.differences("only", "other"),
        lambda: result.replicates("bais"),
    ):
        with pytest.raises(SettingsError, match="must be one of"):
            call()
