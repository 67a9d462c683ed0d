"""The nonlinear form, E(y) = g(f) + h(r): a ridge whose kernel has a linear part and a Gaussian part.

The linear part is on the whitened columns. The Gaussian part is on the factor scores, which bends g alone, or
on the principal scores, which hold the leading residuals too.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from rrjax.factor.arrays import eigh, map_over, namespace
from rrjax.factor.latent import Principal, factor_weights
from rrjax.factor.ridge.solver.adaptive import BLEND_STEPS, plausibility
from rrjax.factor.ridge.solver.responses import Response
from rrjax.factor.ridge.solver.tuning import tune
from rrjax.factor.scaling import Scaling
from rrjax.factor.spectral import TINY, Spectrum, decompose, ridge_path, training_basis

WIDTHS = (0.5, 3.0, 20.0)  # the Gaussian is exp(-d^2 / width), where a typical squared distance d^2 is 1
LINEAR_WEIGHTS = (0.1, 30.0, 3000.0)  # the linear part's variance, over the Gaussian's
MOST_SCORES = 40
SAMPLES_A_SCORE = 5  # at least, in wide data
ABOVE_NOISE = 2.0
FEWEST_SAMPLES = 20  # below this, the best of many kernels is too often best by chance
SEARCHED_ROWS = 750  # the kernel is chosen on at most this many
WAVES_BY_ROWS, FEWEST_WAVES, MOST_WAVES = 3_000_000, 512, 2048
PRIOR_LOG_ODDS = -3.0  # for the curve: about one in the number of kernels that were tried
LEAST_SHARE = 0.05
# The curve's reach, at a width of 1, over the furthest training row's squared length. A narrow Gaussian dies
# away by itself, while a wide one extrapolates like a polynomial and must be cut off sooner.
REACH = 10.0


class Smooth(NamedTuple):
    """One response's smooth fit, on standardised columns, and the share of the blend that it earns."""

    share: Float[Array, ""]
    projection: Float[Array, "columns scores"]
    on_columns: Float[Array, " columns"]
    on_cosines: Float[Array, " waves"]
    on_sines: Float[Array, " waves"]
    on_design: Float[Array, " terms"]
    reach: Float[Array, ""]
    errors: Float[Array, "folds size"]


def draw_frequencies(scores: int, rows: int) -> np.ndarray:
    """Those of the kernel exp(-d^2 / 2). Tall data get fewer, since time grows with their square."""
    waves = int(np.clip(WAVES_BY_ROWS // rows, FEWEST_WAVES, MOST_WAVES))
    return np.random.default_rng(0).normal(size=(scores, waves))


def score_spaces(
    Z: Float[Array, "rows columns"],
    scaling: Scaling,
    principal: Principal,
    models: list[tuple[Array, Array]],
    samples: Int[Array, " rows"],
) -> Float[Array, "spaces columns scores"]:
    """The matrices that take a row to its scores, padded with zeros. A typical squared distance is 1.

    There is one for each of the factor `models`, given as loadings and psi, and one for the principal axes.
    """
    xp, (rows, columns), trust = namespace(Z), Z.shape, scaling.reliability * scaling.used
    width, count = min(MOST_SCORES, rows, columns), (samples == xp.arange(rows)).sum()
    allowed, least = xp.ones(width, bool), xp.zeros(())
    if 2 * columns > rows:
        # Training rows score higher than new ones on axes that were fitted to their noise, which would single
        # them out. Marchenko and Pastur's law gives the most variance that noise alone puts on an axis.
        allowed = xp.arange(width) < count // SAMPLES_A_SCORE
        least = ABOVE_NOISE * (1 + xp.sqrt(scaling.used.sum() / (count + principal.rows - rows))) ** 2

    def space(matrix: Array, variances: Array) -> Array:
        matrix = matrix * (variances > least)
        matrix = xp.hstack([matrix, xp.zeros((columns, width))])[:, :width] * allowed
        squares = ((Z @ matrix) ** 2).sum(axis=1)
        return matrix / xp.sqrt(2 * xp.exp(xp.log(squares + 1e-2 * squares.mean() + TINY).mean()))

    spaces = []
    for loadings, psi in models:
        whitening = trust * psi**-0.5
        whitened = whitening[:, None] * loadings
        weights = factor_weights(whitened, whitening)
        spread = (Z @ weights).std(axis=0)  # every factor counts equally
        spaces.append(space(weights / xp.where(spread > 1e-8, spread, xp.inf), 1 + (whitened**2).sum(axis=0)))
    noise = (psi * scaling.used).sum() / scaling.used.sum()
    spaces.append(space((trust * principal.unit_axes()[:width]).T, principal.variances[:width] / noise))
    return xp.stack(spaces)


def fit_smooth(
    Z: Float[Array, "rows columns"],
    whitening: Float[Array, " columns"],
    spaces: Float[Array, "spaces columns scores"],
    frequencies: Float[Array, "scores waves"],
    response: Response,
    linear_errors: Float[Array, "folds size"],
) -> Smooth:
    """Choose a kernel by its evidence, fit its random Fourier features, and weigh it against the line."""
    xp, columns = namespace(Z), Z.shape[1]
    whitening = whitening / xp.sqrt(((Z * whitening) ** 2).sum(axis=1).mean() + TINY)
    space, width, weight = _best_kernel(Z * whitening, Z @ spaces, response)
    projection, whitening = spaces[space] * xp.sqrt(2 / width), whitening * xp.sqrt(weight)

    scores, size = Z @ projection, frequencies.shape[1] ** -0.5
    angles = scores @ frequencies
    features = xp.hstack([Z * whitening, size * xp.cos(angles), size * xp.sin(angles)])
    adjusted = response.adjust(features)
    fit = tune(xp.zeros((len(Z), 1)), adjusted, decompose(adjusted, terms=response.terms), response, "cv")
    on_cosines, on_sines = size * fit.on_residuals[columns:].reshape(2, -1)
    # Rounded up, so that it does not name the furthest row.
    reach = 2 ** xp.ceil(xp.log2(REACH / xp.sqrt(width) * (scores**2).sum(axis=1).max() + 1e-3))
    return Smooth(
        share=_share(linear_errors, fit.held_out, response.scored()) * projection.any(),
        projection=projection,
        on_columns=fit.on_residuals[:columns] * whitening,
        on_cosines=on_cosines,
        on_sines=on_sines,
        on_design=response.on_design(features @ fit.on_residuals),
        reach=reach,
        errors=fit.held_out,
    )


def _best_kernel(
    whitened: Float[Array, "rows columns"], scores: Float[Array, "spaces rows scores"], response: Response
) -> tuple[Int[Array, ""], Float[Array, ""], Float[Array, ""]]:
    """The space, width and linear weight with the most evidence, from one scan of each sample."""
    xp, rows = namespace(whitened), response.some_samples(SEARCHED_ROWS)
    train, root = response.counted[rows] > 0, response.root[rows]
    basis = training_basis(response.terms[rows], train) * train[:, None]
    linear, scores = whitened[rows] @ whitened[rows].T, scores[:, rows]
    lengths = (scores**2).sum(axis=-1)
    distances = lengths[:, None] + lengths[..., None] - 2 * scores @ scores.mT

    def evidence(kernel: tuple[Array, Array, Array]) -> Array:
        space, width, weight = kernel
        gram = (xp.exp(-distances[space] / width) + weight * linear) * xp.outer(root * train, root * train)
        for _ in range(2):  # the terms come out of the rows, and then of the columns
            gram = (gram - basis @ (basis.T @ gram)).T
        values, vectors = eigh(gram)
        spectrum = Spectrum(vectors, xp.maximum(values, 0), vectors[:0], train, basis)
        return ridge_path(spectrum, response.y[rows] * train).log_evidence.max()

    grid = product(range(len(scores)), WIDTHS, LINEAR_WEIGHTS)
    spaces, widths, weights = (xp.array(values) for values in zip(*grid, strict=True))
    best = map_over(evidence, (spaces, widths, weights)).argmax()
    return spaces[best], widths[best], weights[best]


def _share(linear: Array, smooth: Array, scored: Array) -> Float[Array, ""]:
    """The blend's share for the smooth fit, times the probability that its gain is not chance."""
    xp = namespace(linear)

    def squared_error(share: Array) -> Array:
        return ((linear + share[..., None, None] * (smooth - linear)) ** 2).sum(axis=(-2, -1)) + TINY

    shares = xp.linspace(0, 1, BLEND_STEPS + 1)
    errors = squared_error(shares)
    share = plausibility(errors, scored) @ shares
    log_odds = PRIOR_LOG_ODDS + scored / 2 * xp.log(errors[0] / squared_error(xp.asarray(share)))
    share = share * (1 + xp.tanh(log_odds / 2)) / 2
    return xp.where((share >= LEAST_SHARE) & (scored >= FEWEST_SAMPLES), share, 0.0)
