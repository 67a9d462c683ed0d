"""Do the themes account for the exposures' effects? The reduced model against the full one."""

from __future__ import annotations

from typing import NamedTuple

from rrjax.core.text import counted
from rrjax.errors import SettingsError
from rrjax.matched.analyses.fitting import fit
from rrjax.matched.data.matched_data import MatchedData

# Below this many cases for each term the statistic runs high, and the test rejects too often.
CASES_PER_TERM = 10


class LikelihoodRatioTest(NamedTuple):
    """Twice the gain in log likelihood from `reduced` to `full`, and its chi-squared tail probability."""

    statistic: float
    df: int
    p_value: float
    cases_per_term: float

    def __str__(self) -> str:
        text = (
            f"Likelihood-ratio test of the themes against the full model: {self.statistic:.2f} on "
            f"{counted(self.df, 'degree')} of freedom, p = {self.p_value:.2g}."
        )
        if self.cases_per_term < CASES_PER_TERM:
            text += f" With {self.cases_per_term:.1f} cases for each term, p tends to be too small."
        return text


def likelihood_ratio_test(data: MatchedData) -> LikelihoodRatioTest:
    """Test whether every exposure's effect is what its themes imply. A small p-value says it is not."""
    from scipy.special import chdtrc

    if data.arrays.cluster is not None:
        raise SettingsError(
            "A likelihood-ratio test cannot honour clusters or sampling weights. Test single contrasts of a "
            "'full' fit instead."
        )
    reduced, full = fit(data, "reduced"), fit(data, "full")
    df = len(data.exposures) - len(data.themes.names)
    if df == 0:
        raise SettingsError("There are as many themes as exposures, so the two models are the same.")
    statistic = max(2 * (full.log_likelihood - reduced.log_likelihood), 0.0)
    return LikelihoodRatioTest(
        statistic, df, float(chdtrc(df, statistic)), data.usage.cases / len(data.terms)
    )
