"""From a table of matched pairs to the paper's tables and a forest plot.

Run `python examples/matched_analysis.py`. It writes estimates.csv and forest.png to the current folder.
"""

import rrjax

frame, exposures, confounders, themes = rrjax.datasets.load_diabetes11()
data = rrjax.MatchedData.from_frame(
    frame, case="case", strata="set", exposures=exposures, confounders=confounders, themes=themes
)
comparison = rrjax.compare(data, ["full", "reduced", "lasso"])  # without the list: all seven methods
print(comparison)
print(rrjax.likelihood_ratio_test(data))

comparison.summary().to_csv("estimates.csv")
rrjax.plots.plot_forest(comparison).savefig("forest.png", dpi=200)
