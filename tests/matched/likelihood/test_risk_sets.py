"""Cox's likelihood against the sum over each risk set, written out."""

import jax
import numpy as np
import pandas as pd
import pytest

from rrjax import CohortData
from rrjax.matched.data.kinds.follow_up import FollowUp
from rrjax.matched.data.kinds.packing import _chains
from rrjax.matched.likelihood import conditional as likelihood
from rrjax.matched.results.export import pointwise_log_likelihood
from tests.matched.cohorts import partial_likelihood
from tests.matched.support import compiled

pytestmark = pytest.mark.usefixtures("float64")
BETA = np.array([0.5, -1.0, 0.2])
EVERYTHING = {"entry": "entry", "time": "week", "strata": "site", "offset": "known", "id": "id"}
LAYOUTS = [
    pytest.param(EVERYTHING, id="everything"),
    pytest.param(
        {"time": "week", "strata": "site", "ties": "breslow"}, id="breslow", marks=pytest.mark.thorough
    ),
    pytest.param({"time": "time"}, id="plain", marks=pytest.mark.slow),
]


def simulated(rows=90, **options):
    """Each of a person's two rows is at another site, so they never overlap."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["a", "b", "c", "known"])
    frame = frame.assign(time=rng.uniform(0, 20, rows), event=rng.random(rows) < 0.6, site=frame.index % 2)
    frame = frame.assign(week=np.ceil(frame["time"]), id=frame.index // 2)
    frame["entry"] = np.floor(frame["time"] * rng.random(rows) ** 0.5)
    return CohortData.from_frame(frame, event="event", exposures=["a", "b", "c"], **options)


def members(group, beta):
    groups, predictor = (group,), group.predictor(beta)
    return {
        "value": likelihood.log_likelihood(groups, beta),
        "score": likelihood.score(groups, beta),
        "information": likelihood.information(groups, beta),
        "gradient": jax.grad(likelihood.log_likelihood, 1)(groups, beta),
        "unit_scores": group.unit_scores(predictor),
        "chains": group.value_and_residual(jax.numpy.stack([0 * predictor, predictor], axis=-1)),
    }


on_cpu = compiled(members)


def assert_right(find, data, size):
    (group,) = data.arrays.groups
    weight = np.arange(len(data.set_labels)) % 4 * 0.7  # a weight of zero leaves a person out
    group = group.replace(weight=np.where(data.slots < 0, 0, weight[data.slots]))
    found = find(group, size * BETA)
    value, score, information = partial_likelihood(data, size * BETA, weight[data.rows.set_index])
    pairs = [
        (found["value"], value),
        (found["chains"][0][1], value),
        (found["information"], information),
        *((found[name], score) for name in ("score", "gradient")),
        (group.weight @ found["unit_scores"], score),
        (found["chains"][1][:, 1] @ group.x, score),
    ]
    for ours, wanted in pairs:
        np.testing.assert_allclose(ours, wanted, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("options", LAYOUTS)
@pytest.mark.parametrize("size", [0, 1, 30, 1e4])
def test_value_and_derivatives_stay_accurate_however_large_the_effects(options, size):
    assert_right(on_cpu, simulated(**options), size)


@pytest.mark.slow
def test_an_accelerator_and_columns_in_parts_give_the_same_sums(accelerator, monkeypatch):
    monkeypatch.setattr("rrjax.matched.likelihood.running_sums.VALUES_AT_ONCE", 200)
    accelerator()
    assert_right(compiled(lambda *arguments: members(*arguments)), simulated(**EVERYTHING), 30)


@pytest.mark.parametrize("seed", range(20))
def test_the_chains_and_blocks_are_those_of_the_risk_sets(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(2, 70)
    time, event, stratum = rng.integers(1, 30, rows), rng.random(rows) < 0.5, rng.integers(0, 2, rows)
    entry, event[0] = time - rng.integers(1, [3, 30, 1000][seed % 3], rows), True
    follow_up, order = FollowUp(time, entry, stratum, np.arange(rows)), np.lexsort((-time, stratum))
    when, where = time[order][event[order]], stratum[order][event[order]]
    at_risk = (stratum[:, None] == where) & (entry[:, None] < when) & (when <= time[:, None])

    chains, reached = _chains(*follow_up.ranges(event), len(when) + 1), np.zeros((rows, len(when) + 1), int)
    chain, cells = np.cumsum(chains.first), np.arange(len(chains.first))
    for joins in chains.joins:
        row, cell = np.nonzero((chain == chain[joins, None]) & (cells >= joins[:, None]))
        np.add.at(reached, (row, cell if chains.event is None else chains.event[cell]), 1)
    np.testing.assert_array_equal(reached[:, :-1], at_risk)

    linked = (at_risk @ at_risk.T) | np.eye(rows, dtype=bool)
    blocks = follow_up.blocks(event)
    np.testing.assert_array_equal(blocks[:, None] == blocks, np.linalg.matrix_power(linked, 128))
    assert len(set(blocks)) == blocks.max() + 1


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        pytest.param(
            EVERYTHING, 2e-3, marks=pytest.mark.thorough
        ),  # Efron's ties are allowed for to first order
        pytest.param(EVERYTHING | {"ties": "breslow"}, 2e-4, marks=pytest.mark.slow),
        pytest.param({"time": "time"}, 2e-4, marks=pytest.mark.slow),
    ],
)
def test_a_held_out_person_leaves_every_risk_set(options, tolerance):
    data = simulated(**options)
    people = np.arange(len(data.set_labels))
    without = [partial_likelihood(data, BETA, 1.0 * (data.rows.set_index != each))[0] for each in people]
    wanted = partial_likelihood(data, BETA)[0] - np.array(without)
    np.testing.assert_allclose(pointwise_log_likelihood(data, BETA), wanted, atol=tolerance)
