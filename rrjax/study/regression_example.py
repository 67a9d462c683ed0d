"""The partial factor paper's Example 2: what leaving out a weak factor does to likelihood and prediction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from rrjax.core.checks import whole_number
from rrjax.core.method import Estimates, Method, MethodLike
from rrjax.core.status import Status
from rrjax.study.engine.design import Design, Measure, Plan, Scores
from rrjax.study.engine.programs import call_compiled
from rrjax.study.regression_methods import look_up
from rrjax.study.results.result import StudyResult

MAX_ROWS = 1_000_000
MSE = Measure("prediction_mse")
LIKELIHOOD = Measure("log_likelihood_per_row")
KERNEL = Measure("without_determinant_per_row")
WINS: dict[Measure, tuple[Measure, Callable[[Array], Array]]] = {
    Measure("best_prediction", kind="proportion"): (MSE, jnp.min),
    Measure("best_likelihood", kind="proportion"): (LIKELIHOOD, jnp.max),
    Measure("best_without_determinant", kind="proportion"): (KERNEL, jnp.max),
}


@dataclass(frozen=True)
class KnownFactorModel(Method):
    """A factor model with nothing to estimate. It scores the rows, and predicts their last column."""

    name: str = field()  # type: ignore[misc]
    loadings: tuple[tuple[float, ...], ...]  # a row for each factor
    psi: tuple[float, ...]

    def covariance(self) -> np.ndarray:
        return np.transpose(self.loadings) @ np.array(self.loadings) + np.diag(self.psi)

    def __call__(self, key: PRNGKeyArray, X: Float[Array, "rows columns"]) -> Estimates:
        covariance = self.covariance()
        precision = np.linalg.inv(covariance)
        kernel = -jnp.mean(jnp.sum(X @ precision * X, axis=1)) / 2
        values = {
            MSE.name: jnp.mean((X @ precision[-1] / precision[-1, -1]) ** 2),
            LIKELIHOOD.name: kernel - np.linalg.slogdet(2 * np.pi * covariance)[1] / 2,
            KERNEL.name: kernel,
        }
        return Estimates(int(Status.OK), values)


# Equations 6 and 7 of the paper.
TWO_FACTORS = KnownFactorModel(
    "two_factor", ((0, -4, 0, -8, -4, -6, 1, -1, 4, 0), (1, 0, 0, -1, 0, 1, 0, 1, 0, 1)), (0.2,) * 10
)
ONE_FACTOR = KnownFactorModel(
    "one_factor",
    ((0.0004, -3.9967, 0, -7.9713, -3.9967, -5.9778, 0.9990, -0.9960, 3.9967, -0.0004),),
    (1.2, 0.1871, 0.2, 1.5032, 0.1871, 1.3762, 0.1996, 1.2054, 0.1872, 1.2),
)
MODELS = {model.name: model for model in (TWO_FACTORS, ONE_FACTOR)}


@dataclass(frozen=True)
class WeakFactorDesign(Design):
    """Ten variables from the two-factor model of the paper's Example 2.

    Its methods are "two_factor" and "one_factor".

    Args:
        rows: The number of observations.

    Raises:
        SettingsError: If `rows` is not from 1 to a million.
    """

    rows: int = 10

    def __post_init__(self) -> None:
        whole_number("rows", self.rows, 1, MAX_ROWS)

    def __call__(self, key: PRNGKeyArray) -> tuple[Float[Array, "rows 10"], dict[str, Array]]:
        root = np.linalg.cholesky(TWO_FACTORS.covariance())
        return jax.random.normal(key, (self.rows * len(root),)).reshape(self.rows, -1) @ root.T, {}

    def frame(self, key: PRNGKeyArray) -> pd.DataFrame:
        rows = np.asarray(call_compiled(self, "__call__", key)[0])
        return pd.DataFrame(rows, columns=[f"x{at + 1}" for at in range(rows.shape[1])])

    def method(self, method: str | MethodLike) -> MethodLike:
        return look_up(method, MODELS)

    def score(self, values: dict[str, Array], truth: PyTree) -> Scores:
        return {measure: values[measure.name] for measure in (MSE, LIKELIHOOD, KERNEL)}

    def compare(self, scores: dict[str, Scores]) -> dict[str, Scores]:
        wins: dict[str, Scores] = {label: {} for label in scores}
        for win, (measure, best_of) in WINS.items():
            best = best_of(jnp.array([each[measure] for each in scores.values()]))
            for label, own in scores.items():
                wins[label][win] = own[measure] == best
        return wins


def example2() -> Plan:
    """The true model against its closest one-factor model, on 10, 100 and 1,000 rows."""
    return Plan([WeakFactorDesign(rows) for rows in (10, 100, 1000)], list(MODELS), replicates=2000)


def example2_layout(result: StudyResult) -> pd.DataFrame:
    """The two models side by side, and how often each criterion favours the true one."""
    table = result.table().pivot_table(index="rows", columns=["method", "measure"], values="value")
    true, simple = table[TWO_FACTORS.name], table[ONE_FACTOR.name]
    layout = true[[MSE.name]].set_axis(["MSE, true"], axis=1)
    layout["MSE, one factor"] = simple[MSE.name]
    layout["nats apart"] = true[LIKELIHOOD.name] - simple[LIKELIHOOD.name]
    for label, win in zip(["% by MSE", "% by likelihood", "% without determinant"], WINS, strict=True):
        layout[label] = 100 * true[win.name]
    return layout
