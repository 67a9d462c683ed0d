"""The partial factor paper's simulation (its Table 1): prediction when y follows strong or weak factors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from rrjax.core.checks import whole_number
from rrjax.core.method import MethodLike
from rrjax.factor.limits import MIN_ROWS, check_size
from rrjax.study.engine.design import Design, Measure, Plan, Scores
from rrjax.study.engine.programs import call_compiled
from rrjax.study.regression_methods import METHODS, RegressionData, look_up
from rrjax.study.results.result import StudyResult

NOISE_SCALE = 0.1
T_DEGREES = 5
MSE = Measure("test_mse")
BEST = Measure("best", kind="proportion")
EXCESS = Measure("relative_error")


@dataclass(frozen=True)
class FactorRegressionDesign(Design):
    """A random factor model, and a response that depends on its factors.

    The number of factors is uniform on 1 to rows - 1, and their strengths are half-Cauchy. The paper leaves
    two laws open: here the response's noise variance is 0.1 |t5|, like each psi, and the effects are normal
    with a scale of |t5|.

    Args:
        case: 1 gives the largest effects to the strongest factors, and 2 gives them to the weakest.
        labelled: The rows with a response.
        unlabelled: The rows to predict. Methods may use their predictors.
        columns: The number of predictors.

    Raises:
        SettingsError: If a setting is out of range.
    """

    case: int = 1
    labelled: int = 35
    unlabelled: int = 15
    columns: int = 80

    def __post_init__(self) -> None:
        whole_number("case", self.case, 1, 2)
        for name, least in {"labelled": MIN_ROWS, "unlabelled": 1, "columns": 1}.items():
            whole_number(name, getattr(self, name), least)
        check_size(self.labelled + self.unlabelled, self.columns)

    def __call__(self, key: PRNGKeyArray) -> tuple[RegressionData, dict[str, Array]]:
        rows, columns = self.labelled + self.unlabelled, self.columns
        width = rows - 1
        shapes = [(), (2, width), (columns, width), (1 + T_DEGREES, columns + 2), (width,)]  # the model
        shapes += [(rows, width), (rows, columns + 1)]  # its rows
        for_count, for_cauchy, loadings, for_t, effects, factors, noise = _normals(key, shapes)
        count = jnp.clip(jnp.ceil(width * jax.scipy.special.ndtr(for_count)), 1, width).astype(int)
        position = jnp.arange(width)
        active = position < count

        strengths = jnp.sort(jnp.abs(for_cauchy[0] / for_cauchy[1]) * active, descending=True)
        loadings *= strengths / jnp.linalg.norm(loadings * strengths)
        folded_t = jnp.abs(for_t[0]) / jnp.sqrt(jnp.mean(for_t[1:] ** 2, axis=0))
        effects *= folded_t[-1] * active
        effects = effects[jnp.argsort(jnp.abs(effects), descending=True)]
        if self.case == 2:
            effects = effects[jnp.where(active, count - 1 - position, position)]

        noise *= jnp.sqrt(NOISE_SCALE * folded_t[:-1])
        X, y = factors @ loadings.T + noise[:, :-1], factors @ effects + noise[:, -1]
        seen = self.labelled
        truth = {"X": X[seen:], "y": y[seen:], "strengths": strengths, "effects": effects}
        return RegressionData(X[:seen], y[:seen], X[seen:]), truth

    def frame(self, key: PRNGKeyArray) -> pd.DataFrame:
        """The columns x1, x2, and so on, and `y`, which is missing in the rows to predict."""
        X, y, unlabelled = call_compiled(self, "__call__", key)[0]
        frame = pd.DataFrame(np.vstack([X, unlabelled]), columns=[f"x{at + 1}" for at in range(self.columns)])
        return pd.concat([frame, pd.Series(np.asarray(y), name="y")], axis=1)

    def method(self, method: str | MethodLike) -> MethodLike:
        return look_up(method, METHODS)

    def score(self, values: dict[str, Array], truth: dict[str, Array]) -> Scores:
        return {MSE: jnp.mean((truth["X"] @ values["estimate"] + values["intercept"] - truth["y"]) ** 2)}

    def compare(self, scores: dict[str, Scores]) -> dict[str, Scores]:
        least = jnp.min(jnp.array([score[MSE] for score in scores.values()]))  # NaN if any fit failed
        return {
            label: {
                BEST: jnp.where(jnp.isnan(least), jnp.nan, score[MSE] == least),
                EXCESS: score[MSE] / least - 1,
            }
            for label, score in scores.items()
        }


def _normals(key: PRNGKeyArray, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Standard normal arrays cut from one flat draw, which compiles far faster than a draw for each."""
    ends = list(accumulate(map(math.prod, shapes)))
    parts = jnp.split(jax.random.normal(key, (ends[-1],)), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def table1() -> Plan:
    """Plan the paper's Table 1.

    Returns:
        Both cases, with the paper's three methods and its 150 data sets.
    """
    return Plan([FactorRegressionDesign(case) for case in (1, 2)], ["pfr", "nig", "bfr"], replicates=150)


def table1_layout(result: StudyResult) -> pd.DataFrame:
    """Lay out a study as the paper's Table 1 does.

    Args:
        result: A study of `FactorRegressionDesign`.

    Returns:
        The paper's three columns, by case and method.
    """
    table = result.table().pivot_table("value", ["case", "method"], "measure", sort=False)
    error = table[MSE.name]
    layout = (100 * table[[BEST.name]]).set_axis(["% best"], axis=1)
    layout["mean relative error"] = table[EXCESS.name]
    layout["scaled MSE"] = error / error.groupby("case").transform("min")
    return layout
