"""Regression with many correlated predictors, on JAX."""

from rrjax.lazy import lazy_names

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    packages=["datasets", "errors", "plots", "reference", "study"],
    modules={
        "errors": ["RrjaxError", "RrjaxWarning"],
        "core.status": ["Status"],
        "core.method": ["Estimates", "Method"],
        "matched.data.matched_data": ["MatchedData"],
        "matched.analyses.fitting": ["fit", "fit_many"],
        "matched.results.fit": ["Fit"],
        "matched.analyses.comparison": ["compare"],
        "matched.results.comparison": ["Comparison"],
        "matched.analyses.cross_validation": ["cross_validate", "leave_one_set_out"],
        "matched.analyses.theme_test": ["likelihood_ratio_test"],
        "matched.distribution": ["ConditionalLogistic"],
        "matched.methods.mle": ["FullMLE", "ReducedMLE"],
        "matched.methods.firth": ["Firth"],
        "matched.methods.empirical_bayes": ["EB1", "EB2"],
        "matched.priors.base": ["Prior"],
        "sampling.kernels": ["Kernel"],
        "matched.methods.bayes": ["Bayes", "BayesLasso", "BayesRidge", "TwoStageLasso"],
        "matched.methods.partial_factor": ["PartialFactorPrior"],
        "factor.ridge.module": ["PartialFactorRidge"],
        "factor.ridge.regressor": ["PartialFactorRegressor"],
        "factor.comparator_estimators": ["ConjugateRidge", "GPriorRegressor", "BayesianFactorRegressor"],
        "factor.joint.estimator": ["BayesianPartialFactor"],
        "factor.joint.method": ["BayesianPartialFactorMethod"],
        "study.simulation": ["simulate", "load_study"],
        "study.result": ["StudyResult"],
        "study.engine.design": ["Design", "Measure", "Truth", "grid"],
        "study.threshold": ["ThresholdDesign"],
        "study.linear": ["LinearDesign"],
        "study.resampled": ["ResampledDesign", "simulate_power"],
        "study.calibration": ["calibrate", "PriorDesign"],
        "study.regression": ["FactorRegressionDesign"],
        "study.regression_example": ["WeakFactorDesign"],
        "study.regression_methods": ["PartialFactorMethod"],
    },
)
