"""The simulated cohorts that Cox regression is timed on."""

import numpy as np
import pandas as pd

import rrjax

THEMES = 5


def cohort_frame(rows, exposures, seed=0, late_entry=False):
    """Exposures in correlated themes, a third of them binary. About 30% have an event, at untied times."""
    rng, theme = np.random.default_rng(seed), np.arange(exposures) % THEMES
    x = 0.7 * rng.normal(size=(rows, THEMES))[:, theme] + 0.7 * rng.normal(size=(rows, exposures))
    x[:, ::3] = x[:, ::3] > 0.5
    effects = rng.normal(0, 0.05, THEMES)[theme] + rng.normal(0, 0.1, exposures)
    until_event, until_censored = rng.exponential(1.6 * np.exp(-x @ effects)), rng.random(rows)
    entry = 2 * rng.random(rows) * late_entry
    frame = pd.DataFrame(x, columns=[f"x{index}" for index in range(exposures)])
    time, event = entry + np.minimum(until_event, until_censored), until_event < until_censored
    return frame.assign(entry=entry, time=time, event=1.0 * event)


def read(frame, themed=False):
    names = list(frame.columns[:-3])
    themes = {f"theme{index}": names[index::THEMES] for index in range(THEMES)} if themed else None
    entry = "entry" if frame["entry"].any() else None
    return rrjax.CohortData.from_frame(
        frame, time="time", event="event", entry=entry, exposures=names, themes=themes
    )
