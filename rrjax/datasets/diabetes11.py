"""250 matched pairs from NHANES 2017-2018. The credit and licence are in diabetes11_SOURCE.txt."""

from __future__ import annotations

from importlib.resources import files
from typing import NamedTuple

import pandas as pd


class MatchedExample(NamedTuple):
    """A matched study, with the arguments that `MatchedData.from_frame` needs.

    Attributes:
        frame: A row for each person, with the columns `case` and `set`.
        exposures: The names of the exposures' columns.
        confounders: The names of the confounders' columns.
        themes: The exposures of each theme.
    """

    frame: pd.DataFrame
    exposures: list[str]
    confounders: list[str]
    themes: dict[str, list[str]]


def load_diabetes11() -> MatchedExample:
    """Adults with diagnosed diabetes, each matched to one control on sex and age: 30 exposures in 7 themes.

    The survey is cross-sectional and the exposures were measured after diagnosis, so the data show how the
    methods work and allow no causal reading. The themes are model-labelled.

    Returns:
        The 500 rows, and the names of their exposures, confounders and themes.
    """
    frame, table = _read("diabetes11.csv"), _read("diabetes11_themes.csv")
    themes: dict[str, list[str]] = {}
    for exposure, theme in zip(table["exposure"], table["theme"], strict=True):
        themes.setdefault(theme, []).append(exposure)
    return MatchedExample(frame, list(table["exposure"]), ["ever_smoked", "white"], themes)


def _read(name: str) -> pd.DataFrame:
    with files("rrjax.datasets").joinpath(name).open("rb") as file:
        return pd.read_csv(file)
