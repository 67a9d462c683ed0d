"""Finding the rows that are scans of one sample: they have one response, and nearly the same predictors.

Such rows share their error. Taken as independent, they make any fit look almost exact. A sample is named by
one of its rows, its representative. Everything here works on NumPy arrays and on traced JAX arrays.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rrjax.factor.arrays import namespace
from rrjax.factor.scaling import AnyArray, fill_gaps, standardise
from rrjax.factor.spectral import orthonormalising

CONTINUOUS = 12  # a response with this many distinct values is not a set of classes
FEWEST_SAMPLES = 6  # otherwise, more than a sixth of the rows are likely to be a class
REPLICATED = 0.25  # a study scans its samples repeatedly if this share of its rows look like scans
# Scans are this many times nearer to each other than to any other row, in squared distance. The first holds
# for a continuous response or a replicated study, and the second is enough in any data.
LIKELY_GAP, CERTAIN_GAP = 5, 100
CHANCE_MATCHES = 0.05  # identical rows mean nothing if discrete columns would give this many pairs of them
DISTANCES = 2**22  # are held at once, or as many as X has values


def find_samples(
    X: AnyArray, y: AnyArray, groups: np.ndarray | None = None, covariates: Sequence[int] = ()
) -> AnyArray:
    """For each row, the row number of its sample's representative.

    `groups` are the user's, numbered from 0. They are samples too if the response hardly varies within them,
    once the columns of X that `covariates` lists have explained what they can.
    """
    xp, rows = namespace(X, y), len(X)
    X, y = xp.asarray(X), xp.asarray(y)  # one may be traced and the other not
    # The first scan in a fixed shuffle represents a sample, so that no layout of the rows favours one fold.
    shuffle, first = np.random.default_rng(0).permutation(rows), xp.arange(rows)
    Y = standardise(fill_gaps(y.reshape(rows, -1)))[0][shuffle]
    order = xp.lexsort(Y.T)
    level = xp.cumsum((Y[order] != Y[xp.roll(order, 1)]).any(axis=1))  # numbers the distinct responses
    if xp is not np or level[-1] < rows:
        Z, place = standardise(X)[0][shuffle], xp.argsort(order)
        by_response = order[_by_response(Z[order], level)][place]
        first = xp.minimum(by_response, _by_distance(Z, level[place]))
    if groups is not None:
        leader = xp.asarray(np.unique(groups[shuffle], return_index=True)[1][groups[shuffle]])
        terms = standardise(X[:, np.array(covariates, int)])[0][shuffle]
        terms = terms @ orthonormalising(terms) if len(covariates) else terms
        left = standardise(Y - terms @ (terms.T @ Y))[0]
        # Under a tenth of the variance lies within groups.
        within = ((left - left[leader]) ** 2).sum(axis=0).max()
        one_response = within < 0.2 * (leader != np.arange(rows)).sum()
        first = xp.where(one_response, leader[first[leader]], first)
    for _ in range(4):  # a scan may be linked to its representative only through other scans
        first = first[first]
    return xp.asarray(shuffle)[first][np.argsort(shuffle)]


def average_scans(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X and y with a row for each sample; and, for every scan, how it differs from its sample's mean."""
    kept, sample, scans = np.unique(find_samples(X, y), return_inverse=True, return_counts=True)
    if len(kept) == len(X):
        return X, y, np.zeros_like(X[:1])
    means = np.zeros((len(kept), X.shape[1]))
    np.add.at(means, sample, X / scans[sample, None])
    return means, y[kept], X - means[sample]


def _by_response(Z: AnyArray, level: AnyArray) -> AnyArray:
    """For rows sorted by response, the first row with each one's response, if equal responses mark samples.

    They do, however noisy the scans, if many rows repeat a continuous response, and most of those differ by
    under half of what rows with neighbouring responses do.
    """
    xp, rows = namespace(Z), len(Z)
    start = xp.searchsorted(level, level)
    few = xp.searchsorted(level, level, side="right") - start <= rows // FEWEST_SAMPLES
    steps, changes = ((Z[1:] - Z[:-1]) ** 2).sum(axis=1), level[1:] != level[:-1]
    repeats = ~changes & few[1:]
    usual = xp.sort(xp.where(changes, steps, xp.inf))[changes.sum() // 2]
    alike = (repeats & (steps < usual / _allowing_for_chance(2, Z))).sum()
    replicated = (level[-1] >= CONTINUOUS) & (alike >= REPLICATED * rows) & (alike > 0.6 * repeats.sum())
    return xp.where(few & replicated, start, xp.arange(rows))


def _by_distance(Z: AnyArray, level: AnyArray) -> AnyArray:
    """For each row, the first of a tight and isolated cluster of rows that have its response."""
    xp, (rows, columns) = namespace(Z), Z.shape
    # In tall data only some rows are candidates. That finds the samples with many scans, which are the ones
    # that a model with few columns could learn by heart.
    candidates = min(rows, max(DISTANCES // rows, columns))
    squares = (Z**2).sum(axis=1)
    distances = squares[:, None] + squares[:candidates] - 2 * Z @ Z[:candidates].T
    distances = xp.maximum(distances, 1e-12 * columns)  # anything less is rounding
    nearest_other = xp.where(level[:, None] == level[:candidates], xp.inf, distances).min(axis=1)
    reference, continuous = xp.minimum(nearest_other, xp.median(nearest_other)), level.max() >= CONTINUOUS

    def clusters(gap: float, most: int) -> AnyArray:
        gap = _allowing_for_chance(gap, Z)
        near = distances < reference[:, None] / gap
        isolated = xp.where(near, xp.inf, distances).min(axis=1) > gap * (near * distances).max(axis=1)
        found = isolated & near.any(axis=1) & (continuous | (near.sum(axis=1) <= most))
        return xp.where(found, near.argmax(axis=1), xp.arange(rows))

    likely = clusters(LIKELY_GAP, candidates // FEWEST_SAMPLES)
    certain = clusters(CERTAIN_GAP, (candidates - 1) // 3)  # two or three clusters are classes, however tight
    replicated = (likely != xp.arange(rows)).mean() >= REPLICATED
    by_chance = rows**2 / 2 * (Z[1:] == Z[:-1]).mean(axis=0).prod() > CHANCE_MATCHES
    first = xp.where(continuous | replicated, xp.minimum(likely, certain), certain)
    return xp.where(by_chance, xp.arange(rows), first)


def _allowing_for_chance(gap: float, Z: AnyArray) -> float:
    """Among d columns, chance brings rows closer by `gap` with a probability near gap^(-d/2)."""
    return gap ** max(1, 4 / Z.shape[1])
