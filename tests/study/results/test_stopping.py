import pytest
from pandas.testing import assert_frame_equal

from rrjax import RrjaxWarning
from rrjax.errors import SettingsError
from rrjax.study import load_study, simulate
from tests.study.toys import DESIGNS, Noisy, Normal, average, wald


def test_each_design_gets_about_the_replicates_that_it_needs_and_a_rerun_none(tmp_path, fits_run):
    result = simulate(DESIGNS[1:], [average], until_mcse={"bias": 0.02}, store=tmp_path)
    bias = result.table().query("measure == 'bias'")
    needed = bias["sd"] ** 2 / 8 / 0.02**2
    assert (bias["mcse"] <= 0.02).all() and (bias["n_ok"] / needed).between(0.75, 1.5).all()
    assert fits_run.pop("average") == bias["n_ok"].sum()
    for again in (
        simulate(DESIGNS[1:], [average], until_mcse={"bias": 0.02}, store=tmp_path),
        load_study(tmp_path),
    ):
        assert_frame_equal(again.table(), result.table(), check_exact=True)
    assert not fits_run


def test_a_proportion_that_has_always_been_1_is_not_taken_for_exact():
    result = simulate(Normal(), [lambda key, x: wald(0, x[0], 99.0)], 10, until_mcse={"coverage": 0.01})
    assert 174 <= result.failures()["n_ok"].item() < 250


def test_falling_short_is_a_warning():
    with pytest.warns(RrjaxWarning, match="Raise `max_replicates`"):
        result = simulate(Normal(), [average], until_mcse={"mse": 1e-6}, max_replicates=150)
    assert result.failures()["n_ok"].item() == 150
    with pytest.warns(RrjaxWarning, match="from 0 fits"):
        assert (
            simulate(Normal(), [Noisy(limit=-99)], until_mcse={"bias": 0.1}).failures()["n_failed"].item()
            == 100
        )


@pytest.mark.parametrize(
    ("targets", "message"), [({"bais": 0.1}, "'bias'"), ({"bias": 0}, "above 0"), (0.1, "must map")]
)
def test_bad_targets_are_named(targets, message):
    with pytest.raises(SettingsError, match=message):
        simulate(Normal(), [average], 3, until_mcse=targets)
