"""Predict the fat in meat from near-infrared spectra, with intervals, beside a tuned PLS.

Writes the fitted model and five figures to the current folder.
"""

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV, train_test_split

import rrjax
from rrjax.plots import (
    plot_coefficients,
    plot_cv_surface,
    plot_factor_loadings,
    plot_outliers,
    plot_predictions,
)

meats = rrjax.datasets.load_meats().drop_duplicates()  # a repeated row would leak into the test set
X_train, X_test, y_train, y_test = train_test_split(meats.drop(columns="fat"), meats["fat"], random_state=0)

model = rrjax.PartialFactorRegressor().fit(X_train, y_train)
pls = GridSearchCV(PLSRegression(), {"n_components": range(1, 21)}, cv=10).fit(X_train, y_train)
for name, fitted in {"partial factor": model, "PLS": pls}.items():
    print(f"{name}: test RMSE {root_mean_squared_error(y_test, fitted.predict(X_test)):.2f}% fat")

lower, upper = model.predict_interval(X_test, level=0.9)
print(f"90% intervals hold {np.mean((lower <= y_test) & (y_test <= upper)):.0%} of the test samples")
print(f"{model.diagnose(X_test)['outside'].sum()} of them are unlike the training spectra")

model.save("fat_model.npz")
plot_predictions(model, X_test, y_test).savefig("predictions.png")
plot_outliers(model, X_test).savefig("outliers.png")
plot_coefficients(model).savefig("coefficients.png")
plot_factor_loadings(model, n_factors=3).savefig("loadings.png")
plot_cv_surface(model, n_factors=3).savefig("cv_surface.png")
