"""From a table of matched pairs to a paper's tables and a forest plot.

Run `python examples/matched_analysis.py`. It writes tables.xlsx, estimates.csv and forest.png to the current
folder.
"""

import rrjax

frame, exposures, confounders, themes = rrjax.datasets.load_diabetes11()
data = rrjax.MatchedData.from_frame(
    frame, case="case", strata="set", exposures=exposures, confounders=confounders, themes=themes
)
fits = rrjax.compare(data, ["partial_factor", "full"])  # "paper" gives the paper's seven methods
estimates, mixtures = rrjax.journal_table(fits, per="iqr"), rrjax.mixture_table(fits)
print(estimates, mixtures, sep="\n\n")

rrjax.describe(data, frame[["age", "male"]]).save("tables.xlsx", estimates, mixtures)
fits.summary(per="iqr").to_csv("estimates.csv")
rrjax.plots.plot_forest(fits, per="iqr").savefig("forest.png", dpi=200)
