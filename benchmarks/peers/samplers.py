"""One adapter for each sampler that rrjax is timed against. Each takes data sets and a method's name."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import rrjax
from benchmarks.harness import timed
from benchmarks.matched_cases import Run, peer_arrays, reference_sets
from benchmarks.peers import numpyro_nuts as numpyro_peer
from rrjax.reference.matched_gibbs import gibbs

JAGS_SCRIPT = """
suppressMessages(library(rjags)); load.module("glm", quiet = TRUE)
method <- commandArgs(TRUE)[1]; read <- function(name) as.matrix(read.table(name))
data <- list(D = read("differences"), W = read("themes")); data$y <- rep(1, nrow(data$D))
if (method == "two_stage") { data$centre <- c(read("centre")); data$W <- NULL }
text <- paste("model { precision ~ dgamma(2, 2)",
  "for (i in 1:length(y)) { logit(p[i]) <- inprod(D[i, ], b); y[i] ~ dbern(p[i]) }",
  if (method == "two_stage") "" else
    "centre <- W %*% gamma; for (k in 1:length(W[1, ])) { gamma[k] ~ dnorm(0, precision) }",
  "for (s in 1:length(D[1, ])) {",
  if (method == "ridge") "b[s] ~ dnorm(centre[s], precision) }" else
    "b[s] ~ dnorm(centre[s], precision / tau2[s]); tau2[s] ~ dexp(theta2 / 2) } theta2 ~ dgamma(5, 1)",
  "}", sep = "\\n")
start <- Sys.time()
model <- jags.model(textConnection(text), data, list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = 1),
                    n.adapt = 0, quiet = TRUE)
invisible(adapt(model, 4000, end.adaptation = TRUE, progress.bar = "none"))
draws <- coda.samples(model, "b", 50000, progress.bar = "none")[[1]]
cat(as.numeric(Sys.time() - start, units = "secs")); writeBin(c(t(draws)), "draws")
"""


def ours(datasets, method, repeats=1):
    timing = timed(lambda: rrjax.fit_many(datasets, method), repeats)
    # Asking a failed fit for its draws raises its error, so none can go unnoticed.
    return Run([fit.working("coefficients") for fit in timing.result], timing.seconds, timing.compile_seconds)


def numpyro(datasets, method, centred, vectorised=False):
    """In float32, NumPyro's default and its quickest."""
    arguments = (
        jax.random.split(jax.random.key(0), len(datasets)),
        jax.device_put(peer_arrays(datasets, method)),
    )
    start = time.perf_counter()
    program = numpyro_peer.many_fits.lower(
        *arguments, method=method, centred=centred, vectorised=vectorised
    ).compile()
    compiled = time.perf_counter()
    draws = jax.block_until_ready(program(*arguments))
    seconds = time.perf_counter() - compiled
    return Run(list(np.asarray(draws)[:, None]), seconds, compiled - start)


def reference(datasets, method):
    rng, start = np.random.default_rng(0), time.perf_counter()
    length = 32_000 // len(datasets)  # with fewer draws in all, their Monte Carlo error is underestimated
    chains = [
        gibbs(reference_sets(d), d.arrays.themes, method, rng, draws=length, burn_in=500) for d in datasets
    ]
    return Run([chain.coefficients[None] for chain in chains], time.perf_counter() - start)


def has_jags():
    check = ["Rscript", "-e", "library(rjags)"]
    return bool(shutil.which("Rscript")) and subprocess.run(check, capture_output=True).returncode == 0


def jags(datasets, method):
    """Pairs only, at the paper's 54,000 iterations, with JAGS's block sampler for logistic models."""
    draws, seconds = [], 0.0
    for arrays in zip(*peer_arrays(datasets, method), strict=True):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for file, values in zip(("differences", "themes", "centre"), arrays, strict=True):
                np.savetxt(folder / file, values)
            (folder / "fit.R").write_text(JAGS_SCRIPT)
            seconds += float(subprocess.check_output(["Rscript", "fit.R", method], cwd=folder))
            draws.append(np.fromfile(folder / "draws").reshape(1, 50_000, -1))
    return Run(draws, seconds)


def nutpie(datasets, method):
    """Pairs only. The PyMC model is compiled once, and given each data set in turn."""
    import nutpie
    import pymc as pm

    differences, themes, centres = (part.astype(float) for part in peer_arrays(datasets, method))
    start = time.perf_counter()
    with pm.Model() as model:
        x, centre = pm.Data("x", differences[0]), pm.Data("centre", centres[0])
        sigma = pm.Gamma("precision", 2, 2) ** -0.5
        if method != "two_stage":
            centre = centre + pm.math.dot(themes[0], pm.Normal("gamma", 0, sigma, shape=themes.shape[-1]))
        if method == "ridge":
            beta = pm.Normal("beta", centre, sigma, shape=themes.shape[1])
        else:
            scale = sigma / pm.Gamma("theta2", 5, 1) ** 0.5
            beta = pm.Deterministic("beta", centre + scale * pm.Laplace("unit", 0, 1, shape=themes.shape[1]))
        pm.Potential("sets", -pm.math.log1pexp(-pm.math.dot(x, beta)).sum())
    program = nutpie.compile_pymc_model(model)
    compiled = time.perf_counter()
    settings = {
        "chains": 1,
        "draws": numpyro_peer.DRAWS,
        "seed": 1,
        "progress_bar": False,
        "save_warmup": False,
    }
    traces = [
        nutpie.sample(program.with_data(x=x, centre=c), **settings)
        for x, c in zip(differences, centres, strict=True)
    ]
    seconds = time.perf_counter() - compiled
    return Run([trace.posterior["beta"].values for trace in traces], seconds, compiled - start)
