"""Figures. Every function returns a Matplotlib figure."""

from rrjax.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    modules={
        "forest": ["plot_forest"],
        "trace": ["plot_trace"],
        "loadings": ["plot_loadings"],
        "study": ["plot_selection", "plot_posterior_summaries", "plot_measure"],
        "power": ["plot_power"],
        "calibration": ["plot_calibration"],
        "factor": ["plot_cv_surface", "plot_coefficients", "plot_factor_loadings", "plot_predictions"],
        "joint_factor": ["plot_inclusion", "plot_factors_used", "plot_slab_sensitivity"],
    },
)
