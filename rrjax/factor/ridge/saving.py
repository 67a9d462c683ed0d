"""What a saved regressor holds, in each version of the format."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral

import numpy as np

from rrjax.errors import StoreError
from rrjax.factor.fitted import archive
from rrjax.factor.fitted.archive import Arrays
from rrjax.factor.fitted.domain import Domain
from rrjax.factor.fitted.oddities import Oddities
from rrjax.factor.fitted.preparation import Preparation, Transformer
from rrjax.factor.fitted.record import Record
from rrjax.factor.fitted.steps import SAVED_STEPS, Step
from rrjax.factor.fitted.subspace import Subspace
from rrjax.factor.ridge.curve import Curve
from rrjax.factor.ridge.predictor import Fitted, Predictor, Tuning
from rrjax.factor.ridge.uncertainty import Noise, RidgeLeverage

FORMAT = "rrjax partial factor regression"
VERSION = 2
NESTED: dict[str, type] = {
    "tuning": Tuning,
    "noise": Noise,
    "curve": Curve,
    "domain": Domain,
    "subspace": Subspace,
    "oddities": Oddities,
    "ridge_leverage": RidgeLeverage,
}
# Where version 1 kept each array.
FROM_VERSION_1 = {
    **{name: name for name in ("coef", "intercept", "x_scale", "cv_rmse", "shares")},
    **{f"tuning.{name}": f"members.{name}" for name in ("n_factors", "tau_f", "tau_r")},
    **{f"ridge_leverage.{name}": f"uncertainty.{name}" for name in RidgeLeverage._fields},
    "x_mean": "uncertainty.mean",
    "tuning.grid_f": "members.surface.tau_f",
    "tuning.grid_r": "members.surface.tau_r",
    "tuning.error": "members.surface.error",
    "noise.scale": "uncertainty.noise",
    "noise.rows": "uncertainty.rows",
    "noise.degrees": "uncertainty.degrees",
    "loadings": "members.loadings",
}


def pack(fitted: Fitted, parameters: Mapping[str, object], with_data: bool) -> tuple[dict, Arrays]:
    """The header and the arrays to write."""
    predictor, preparation, record, columns, responses = fitted
    if not with_data:
        if predictor.ridge_leverage is not None:
            raise StoreError(
                "This model came from a version 1 file, whose intervals need axes that give the training "
                "rows away. Fit it again for a file without them, or pass with_data=True."
            )
        if predictor.curve_tells():
            raise StoreError(
                "In data this wide, the axes that the nonlinear part needs say almost exactly which rows the "
                "model was fitted on. Fit a linear model, or accept that with with_data=True (--with-data)."
            )
        predictor, record = predictor._replace(loadings=None), None
    arrays = archive.flatten(predictor)
    if record is not None:
        if record.labels.dtype.kind == "O":
            record = record._replace(labels=np.array([str(label) for label in record.labels]))
        arrays |= archive.flatten(record, "record.")
    header = {
        "parameters": _plain(parameters),
        "columns": columns,
        "responses": responses,
        "steps": [_describe(step) for step in preparation.steps],
        "levels": list(preparation.levels.items()),
        "layout": {name: getattr(preparation, name) for name in ("bypass", "order", "names", "covariates")},
    }
    return header, arrays


def unpack(header: dict, arrays: Arrays) -> tuple[Fitted, dict[str, object]]:
    """The state, and the estimator's parameters."""
    if header["version"] == 1:
        arrays = {new: arrays[old] for new, old in FROM_VERSION_1.items()} | {
            "blanks_are_usual": np.array(False)
        }
        count = len(arrays["x_scale"])
        names = header["columns"] or [f"x{index}" for index in range(count)]
        none = np.zeros(count, bool)
        layout = {"bypass": none, "order": np.arange(count), "names": names, "covariates": none}
        header = header | {"steps": [], "levels": [], "layout": layout}
    predictor = archive.build(Predictor, arrays, NESTED)
    if predictor.domain is None and predictor.ridge_leverage is None:
        raise KeyError("domain")
    steps = [_restore(**step) for step in header["steps"]]
    fields = {
        name: np.array(part, object if name == "names" else None) for name, part in header["layout"].items()
    }
    preparation = Preparation(list(steps), dict(header["levels"]), **fields)
    record = archive.build(Record, arrays, prefix="record.") if "record.labels" in arrays else None
    parameters = header["parameters"] | {
        "preprocess": [type(step)(**step.get_params()) for step in steps] or None
    }
    return Fitted(predictor, preparation, record, header["columns"], header["responses"]), parameters


def _plain(parameters: Mapping[str, object]) -> dict[str, object]:
    plain = {name: value for name, value in parameters.items() if name != "preprocess"}
    if not isinstance(plain["cv"], Integral):
        del plain["cv"]  # the user's folds belong to the training rows
    if not isinstance(plain["random_state"], Integral):
        plain["random_state"] = None
    return plain


def _describe(step: Transformer) -> dict[str, object]:
    if not isinstance(step, Step) or type(step) not in SAVED_STEPS.values():
        raise StoreError(
            f"The step {step!r} cannot be saved, since the file holds no code, and without it the model "
            f"would take raw spectra for corrected ones. Preprocess with rrjax's {', '.join(SAVED_STEPS)}."
        )
    learned = {name: value for name, value in vars(step).items() if name.endswith("_")}
    return {"kind": type(step).__name__, "parameters": step.get_params(), "learned": learned}


def _restore(kind: str, parameters: dict, learned: dict) -> Step:
    step = SAVED_STEPS[kind](**parameters)
    for name, value in learned.items():
        setattr(step, name, np.array(value))
    return step
