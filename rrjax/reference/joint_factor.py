"""The sampler of the joint partial factor model in plain NumPy, for rows with mean zero and a response.

With x~ = x / sqrt(psi) and r = x~ - W f, y = theta'f + Lambda'r + noise. All three point-mass priors are on.
A sweep has the same kinds of move as the compiled one, each written in its textbook form.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import expit, logit

PSI_SHAPE, PSI_SCALE = 1.0, 0.1
XI_SHAPE, XI_RATE = 1.0, 1.0
NOISE_SHAPE, NOISE_SCALE = 0.5, 5e-5
MIN_LOADINGS = 3
SWAPS = 3
PAIR_PATTERNS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


@dataclass
class Chain:
    """The data and the current parameters. The slabs are variances over sigma^2."""

    X: np.ndarray  # (n, p)
    y: np.ndarray
    F: np.ndarray  # (n, k)
    W: np.ndarray  # (p, k)
    xi: np.ndarray
    rho: np.ndarray
    psi: np.ndarray
    theta: np.ndarray
    direct: np.ndarray
    own: np.ndarray
    dense: bool
    slabs: np.ndarray  # of theta, of the own effects, of the dense part
    sigma2: float

    @property
    def whitened(self) -> np.ndarray:
        return self.X / np.sqrt(self.psi)

    @property
    def direct_slabs(self) -> np.ndarray:
        return self.own * self.slabs[1] + self.dense * self.slabs[2]

    @property
    def coef(self) -> np.ndarray:
        """The regression of y on x."""
        net = self.theta - self.direct @ self.W
        through = np.linalg.solve(np.eye(len(net)) + self.W.T @ self.W, net)
        return (self.direct + self.W @ through) / np.sqrt(self.psi)


def start(X: np.ndarray, y: np.ndarray, k: int) -> Chain:
    """Start from the principal components of standardised data."""
    n, p = X.shape
    _, values, vectors = np.linalg.svd(X, full_matrices=False)
    B = vectors[:k].T * values[:k] / np.sqrt(n)
    psi = (X**2).mean(0) - (B**2).sum(1) + PSI_SCALE
    return Chain(
        X,
        y,
        F=np.zeros((n, k)),
        W=B / np.sqrt(psi)[:, None],
        xi=np.ones(k),
        rho=np.full(k, 0.5),
        psi=psi,
        theta=np.zeros(k),
        direct=np.zeros(p),
        own=np.zeros(p, bool),
        dense=False,
        slabs=np.array([1, 1, 1 / p]),
        sigma2=1.0,
    )


def sweep(rng: np.random.Generator, chain: Chain, turns: int) -> None:
    """Update every parameter once, and try to turn `turns` pairs of factors."""
    draw_factors(rng, chain)
    rescale_factors(rng, chain)
    for _ in range(turns):
        turn_pair(rng, chain)
    draw_loadings(rng, chain)
    draw_psi(rng, chain)
    draw_response(rng, chain)


def draw_factors(rng: np.random.Generator, c: Chain) -> None:
    x, net = c.whitened, c.theta - c.direct @ c.W
    covariance = np.linalg.inv(np.eye(len(net)) + c.W.T @ c.W + np.outer(net, net) / c.sigma2)
    linear = x @ c.W + np.outer(c.y - x @ c.direct, net) / c.sigma2
    c.F = linear @ covariance + rng.standard_normal(c.F.shape) @ np.linalg.cholesky(covariance).T


def rescale_factors(rng: np.random.Generator, c: Chain) -> None:
    """Stretch each factor, and shrink its coefficients to match."""
    squared = rng.gamma((len(c.y) - (c.theta != 0)) / 2 + XI_SHAPE) / ((c.F**2).sum(0) / 2 + XI_RATE * c.xi)
    log_ratio = c.theta**2 * (1 - 1 / squared) / (2 * c.sigma2 * c.slabs[0])
    stretch = np.where(np.log(rng.random(len(squared))) < log_ratio, np.sqrt(squared), 1)
    c.F, c.W, c.theta, c.xi = c.F * stretch, c.W / stretch, c.theta / stretch, c.xi * stretch**2


def pair_regressions(
    rng: np.random.Generator | None,
    F: np.ndarray,
    targets: np.ndarray,
    precision: np.ndarray,
    chance: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Regress each target on two columns, with unit noise: the log evidence and, given `rng`, a draw."""
    both = PAIR_PATTERNS[:, :, None] * PAIR_PATTERNS[:, None, :]
    covariances = np.linalg.inv(F.T @ F * both + np.diag(precision))
    score = F.T @ targets
    means = covariances * both @ score
    with np.errstate(divide="ignore"):
        log_prior = np.log(np.where(PAIR_PATTERNS, chance, 1 - chance)).sum(1)
    terms = (log_prior + np.log(np.linalg.det(covariances * precision)) / 2)[:, None] + (means * score).sum(
        1
    ) / 2
    top = terms.max(0)
    below = np.exp(terms - top).cumsum(0)
    evidence = (top + np.log(below[-1])).sum()
    if rng is None:
        return evidence, np.empty(0)
    chosen = (below < rng.random(len(top)) * below[-1]).sum(0)
    draws = means + np.linalg.cholesky(covariances) * both @ rng.standard_normal(score.shape)
    return evidence, draws[chosen, :, np.arange(len(top))]


def turn_pair(rng: np.random.Generator, c: Chain) -> None:
    """Rotate or shear two factors, with their loadings and effects summed out."""
    (n, p), order = c.X.shape, rng.permutation(len(c.theta))
    pair, others = order[:2], order[2:]
    x = c.whitened - c.F[:, others] @ c.W[:, others].T
    y, sigma = c.y - c.F[:, others] @ c.theta[others], math.sqrt(c.sigma2)

    def assess(F: np.ndarray, W: np.ndarray | None) -> tuple[float, np.ndarray, np.ndarray]:
        draw = rng if W is None else None
        fit_x, drawn = pair_regressions(draw, F, x, c.xi[pair], c.rho[pair])
        W = drawn if W is None else W
        left = (y - x @ c.direct + F @ (c.direct @ W)) / sigma
        chance = 0.5 * ((W != 0).sum(0) >= MIN_LOADINGS)
        fit_y, theta = pair_regressions(draw, F, left[:, None], np.full(2, 1 / c.slabs[0]), chance)
        return fit_x + fit_y - left @ left / 2 - (F**2).sum() / 2, W, sigma * theta

    size = rng.standard_normal() * (n * p) ** (-rng.random() / 2)
    cos, sin = math.cos(size), math.sin(size)
    F = c.F[:, pair] @ ([[cos, sin], [-sin, cos]] if rng.random() < 0.6 else [[1, size], [0, 1]])
    new, W, theta = assess(F, None)
    if math.log(rng.random()) < new - assess(c.F[:, pair], c.W[:, pair])[0]:
        c.F[:, pair], c.W[:, pair], c.theta[pair] = F, W, theta[0]


def draw_loadings(rng: np.random.Generator, c: Chain) -> None:
    """Each factor's loadings, then its effect on y, then its xi and rho."""
    x, p = c.whitened, len(c.psi)
    for g, f in enumerate(c.F.T):
        weight, theta = f @ f, c.theta[g]
        left_x = x - c.F @ c.W.T
        left_y = c.y - c.F @ c.theta - left_x @ c.direct + theta * f
        w = c.W[:, g].copy()
        score, precision = f @ left_x + weight * w, c.xi[g] + weight

        # Propose all of the loadings from X, and let y judge them with theta summed out.
        chance = expit(logit(c.rho[g]) + np.log(c.xi[g] / precision) / 2 + score**2 / (2 * precision))
        values = score / precision + rng.standard_normal(p) / math.sqrt(precision)
        proposed = np.where(rng.random(p) < chance, values, 0)
        variances = c.sigma2 * np.array([1 / weight, 1 / weight + c.slabs[0]])
        for block in (~c.own, c.own):
            candidates = np.array([w, np.where(block, proposed, w)])
            fitted = f @ left_y / weight + (candidates - c.W[:, g]) @ c.direct
            terms = -(np.log(variances) + fitted[:, None] ** 2 / variances) / 2
            allowed = (candidates != 0).sum(1) >= MIN_LOADINGS
            fits = np.where(allowed, np.logaddexp(*terms.T) - math.log(2), terms[:, 0])
            taken = int(math.log(rng.random()) < fits[1] - fits[0])
            w = candidates[taken]
        c.W[:, g], c.theta[g] = w, 0
        if allowed[taken] and rng.random() < expit(terms[taken, 1] - terms[taken, 0]):
            share = 1 - variances[0] / variances[1]
            c.theta[g] = rng.normal(share * fitted[taken], math.sqrt(share * variances[0]))

    size = (c.W != 0).sum(0)
    c.xi = rng.gamma(XI_SHAPE + size / 2) / (XI_RATE + (c.W**2).sum(0) / 2)
    absent = (size == 0) & (rng.random(len(size)) < (p + 1) / (p + 2))
    c.rho = np.where(absent, 0, rng.beta(1 + size, 1 + p - size))


def draw_psi(rng: np.random.Generator, c: Chain) -> None:
    """Every psi_j, holding b_j and lambda_j / sqrt(psi_j) fixed."""
    B = c.W * np.sqrt(c.psi)[:, None]
    squares = ((c.X - c.F @ B.T) ** 2).sum(0) + B**2 @ c.xi
    ratio = (PSI_SCALE + squares / 2) / rng.gamma(PSI_SHAPE + (len(c.y) + (B != 0).sum(1)) / 2) / c.psi
    active = c.direct_slabs > 0
    exponent = c.direct**2 * (1 - ratio) / (2 * c.sigma2 * np.where(active, c.direct_slabs, 1))
    ratio = np.where(~active | (rng.random(len(ratio)) < np.sqrt(ratio) * np.exp(exponent)), ratio, 1)
    c.psi, c.W, c.direct = c.psi * ratio, c.W / np.sqrt(ratio)[:, None], c.direct * np.sqrt(ratio)


def log_direct_prior(dense: bool, size: int, p: int) -> float:
    """Null has 1/2. Dense, own effects, and both have 1/6 each, and m own effects have weight 2^-m."""
    if size == 0:
        return -math.log(6 if dense else 2)
    return -math.log(6 * (1 - 0.5**p) * math.comb(p, size)) - size * math.log(2) if size <= p else -math.inf


def draw_response(rng: np.random.Generator, c: Chain) -> None:
    """The kind of direct effects with coefficients and sigma^2 integrated out; then those; then the slabs."""
    n, p = c.X.shape
    R, shape, scales = c.whitened - c.F @ c.W.T, NOISE_SHAPE + n / 2, np.array([1, 1, 1 / p])
    used = c.theta != 0

    def assess(dense: bool, slabs: np.ndarray) -> tuple[float, np.ndarray]:
        C = np.eye(n) + slabs[0] * c.F[:, used] @ c.F[:, used].T + slabs[1] * R[:, c.own] @ R[:, c.own].T
        root = cholesky(C + slabs[2] * (R @ R.T) if dense else C, lower=True, check_finite=False)
        white = solve_triangular(root, c.y, lower=True, check_finite=False)
        evidence = -np.log(root.diagonal()).sum() - shape * math.log(2 * NOISE_SCALE + white @ white)
        log_prior = log_direct_prior(dense, int(c.own.sum()), p) - (np.log(slabs) + scales / slabs).sum()
        return evidence + log_prior, root

    dense, slabs = not c.dense, c.slabs
    if rng.random() < 0.5:
        stretched = np.array([1, 1, 1] if rng.random() < 0.5 else [0, 0, 1])
        dense, slabs = c.dense, c.slabs * np.exp(1.5 * rng.standard_normal() * stretched)
    (old, root), (new, new_root) = assess(c.dense, c.slabs), assess(dense, slabs)
    if math.log(rng.random()) < new - old:
        c.dense, c.slabs, root = dense, slabs, new_root

    inverse = swap_own_effects(rng, c, R, cho_solve((root, True), np.eye(n), check_finite=False))
    c.sigma2 = (NOISE_SCALE + c.y @ inverse @ c.y / 2) / rng.gamma(shape)

    # Draw the coefficients from their prior, and correct them by a regression on what they leave of y.
    sigma = math.sqrt(c.sigma2)
    parts = [(c.F, used * c.slabs[0]), (R, c.own * c.slabs[1]), (R, np.full(p, c.dense * c.slabs[2]))]
    draws = [sigma * np.sqrt(slab) * rng.standard_normal(len(slab)) for _, slab in parts]
    left = inverse @ (c.y - c.F @ draws[0] - R @ (draws[1] + draws[2]) - sigma * rng.standard_normal(n))
    c.theta, own, shared = (draw + slab * (left @ U) for draw, (U, slab) in zip(draws, parts, strict=True))
    c.direct = own + shared
    squares = np.array([c.theta @ c.theta, own @ own, 0]) / c.sigma2
    slabs = (scales + squares / 2) / rng.gamma(1 + np.array([used.sum(), c.own.sum(), 0]) / 2)
    c.slabs = np.append(slabs[:2], c.slabs[2] if c.dense else slabs[2])


def swap_own_effects(rng: np.random.Generator, c: Chain, R: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """Drop one own effect or none, then add one or none by its evidence. Returns the new C^-1."""
    (n, p), slab = R.shape, c.slabs[1]
    solved = inverse @ R

    def change(j: int, variance: float) -> None:
        nonlocal inverse, solved
        direction = solved[:, j]
        step = variance / (1 + variance * R[:, j] @ direction) * direction
        inverse, solved = inverse - np.outer(step, direction), solved - np.outer(step, direction @ R)
        c.own[j] = variance > 0

    for _ in range(SWAPS):
        members = np.flatnonzero(c.own)
        if (place := rng.integers(len(members) + 1)) < len(members):
            change(int(members[place]), -slab)
        size, spread = int(c.own.sum()), 1 + slab * (R * solved).sum(0)
        explained = slab * (c.y @ solved) ** 2 / spread / (2 * NOISE_SCALE + c.y @ inverse @ c.y)
        gain = -np.log(spread) / 2 - (NOISE_SHAPE + n / 2) * np.log1p(-explained)
        gain += log_direct_prior(c.dense, size + 1, p) - math.log(size + 2)
        stay = log_direct_prior(c.dense, size, p) - math.log(size + 1)
        chosen = int(np.argmax(np.append(np.where(c.own, -np.inf, gain), stay) + rng.gumbel(size=p + 1)))
        if chosen < p:
            change(chosen, slab)
    return inverse


def sample(rng: np.random.Generator, chain: Chain, sweeps: int, turns: int) -> dict[str, np.ndarray]:
    """Run a chain on, and keep a few identified quantities from every sweep."""
    kept = []
    for _ in range(sweeps):
        sweep(rng, chain, turns)
        pure = not chain.dense and not chain.own.any()
        loads = chain.W[:, np.count_nonzero(chain.W, axis=0) >= MIN_LOADINGS].any(1)
        kept.append((chain.coef, pure, chain.own.copy(), loads, np.count_nonzero(chain.theta)))
    names = ("coef", "pure_factor", "direct", "loads", "n_factors_used")
    return {name: np.array(values) for name, values in zip(names, zip(*kept, strict=True), strict=True)}
