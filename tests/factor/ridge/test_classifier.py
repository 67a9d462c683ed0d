"""The classifier, against classes whose true probabilities are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.datasets import load_iris
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from rrjax import PartialFactorClassifier
from rrjax.errors import DataError, SettingsError


def classes(seed, offsets=(0, 0), strength=1.5, rows=150, columns=60, new=1000):
    """Training X and y; then new rows, and their true probabilities."""
    random = np.random.default_rng(seed)
    factors = random.normal(size=(rows + new, 3))
    X = factors @ random.normal(size=(3, columns)) + 0.5 * random.normal(size=(rows + new, columns))
    truth = special.softmax(strength * factors[:, : len(offsets)] + offsets, axis=1)
    y = (random.random((rows + new, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    return X[:rows], y[:rows], X[rows:], truth[rows:]


@pytest.mark.parametrize("offsets", [(0, 0), (0, -3), (0, 0, -1)], ids=["even", "rare", "three"])
def test_probabilities_are_calibrated_and_near_the_truth(offsets):
    overconfidence, divergence = [], []
    for seed in range(6):
        X, y, new, truth = classes(seed, offsets)
        found = PartialFactorClassifier().fit(X, y).predict_proba(new)
        overconfidence.append(np.mean(found.max(axis=1) - truth[range(len(new)), found.argmax(axis=1)]))
        divergence.append(stats.entropy(truth, found, axis=1).mean())
    assert abs(np.mean(overconfidence)) < 0.01 + 3 * stats.sem(overconfidence)
    # A logistic regression on the true factors would lose about 2 nats a free class, over the rows.
    assert np.mean(divergence) < 3 * 2 * (len(offsets) - 1) / 150


def test_noise_gives_about_the_base_rate_however_many_columns():
    divergence = []
    for seed in range(8):
        X, y, new, truth = classes(seed, (0, -1), strength=0, rows=60, columns=300)
        found = PartialFactorClassifier().fit(X, y).predict_proba(new)
        divergence.append(stats.entropy(truth, found, axis=1).mean())
    # Each fitted number loses half a nat over the rows: the rate, the slope, and five that were tuned.
    assert np.mean(divergence) < 7 / 2 / 60


def test_a_middle_class_is_not_masked_and_a_stratified_splitter_sees_the_classes():
    X, y = load_iris(return_X_y=True)
    assert cross_val_score(PartialFactorClassifier(cv=StratifiedKFold(5)), X, y, cv=3).mean() > 0.93


def test_labels_names_and_covariates_come_through():
    X, y, _, _ = classes(0, (0, 0, 0))
    table = pd.DataFrame(X, range(1000, 1150)).add_prefix("x").assign(sex=["f", "m"] * 75)
    labels = pd.Series(np.array(["pork", "beef", "lamb"])[y], table.index, "category")
    model = PartialFactorClassifier(covariates=["sex"]).fit(table, labels)
    assert list(model.classes_) == list(model.importances().columns) == ["beef", "lamb", "pork"]
    held_out = np.mean(model.classes_[model.cv_probabilities_.argmax(axis=1)] == labels)
    assert 0.55 < held_out <= model.score(table, labels) + 0.02
    with pytest.raises(DataError, match="same order"):
        model.predict(table[["x1", "x0", *table.columns[2:]]])


def test_weights_set_the_population():
    X, y, new, _ = classes(0, strength=0)
    found = PartialFactorClassifier().fit(X, y, np.where(y, 4, 1)).predict_proba(new)
    assert found[:, 1].mean() == pytest.approx(np.average(y, weights=np.where(y, 4, 1)), abs=0.02)


def test_a_curve_separates_rings():
    random = np.random.default_rng(0)
    factors = random.normal(size=(500, 2))
    X, y = (
        factors @ random.normal(size=(2, 30)) + 0.2 * random.normal(size=(500, 30)),
        np.hypot(*factors.T) > 1.2,
    )
    assert PartialFactorClassifier(nonlinear=True).fit(X[:120], y[:120]).score(X[120:], y[120:]) > 0.9


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a"] * 150, "one class"),
        (np.linspace(0, 1, 150), "continuous"),
        (["a", "b", None] * 50, r"missing \(NaN\) in row 2"),
        ([0, 1] * 70, "150 rows and y has 140"),
    ],
)
def test_bad_labels_are_named(y, message):
    with pytest.raises(DataError, match=message):
        PartialFactorClassifier().fit(classes(0)[0], y)


def test_folds_must_test_every_class():
    with pytest.raises(SettingsError, match="class 'a'"):
        PartialFactorClassifier(cv=[(range(100), range(100, 150))]).fit(
            classes(0)[0], ["a"] * 50 + ["b"] * 100
        )


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_estimator_checks():
    check_estimator(PartialFactorClassifier())
