import numpy as np
import pytest

from rrjax.sampling.driver import MAX_ROUNDS, Outcome, run_until_precise


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("needed", "budget", "rounds", "precise"),
    [(1, 100, 1, True), (4, 100, 2, True), (30, 100, 3, True), (30, 20, 3, False)],
)
def test_rounds_grow_until_they_are_precise_or_the_budget_is_spent(traced, needed, budget, rounds, precise):
    run = run_until_precise(
        lambda spent, _, thinning: Outcome(spent + thinning, needed / thinning), 0, 1, budget, traced=traced
    )
    assert (run.rounds, run.shortfall <= 1) == (rounds, precise)
    assert run.state == run.spent <= budget


def test_a_shortfall_that_is_unknown_is_never_precise():
    run = run_until_precise(lambda *_: Outcome(0, np.nan, retuned=True), 0, 1, 1000, traced=False)
    assert run.rounds == MAX_ROUNDS
    assert not run.shortfall <= 1
