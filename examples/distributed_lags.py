"""A case-crossover study of daily deaths, with the lags of one exposure shrunk toward a smooth curve.

Each day is one set, counted once for each of its deaths. Its controls are the same weekdays of the same
month. Run `python examples/distributed_lags.py`. The data are simulated.
"""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import rrjax

rng, dates, lags = np.random.default_rng(0), pd.date_range("2020-12-01", "2023-12-31"), np.arange(10)
ozone = pd.Series(4 + lfilter([1], [1, -0.6], rng.normal(size=len(dates))), dates)  # in units of 10 ppb
days = pd.DataFrame({f"lag{lag}": ozone.shift(lag) for lag in lags}).loc["2021":]
truth = 0.03 * (1 - lags / 9) ** 2
season = 0.2 * np.cos(2 * np.pi * days.index.month / 12)
days["deaths"] = rng.poisson(6 * np.exp(days @ truth + season))
days["day"], days["stratum"] = days.index, days.index.strftime("%Y-%m %a")

events = days.loc[days["deaths"] > 0, ["day", "stratum", "deaths"]].rename(columns={"day": "event_day"})
frame = events.merge(days.drop(columns="deaths"), on="stratum")
frame["case"] = frame["day"] == frame["event_day"]

# A weighted theme is one shape that the effects may take along the lags. These three span the quadratics.
shapes = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(lags)), 2)
themes = pd.DataFrame(shapes, [f"lag{lag}" for lag in lags], ["level", "slope", "bend"])
data = rrjax.MatchedData.from_frame(frame, case="case", strata="event_day", counts="deaths", themes=themes)

# `full` leaves the lags free, and `reduced` holds them to the curve. The ridge lies between the two. Daily
# effects are far smaller than its default prior expects, so c2 lets its scale go down to about 0.01.
fits = rrjax.compare(data, ["full", "reduced", rrjax.BayesRidge(c1=1, c2=1e-4)])
print(rrjax.journal_table(fits, decimals=3))
print(f"\nThe true odds ratios are {np.exp(truth).round(3)}, and over all lags {np.exp(truth.sum()):.3f}.\n")
print(rrjax.mixture_table(fits, per="unit", labels={"all": "All lags"}, decimals=3).frame.head(1))
