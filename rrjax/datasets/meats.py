"""Near-infrared spectra of meat."""

from __future__ import annotations

from importlib.resources import files

import pandas as pd


def load_meats() -> pd.DataFrame:
    """215 meat samples: `fat` in percent, then absorbances at 100 near-infrared wavelengths.

    22 rows repeat an earlier one. The data were recorded on a Tecator Infratec Food and Feed Analyzer, and
    a publication that uses them must name that instrument and company; see meats_SOURCE.txt.

    Returns:
        A frame with a row for each sample.
    """
    with files("rrjax.datasets").joinpath("meats.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file).copy()  # in one block of memory, so that columns can be added quickly
