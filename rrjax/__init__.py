"""Regression with many correlated predictors, on JAX."""

from rrjax.lazy import lazy_names

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    packages=["datasets", "errors", "plots", "reference", "study"],
    modules={
        "errors": ["RrjaxError", "RrjaxWarning"],
        "status": ["Status"],
        "batching": ["Estimates", "Method"],
        "matched.data": ["MatchedData"],
        "matched.fitting": ["fit", "fit_many"],
        "matched.results": ["Fit"],
        "matched.comparison": ["compare", "Comparison"],
        "matched.cross_validation": ["cross_validate", "leave_one_set_out"],
        "matched.theme_test": ["likelihood_ratio_test"],
        "matched.distribution": ["ConditionalLogistic"],
        "matched.mle": ["FullMLE", "ReducedMLE"],
        "matched.firth": ["Firth"],
        "matched.empirical_bayes": ["EB1", "EB2"],
        "matched.bayes": ["BayesLasso", "BayesRidge", "TwoStageLasso"],
        "matched.partial_factor": ["PartialFactorPrior"],
        "factor.ridge": ["PartialFactorRidge"],
        "factor.regressor": ["PartialFactorRegressor"],
        "factor.comparator_estimators": ["ConjugateRidge", "GPriorRegressor", "BayesianFactorRegressor"],
        "factor.bayesian": ["BayesianPartialFactor"],
        "factor.joint.method": ["BayesianPartialFactorMethod"],
        "study.runner": ["simulate"],
        "study.result": ["StudyResult"],
        "study.store": ["load_study"],
        "study.design": ["Design", "Measure", "Truth", "grid"],
        "study.threshold": ["ThresholdDesign"],
        "study.linear": ["LinearDesign"],
        "study.resampled": ["ResampledDesign", "simulate_power"],
        "study.calibration": ["calibrate", "PriorDesign"],
        "study.regression": ["FactorRegressionDesign"],
        "study.regression_example": ["WeakFactorDesign"],
        "study.regression_methods": ["PartialFactorMethod"],
    },
)
