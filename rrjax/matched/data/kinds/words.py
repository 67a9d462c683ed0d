"""The kinds of study, and the words in which messages and results speak of each."""

from __future__ import annotations

from typing import NamedTuple


class Kind(NamedTuple):
    """A kind of study.

    Attributes:
        name: "matched", "unmatched" or "cohort".
        ratio: What the exponential of an effect is.
        short: Its abbreviation.
        effect: What an effect is.
        unit: What is weighted, resampled and left out.
        within: Where a column must vary for its effect to be estimated.
        baseline: Whose quantiles split an exposure into groups.
    """

    name: str
    ratio: str
    short: str
    effect: str
    unit: str
    within: str
    baseline: str

    @property
    def ratios(self) -> str:
        """The words that open a caption, such as "Odds ratios"."""
        return f"{self.ratio.capitalize()}s"

    @property
    def ratio_columns(self) -> tuple[str, str, str]:
        """The names of the columns that hold a ratio and its limits."""
        return self.ratio.replace(" ", "_"), f"{self.short.lower()}_lower", f"{self.short.lower()}_upper"


MATCHED = Kind("matched", "odds ratio", "OR", "log odds", "set", "within sets", "the controls'")
UNMATCHED = Kind("unmatched", "odds ratio", "OR", "log odds", "person", "between people", "the controls'")
COHORT = Kind("cohort", "hazard ratio", "HR", "log HR", "person", "within risk sets", "the cohort's")
KINDS = {kind.name: kind for kind in (MATCHED, UNMATCHED, COHORT)}
