"""Leave-one-set-out cross-validation of Bayesian fits, by Pareto-smoothed importance sampling."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy.special import logsumexp

from rrjax.batching import Batch, run_batch
from rrjax.core.checks import whole_number
from rrjax.core.compiling import compiled
from rrjax.core.seeds import numbered_keys
from rrjax.core.status import Status
from rrjax.core.text import counted, listed
from rrjax.errors import DataError, RrjaxWarning, SettingsError
from rrjax.matched.analyses.fitting import by_name
from rrjax.matched.analyses.stacking import stack
from rrjax.matched.likelihood.conditional import MatchedArrays, by_group, with_weights
from rrjax.matched.methods.base import MatchedMethod
from rrjax.matched.results.comparison import Comparison
from rrjax.matched.results.export import pointwise_log_likelihood
from rrjax.matched.results.fit import Fit

RELIABLE_K = 0.7  # above this Pareto k, importance sampling converges too slowly to trust
BYTES_AT_ONCE = 2**26  # of the data sets that are stacked for refitting
CELLS_KEPT, LEAST_DRAWS = 2**24, 1000  # sets times draws; and the draws that thinning must leave


def cross_validate(
    fits: Fit | Sequence[Fit] | Mapping[str, Fit], *, max_refits: int = 100, seed: int = 0
) -> pd.DataFrame:
    """Rank Bayesian fits to the same sets by how well they predict a set that they have not seen.

    Args:
        fits: A fit, a list, a dict by label, or a comparison, whose Bayesian fits are taken.
        max_refits: As for `leave_one_set_out`.
        seed: Fixes the draws of the refits.

    Returns:
        A row for each fit, the best first. `elpd` is the summed log probability of the left-out sets, and
            `difference` is that less the best's; one within about two `difference_se` of zero is a tie.
            `gain` is the elpd less that of guessing. `largest_k`, `refitted` and `unreliable` report the
            check that `leave_one_set_out` describes.

    Raises:
        DataError: If the fits used different rows or sets.
        SettingsError: If a fit is not Bayesian, or two have one name.
    """
    labelled = _labelled(fits)
    first = next(iter(labelled.values()))
    for label, fit in labelled.items():
        if fit.data.kind != first.data.kind or not _design(fit).equals(_design(first)):
            raise DataError(
                f"Fit {label!r} used other rows or sets than the first fit ({fit.usage} The first: "
                f"{first.usage}) Drop the rows with a missing value in any model before building the data."
            )
    by_set = {
        label: leave_one_set_out(fit, max_refits=max_refits, seed=seed) for label, fit in labelled.items()
    }
    best = max(by_set.values(), key=lambda sets: (sets["elpd"] * sets.get("count", 1)).sum())
    counts = best.get("count", pd.Series(1.0, best.index))

    def total(values: pd.Series) -> float:
        return float(values @ counts)

    def total_se(values: pd.Series) -> float:
        sets = counts.sum()
        return float(np.sqrt(total((values - total(values) / sets) ** 2) * sets / (sets - 1 or np.nan)))

    rows = {
        label: {
            "elpd": total(sets["elpd"]),
            "se": total_se(sets["elpd"]),
            "difference": total(sets["elpd"] - best["elpd"]),
            "difference_se": total_se(sets["elpd"] - best["elpd"]),
            "gain": total(sets["elpd"] - sets["guess"]),
            "largest_k": sets["pareto_k"].max(),
            "refitted": sets["refitted"].sum(),
            "unreliable": (~sets["reliable"]).sum(),
        }
        for label, sets in by_set.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("fit")
    return table.sort_values("elpd", ascending=False)


def leave_one_set_out(fit: Fit, *, max_refits: int = 100, seed: int = 0) -> pd.DataFrame:
    """Each set's log probability under the posterior from all the other sets.

    The fit's draws are reweighted, which is trusted where Pareto's k is at most 0.7. Other sets are refitted
    without the set; any that remain bring a warning.

    Without matching, each person is a set. In a cohort a person leaves every risk set, with all their rows,
    and is scored by what they add to the log partial likelihood.

    Args:
        fit: A Bayesian fit.
        max_refits: The most sets to refit.
        seed: Fixes the draws of the refits.

    Returns:
        A row for each set: `elpd`, the same for a `guess` of no effects, `pareto_k`, and whether the set was
            `refitted` and is `reliable`. With `counts=`, each is for one of the `count` identical sets, left
            out while the others stay.

    Raises:
        SettingsError: If the fit is not Bayesian.
    """
    fit.raise_for_status()
    if not fit.is_bayesian:
        raise SettingsError(
            f"Cross-validation needs a Bayesian fit, such as 'ridge', not {fit.method.name!r}."
        )
    whole_number("max_refits", max_refits)
    data = fit.data
    log_likelihood = pointwise_log_likelihood(data, _pooled(fit, fit.working_coefficients())).T
    log_ratios = -log_likelihood
    if pilot := fit.method.pilot():
        log_ratios += _moved_centre(fit, pilot)
    with jax.enable_x64(True):
        # Rounded, because each value is compiled anew.
        efficiency = np.clip(fit.values["ess"].min() / log_ratios.shape[1], 0.1, 1).round(1)
        elpd, pareto_k = map(np.array, _smoothed(log_likelihood, log_ratios, float(efficiency)))

    refitted = np.zeros(len(elpd), bool)
    doubtful = np.argsort(-pareto_k)[: min(np.count_nonzero(pareto_k > RELIABLE_K), max_refits)]
    for sets, batch in _without_each(fit, fit.method, doubtful, seed):
        for index, status, draws in zip(sets, batch.status, batch.draws, strict=True):
            if status == Status.OK:
                held_out = pointwise_log_likelihood(data, draws["coefficients"])[..., index]
                elpd[index], refitted[index] = logsumexp(held_out) - np.log(held_out.size), True
    reliable = refitted | (pareto_k <= RELIABLE_K)
    if not reliable.all():
        warnings.warn(
            f"Cross-validation of {fit.method.name!r} is unreliable for "
            f"{counted((~reliable).sum(), data.kind.unit)} "
            f"({listed(data.set_labels[~reliable], 4)}): reweighting failed, and no refit replaced it "
            f"(max_refits={max_refits}).",
            RrjaxWarning,
            stacklevel=2,
        )
    guess = pointwise_log_likelihood(data, np.zeros(data.arrays.n_terms))
    table = {"elpd": elpd, "guess": guess, "pareto_k": pareto_k, "refitted": refitted, "reliable": reliable}
    if data.sets.weight is not None:
        table["count"] = data.sets.weight
    return pd.DataFrame(table, data.set_labels).iloc[pd.unique(data.rows.set_index)]


def _pooled(fit: Fit, by_chain: np.ndarray) -> np.ndarray:
    """All chains' draws. With very many sets, each of which then matters little, they are thinned."""
    draws = np.concatenate(by_chain)
    return draws[:: max(len(draws) // max(CELLS_KEPT // len(fit.data.set_labels), LEAST_DRAWS), 1)]


@compiled("efficiency")
def _smoothed(log_likelihood: Array, log_ratios: Array, efficiency: float) -> tuple[Array, Array]:
    from blackjax.diagnostics import psis_weights

    def one_set(values: tuple[Array, Array]) -> tuple[Array, Array]:
        likelihood, ratios = values
        log_weights, k = psis_weights(ratios, efficiency)
        # A set whose members are identical has the same weight in every draw, and no tail to fit.
        flat, broken = jnp.ptp(ratios) < 1e-8, ~jnp.isfinite(log_weights.sum() + k)
        fallback = jax.nn.log_softmax(jnp.where(jnp.isfinite(ratios).all(), ratios, -likelihood))
        elpd = jax.nn.logsumexp(likelihood + jnp.where(flat | broken, fallback, log_weights))
        return elpd, jnp.where(flat, 0, jnp.where(broken, jnp.inf, k))

    return jax.lax.map(one_set, (log_likelihood, log_ratios))


def _moved_centre(fit: Fit, pilot: MatchedMethod) -> np.ndarray:
    """How the prior changes, as a log ratio for each set and draw, when its centre loses that set.

    Without this the left-out set would still inform the prior, and flatter the method.
    """
    # Set -1 is no set, so the first fit is the one to all the data.
    batches = _without_each(fit, pilot, np.arange(-1, len(fit.data.set_labels)), 0)
    centres = np.concatenate([batch.values["estimate"][:, : len(fit.data.exposures)] for _, batch in batches])
    names = {"coefficients", *fit.draw_names} - {"beta", "confounders"}
    draws = {name: _pooled(fit, fit.working(name)) for name in names}
    log_priors = np.array([fit.method.log_prior_about(centre, draws) for centre in centres])
    return log_priors[1:] - log_priors[0]


def _without_each(
    fit: Fit, method: MatchedMethod, sets: np.ndarray, seed: int
) -> Iterator[tuple[np.ndarray, Batch]]:
    """Fits that each lack one set. Shapes stay as they are, so nothing is compiled again."""
    arrays = fit.data.arrays

    def without(index: int) -> MatchedArrays:
        if (counts := fit.data.sets.weight) is not None:
            left = np.append(counts - (np.arange(len(counts)) == index), 0)[fit.data.slots]
            return method.prepared(arrays._replace(groups=with_weights(arrays.groups, left)))
        parts = by_group(arrays.groups, fit.data.slots != index)
        return arrays._replace(groups=tuple(group.keeping(kept) for group, kept in parts))

    keys = numbered_keys(seed, len(sets))
    step = max(BYTES_AT_ONCE // sum(group.x.nbytes for group in arrays.groups), 1)
    for start in range(0, len(sets), step):
        part = slice(start, start + step)
        yield (
            sets[part],
            run_batch(method, keys[part], stack([without(i) for i in sets[part]]), keep_draws=True),
        )


def _design(fit: Fit) -> pd.DataFrame:
    rows = fit.data.rows
    counts = {"members": np.bincount(rows.set_index), "cases": np.bincount(rows.set_index, rows.case)}
    if fit.data.sets.weight is not None:
        counts["count"] = fit.data.sets.weight
    if rows.follow_up is not None:
        counts["risk sets"] = np.bincount(
            rows.set_index, np.subtract(*rows.follow_up.ranges(rows.case)[::-1])
        )
    table = pd.DataFrame(counts).assign(label=[repr(label) for label in fit.data.set_labels])
    return table.sort_values(["label", *counts], ignore_index=True)


def _labelled(fits: Fit | Sequence[Fit] | Mapping[str, Fit]) -> Mapping[str, Fit]:
    if isinstance(fits, Comparison):
        fits = {label: fit for label, fit in fits.items() if fit.is_bayesian}
    given = fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Sequence) else [fits]
    if not given or not all(isinstance(fit, Fit) for fit in given):
        raise SettingsError("Cross-validation takes Bayesian fits, such as {'ridge': fit(data, 'ridge')}.")
    return fits if isinstance(fits, Mapping) else by_name(list(given), [fit.method for fit in given])
