"""A prior of your own on the fast sampler: Student-t departures from the themes, checked against NUTS."""

from dataclasses import dataclass

import jax.numpy as jnp
import pandas as pd
from jax.scipy.stats import norm, t

import rrjax


@dataclass(frozen=True)
class StudentT(rrjax.Prior):
    degrees: float = 5

    def typical(self):
        return {"sigma": -1.5}  # a hyperparameter is the log of a scale

    def log_hyperprior(self, hyper):
        return norm.logpdf(hyper["sigma"], -1.5, 0.5)

    def log_density(self, departures, themes, hyper):
        sigma = jnp.exp(hyper["sigma"])
        return t.logpdf(departures, self.degrees, 0, sigma).sum(0) + norm.logpdf(themes, 0, sigma).sum(0)

    def normal_approximation(self, hyper):
        return hyper["sigma"] + 0.2, hyper["sigma"]  # a t is a little wider than its scale


if __name__ == "__main__":
    frame, _, confounders, themes = rrjax.datasets.load_diabetes11()
    themes = {name: themes[name] for name in ("toxic_metal", "body_size", "blood_lipid")}
    data = rrjax.MatchedData.from_frame(
        frame, case="case", strata="set", confounders=confounders, themes=themes
    )
    fits = [rrjax.fit(data, rrjax.Bayes(prior=StudentT(), sampler=sampler)) for sampler in ("auto", "nuts")]
    print(
        pd.concat(
            {fit.sampler: fit.summary()[["odds_ratio", "or_lower", "or_upper"]] for fit in fits}, axis=1
        )
    )
