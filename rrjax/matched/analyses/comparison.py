"""Fit several methods to one data set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rrjax.core.method import MethodLike
from rrjax.core.text import listed
from rrjax.core.threads import cpu_cores, thread_pool
from rrjax.errors import EstimationError, RrjaxError, SettingsError
from rrjax.matched.analyses.fitting import OneStudy, as_copies, by_name, combined, fit_many
from rrjax.matched.methods.base import MatchedMethod
from rrjax.matched.methods.registry import PAPER_METHODS, compared_by_default, resolve
from rrjax.matched.results.comparison import Comparison

Methods = Sequence[str | MethodLike] | Mapping[str, str | MethodLike]
MOST_THREADS = 4  # each holds a compiler's memory


def compare(
    data: OneStudy, methods: Methods | None = None, *, seed: int = 0, **options: object
) -> Comparison:
    """Fit several methods and set them side by side.

    A method with no estimate for these data is reported with its reason, and the others stand.

    Args:
        data: The study, or a list of its completed copies, as for `fit`.
        methods: Names or settings objects, or a dict of them by label. "paper" stands for the paper's
            seven. By default `partial_factor` and those of the seven that the themes, if any, allow.
        seed: Each fit is the one that `fit` gives with this seed.
        **options: Such as `level=0.9`, `ess=4000` or `interval="bca"`. Each goes to every method that has it.

    Returns:
        The fits. Print them, or pass them to `plots.plot_forest`.

    Raises:
        SettingsError: If no method has an option, or a method that was named cannot honour the data.
        EstimationError: If no method has an estimate.
    """
    if methods is None:
        has_themes = bool(as_copies(data)[0].themes.names)
        return fit_each(data, compared_by_default(has_themes), seed, options, all_needed=False)
    if isinstance(methods, Mapping):
        return fit_each(data, methods, seed, options, all_needed=True)
    given = [methods] if isinstance(methods, str) else list(methods)
    named = [each for method in given for each in (PAPER_METHODS if method == "paper" else [method])]
    return fit_each(data, named, seed, options, all_needed=named == given)


def fit_each(
    data: OneStudy, methods: Methods, seed: int, options: Mapping[str, object], all_needed: bool
) -> Comparison:
    """A method that cannot honour the data is an error if `all_needed`, and is otherwise listed as failed."""
    copies, chosen = as_copies(data), _labelled(methods, options)
    failures: dict[str, RrjaxError] = {}
    for label, method in chosen.items():
        try:
            method.check(copies[0].arrays)
        except SettingsError as error:
            if all_needed:
                raise
            failures[label] = error

    labels = [label for label in chosen if label not in failures]
    # Compiling takes most of the time, and runs in parallel on threads.
    with thread_pool(min(cpu_cores(), MOST_THREADS)) as pool:
        fitted = list(pool.map(lambda label: fit_many(copies, chosen[label], seed=seed), labels))
    fits = {}
    for label, of_copies in zip(labels, fitted, strict=True):
        try:
            fits[label] = combined(of_copies)
        except EstimationError as error:
            failures[label] = error
    if not fits:
        raise next(iter(failures.values()))
    return Comparison(copies[0], fits, failures)


def _labelled(methods: Methods, options: Mapping[str, object]) -> dict[str, MatchedMethod]:
    if isinstance(methods, Mapping):
        chosen = {str(label): resolve(method) for label, method in methods.items()}
    else:
        settings = [resolve(method) for method in methods]
        chosen = by_name(settings, settings)
    if not chosen:
        raise SettingsError("Name at least one method.")
    for name, value in options.items():
        if not (labels := [label for label, method in chosen.items() if method.takes(name, value)]):
            raise SettingsError(
                f"None of the methods {listed(chosen)} has the option {name!r} (as {value!r})."
            )
        chosen |= {label: chosen[label].with_options(**{name: value}) for label in labels}
    return chosen
