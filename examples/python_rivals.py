"""rrjax's default against statsmodels' conditional logit and scikit-learn's lasso, on the same data sets."""

import numpy as np
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from statsmodels.discrete.conditional_models import ConditionalLogit

import rrjax

EFFECTS = {"lead": 0.3, "cadmium": 0.2, "mercury": 0.0, "arsenic": 0.0}
TERMS = list(EFFECTS)
L1 = {"penalty": "l1"} if sklearn.__version__.startswith(("1.6.", "1.7.")) else {"l1_ratio": 1}
PENALTIES = np.array([30, 10, 3, 1])  # before 1.10, scikit-learn takes their inverses
GRID = {"alpha": PENALTIES} if "alpha" in LogisticRegression().get_params() else {"C": 1 / PENALTIES}


@rrjax.in_python(frame=True)
def statsmodels_clogit(rng, frame):
    fit = ConditionalLogit(frame["case"], frame[TERMS], groups=frame["set"]).fit(method="newton", disp=False)
    return {"estimate": fit.params, "se": fit.bse}


@rrjax.in_python(frame=True)
def sklearn_lasso(rng, frame):
    """In pairs, the conditional model is a logistic regression on the difference between the two members."""
    first, second = (frame.groupby("set").nth(member) for member in (0, 1))
    lasso = LogisticRegression(**L1, solver="saga", fit_intercept=False, random_state=rng.integers(2**31))
    search = GridSearchCV(lasso, GRID, scoring="neg_log_loss", cv=3)
    search.fit(first[TERMS].to_numpy() - second[TERMS].to_numpy(), first["case"])
    return {"estimate": search.best_estimator_.coef_[0]}


design = rrjax.LinearDesign(EFFECTS, sets=80, correlation=0.5)
result = rrjax.simulate(design, ["full", statsmodels_clogit, sklearn_lasso, "partial_factor"], replicates=30)

fits = result.estimates().pivot(index=["replicate", "term"], columns="method")
for value in ("estimate", "se"):
    gap = np.abs(fits[value, "statsmodels_clogit"] - fits[value, "full"]).max(skipna=False)
    print(f"The largest gap between statsmodels and full in any replicate's {value}: {gap:.1e}")
    assert gap < 1e-6

shown = ["bias", "mse", "coverage", "power", "relative_precision"]
table = result.table().query("group == 'all' and measure in @shown")
print(table[["method", "measure", "value", "mcse", "n_failed"]].round(3).to_string(index=False))
rrjax.plots.plot_zip(result, "lead").savefig("zip.png")
