"""The factor model x = B f + noise: its mode, and the features [f, r] that an estimate of it defines."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from jaxtyping import Array, ArrayLike, Bool, Float, Int

from rrjax.factor.arrays import eigh, known_size, map_over, namespace, repeat, repeat_while
from rrjax.factor.spectral import RANK_TOLERANCE, TINY

Memory = TypeVar("Memory")

# Each psi is inverse gamma with this many degrees of freedom and this scale, on standardised columns.
PSI_DEGREES = 2.0
PSI_SCALE = 1e-4
MODE_STEPS = 25
MODE_TOLERANCE = 0.01
VARIANCE_RULE = 0.9
SMALL_RANK = 40  # up to here, a full eigendecomposition costs about as much as tracking a subspace
SPARE_AXES = 4  # are tracked beyond the factors, so that the last factor settles quickly


class FactorDraws(NamedTuple):
    """Draws of a factor model; the mode is a single draw. Factors that are not in use have zero loadings."""

    loadings: Float[Array, "draws columns factors"]  # B / sqrt(psi)
    whitening: Float[Array, "draws columns"]  # 1 / sqrt(psi)

    def discounted(self, reliability: Float[Array, " columns"]) -> FactorDraws:
        """Inflate psi for the columns whose scale is poorly known."""
        return FactorDraws(self.loadings * reliability[:, None], self.whitening * reliability)

    def features(
        self, X: Float[Array, "rows columns"]
    ) -> tuple[Float[Array, "rows factors"], Float[Array, "rows columns"]]:
        """The posterior means of the factors f and of the whitened residuals r. Both are linear in `X`."""
        draws, _, width = self.loadings.shape

        def add_draw(draw: int, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            factors = X @ factor_weights(self.loadings[draw], self.whitening[draw]) / draws
            return sums[0] + factors, sums[1] - factors @ self.loadings[draw].T

        return repeat(draws, add_draw, (namespace(X).zeros((len(X), width)), X * self.whitening.mean(axis=0)))

    def coefficients(
        self, on_factors: Float[Array, "responses factors"], on_residuals: Float[Array, "responses columns"]
    ) -> Float[Array, "responses columns"]:
        """Turn coefficients on [f, r] into coefficients on x."""

        def through_factors(draw: FactorDraws) -> Array:
            return (on_factors - on_residuals @ draw.loadings) @ factor_weights(*draw).T

        return on_residuals * self.whitening.mean(axis=0) + map_over(through_factors, self).mean(axis=0)


def factor_weights(
    loadings: Float[Array, "columns factors"], whitening: Float[Array, " columns"]
) -> Float[Array, "columns factors"]:
    """The matrix A for which E(f | x) = x A."""
    xp = namespace(loadings)
    return (whitening[:, None] * loadings) @ xp.linalg.inv(xp.eye(loadings.shape[1]) + loadings.T @ loadings)


class Principal(NamedTuple):
    """The principal axes of centred X, from which the search for any mode starts."""

    rows: int
    axes: Float[Array, "rank columns"]  # each as long as its singular value, so that axes' axes = X' X
    variances: Float[Array, " rank"]  # along them, largest first

    @classmethod
    def of(cls, X: Float[Array, "rows columns"]) -> Principal:
        xp, wide = namespace(X), len(X) <= X.shape[1]
        values, vectors = eigh(X @ X.T if wide else X.T @ X)
        values, vectors = xp.maximum(values[::-1], 0), vectors[:, ::-1].T.copy()
        return cls(len(X), vectors @ X if wide else xp.sqrt(values)[:, None] * vectors, values / len(X))

    def unit_axes(self) -> Float[Array, "rank columns"]:
        """The axes at length 1, or 0 beyond the rank."""
        xp, real = namespace(self), self.variances > RANK_TOLERANCE * self.variances[0]
        return self.axes / xp.sqrt(xp.where(real, self.rows * self.variances, xp.inf))[:, None]

    def relative_weights(self, coef: Float[Array, " columns"]) -> Float[Array, " columns"]:
        """Each column's share of the variance of `X @ coef`, by Johnson's relative weights.

        The variance is split exactly among the uncorrelated variables nearest to the columns. Each of those
        then hands its part to the columns, in proportion to its squared correlations with them.
        """
        unit = self.unit_axes()
        roots = unit * (self.axes @ coef @ unit)
        weights = (roots @ roots.T @ self.axes * self.axes).sum(axis=0).clip(min=0)
        return weights / (weights.sum() + TINY)

    def count_by_variance_rule(self) -> Int[Array, ""]:
        """The fewest principal axes that hold 90% of the variance."""
        return (self.variances.cumsum() < VARIANCE_RULE * self.variances.sum()).sum() + 1


def find_mode(
    principal: Principal, used: Bool[Array, " columns"], count: Int[Array, ""], width: int
) -> FactorDraws:
    """The mode of the model with `count` factors, for standardised columns. JAX pads it to `width`.

    Above a small rank, each step moves the last step's leading axes by one round of subspace iteration.
    """
    rows, root, variances = principal
    xp, width = namespace(root), known_size(count, width)
    tracking = len(root) > SMALL_RANK
    leading = root[: width + SPARE_AXES * tracking]
    active, tracked = xp.arange(width) < count, xp.arange(len(leading)) < count + SPARE_AXES

    def best_loadings(psi: Array, axes: Array) -> tuple[Array, Array]:
        span = (xp.linalg.qr(root @ (axes / psi).T)[0] * tracked).T @ root if tracking else root
        whitening = 1 / xp.sqrt(psi)
        whitened = span * whitening
        values, vectors = eigh(whitened @ whitened.T)
        axes = vectors.T[::-1][: len(axes)].copy() @ span
        strengths = xp.sqrt(1 / rows - 1 / xp.maximum(values[::-1][:width], rows)) * active
        return (strengths[:, None] * axes[:width] * whitening).T, axes

    def with_prior(residual: Array) -> Array:
        return xp.where(used, (rows * residual + PSI_DEGREES * PSI_SCALE) / (rows + PSI_DEGREES), 1.0)

    varying = xp.maximum(used.sum(), 1)
    left_over = xp.where(xp.arange(len(variances)) < count, 0, variances).sum() / varying
    psi = xp.where(used, xp.maximum(left_over, with_prior(xp.zeros(()))), 1.0)
    start = xp.zeros((len(used), width)), leading
    tolerance = MODE_TOLERANCE * varying / len(used)
    (_, axes), psi = alternate(best_loadings, with_prior, psi, start, tolerance, MODE_STEPS)
    return FactorDraws(best_loadings(psi, axes)[0][None], psi[None] ** -0.5)


def alternate(
    best_loadings: Callable[[Array, Memory], tuple[Array, Memory]],
    regularise: Callable[[Array], Array],
    psi: Float[Array, " columns"],
    start: tuple[Float[Array, "columns factors"], Memory],
    tolerance: Float[ArrayLike, ""],
    most_steps: int,
) -> tuple[tuple[Float[Array, "columns factors"], Memory], Float[Array, " columns"]]:
    """Fit a factor model of standardised columns: the best loadings for psi, then the psi that they leave.

    Args:
        best_loadings: Takes psi to B / sqrt(psi), from the leading eigenpairs of the whitened correlations.
            It also takes and returns whatever it wants to remember for the next step.
        regularise: Takes the variances that B leaves to the next psi, which must be positive.
        psi: Where to start.
        start: An array of B's shape, and the first memory.
        tolerance: The mean change in log psi at which to stop.
        most_steps: The most steps to take.

    Returns:
        B with the last memory, and the psi that B leaves.
    """
    xp = namespace(psi)

    def step(state: tuple) -> tuple:
        (_, memory), psi, _, steps = state
        whitened, memory = best_loadings(psi, memory)
        loadings = xp.sqrt(psi)[:, None] * whitened
        updated = regularise(xp.maximum(1 - (loadings**2).sum(axis=1), 0))
        return (loadings, memory), updated, xp.abs(xp.log(updated / psi)).sum() / len(psi), steps + 1

    first = (start, psi, xp.array(xp.inf, psi.dtype), 0)
    return repeat_while(lambda state: (state[2] > tolerance) & (state[3] < most_steps), step, first)[:2]
