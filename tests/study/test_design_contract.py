"""What every design owes to the engine, checked on each built-in one and on a user's plain dataclass."""

import pickle

import jax
import numpy as np
import pytest

import rrjax
from rrjax.core.user_code.tracing import abstract_key
from rrjax.study import Design, make_dataset
from rrjax.study.engine import programs
from rrjax.study.engine.design import as_design
from rrjax.study.engine.identity import FIRST_SETTINGS, describe
from rrjax.study.engine.planning import plan_study
from rrjax.study.simulation import resolve
from tests.study.stores import make
from tests.study.toys import marked

DESIGNS = make.designs() | {
    "cohort": rrjax.CohortDesign([0.5, 0], 30, dropout=0.2),
    "nested": rrjax.NestedCaseControlDesign([0.5, 0], 30, sets=10, controls=2),
    "unmatched": rrjax.UnmatchedDesign([0.5, 0], 30, prevalence=0.3),
}
METHODS = {"factor regression": "nig", "weak factor": "one_factor", "a user's": make.jittered}


def test_every_built_in_design_is_checked_here_and_has_its_first_settings_recorded():
    exported = [getattr(rrjax, name) for name in rrjax.__all__]
    built_in = {each for each in exported if isinstance(each, type) and Design in each.__mro__[1:]}
    assert built_in == set(map(type, DESIGNS.values())) - {make.Skewed}
    assert {kind.__name__ for kind in built_in} <= FIRST_SETTINGS.keys()


@pytest.mark.parametrize("name", marked(DESIGNS))
def test_the_contract(name, float64):
    design = DESIGNS[name]
    travelled = pickle.loads(pickle.dumps(design))
    assert describe(travelled) == describe(design)
    first, again, other = make_dataset(design), make_dataset(travelled), make_dataset(design, 1)
    leaves = [
        np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(each.data)]) for each in (first, again, other)
    ]
    assert np.isfinite(leaves[0]).all()
    assert np.array_equal(leaves[0], leaves[1]) and not np.array_equal(leaves[0], leaves[2])

    # Its numbers can be traced, so a grid over them compiles once, and it passes the checks on users' code.
    parts = programs.split_design(design)._replace(built_in=False)
    parts.draw_program()
    programs.check_repeatable(design)
    if name == "prior":  # `calibrate` scores this one
        assert as_design(design).statistics(first.truth, first.data)["log_likelihood"] < 0
        return

    method = resolve(design, METHODS.get(name, "full"))
    outline, [family] = plan_study([design], [{"m": method}], 1, 0, stored=True)
    terms = outline.designs[0]["terms"]
    assert family.n_terms or as_design(design).has_measures
    assert first.frame is None or set(terms) <= set(first.frame.columns)
    assert first.frame is not None or name == "a user's"
    if score := family.scores.get("m"):
        fit = jax.eval_shape(lambda key: method(key, first.data)[:2], abstract_key())
        [(measures, scores)] = jax.eval_shape(score, parts.shared, parts.own, fit, first.truth).items()
        assert scores.shape == (len(measures),) != (0,)
