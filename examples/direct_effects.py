"""Does a trait depend on genes only through their shared pathways, or on some genes directly?"""

import numpy as np
import pandas as pd

import rrjax

# Three pathways drive 80 genes. The trait follows two of the pathways, and two genes beyond them.
rng = np.random.default_rng(1)
pathways, residuals = rng.normal(size=(50, 3)), rng.normal(size=(50, 80))
loadings = rng.normal(size=(3, 80)) * (rng.random((3, 80)) < 0.4)
genes = pd.DataFrame(pathways @ loadings + 0.7 * residuals).add_prefix("gene")
trait = pathways[:, 0] + pathways[:, 1] + residuals[:, 12] - residuals[:, 47] + 0.5 * rng.normal(size=50)

model = rrjax.BayesianPartialFactor(n_factors=3).fit(genes, trait)
print(f"Probability of no direct effect: {model.p_pure_factor_:.2f}")
print(model.summary().nlargest(4, "p_direct").round(2).to_string())
print(model.factors_used().round(2))

rrjax.plots.plot_inclusion(model).savefig("inclusion.png", dpi=150)
rrjax.plots.plot_factors_used(model).savefig("factors_used.png", dpi=150)
