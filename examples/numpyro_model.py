"""A model of your own in NumPyro, on the exact likelihood: Student-t effects about their theme's mean."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions
from numpyro.infer import MCMC, NUTS

import rrjax

frame, _, confounders, themes = rrjax.datasets.load_diabetes11()
themes = {name: themes[name] for name in ("toxic_metal", "body_size", "blood_lipid")}
data = rrjax.MatchedData.from_frame(frame, case="case", strata="set", confounders=confounders, themes=themes)


def model() -> None:
    # The priors are on the working scale, where one spread suits columns in any units.
    gamma = numpyro.sample("gamma", distributions.Normal(0, 1).expand([len(themes)]))
    beta = numpyro.sample("beta", distributions.StudentT(4, data.themes.matrix @ gamma, 0.3))
    adjustment = numpyro.sample("adjustment", distributions.Normal(0, 2.5).expand([len(data.confounders)]))
    working = jnp.concatenate([beta, adjustment])
    coefficients = numpyro.deterministic("coefficients", working / data.scale)
    numpyro.sample("case", rrjax.ConditionalLogistic(data, coefficients), obs=data.rows.case)


sampler = MCMC(NUTS(model, target_accept_prob=0.9), num_warmup=500, num_samples=2000, progress_bar=False)
sampler.run(jax.random.key(0))
draws = np.asarray(sampler.get_samples()["coefficients"])
table = pd.DataFrame(np.exp(np.quantile(draws, [0.5, 0.025, 0.975], axis=0)).T, data.terms)
table = table.set_axis(["odds_ratio", "lower", "upper"], axis=1)
print(table.assign(ess=numpyro.diagnostics.effective_sample_size(draws[None]).round()).round(3))
print("Divergent transitions:", sampler.get_extra_fields()["diverging"].sum())
