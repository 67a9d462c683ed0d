"""The time of a warm `partial_factor` fit, beside an older release's."""

import json

from benchmarks.harness import Table, from_baseline, main, run_python

SCRIPT = """
import json, sys, time, rrjax, numpy as np
method, pairs, exposures, count = sys.argv[1], *map(int, sys.argv[2:])

def study(seed):
    rng, theme = np.random.default_rng(seed), np.arange(exposures) % 5
    x = 0.7 * rng.normal(size=(pairs, 2, 5))[..., theme] + 0.7 * rng.normal(size=(pairs, 2, exposures))
    utility = x[..., :3] @ [0.3, -0.2, 0.1] + rng.gumbel(size=(pairs, 2))
    case, strata = (utility == utility.max(axis=1, keepdims=True)).ravel(), np.arange(2 * pairs) // 2
    return rrjax.MatchedData.from_arrays(x.reshape(2 * pairs, -1), case, strata, themes=np.eye(5)[theme])

datasets = [study(seed) for seed in range(count)]
for data in datasets:  # any of them may need a program that the others do not
    rrjax.fit(data, method)
start = time.perf_counter()
fits = [rrjax.fit(data, method) for data in datasets]
print((time.perf_counter() - start) / count)
"""
# Pairs, exposures, data sets, and the older release's method. Its partial_factor took minutes on wide data.
CASES = [(200, 30, 8, "partial_factor"), (60, 200, 3, "ridge")]


def run():
    rows = []
    for *sizes, older in CASES:
        seconds = json.loads(run_python("-c", SCRIPT, "partial_factor", *map(str, sizes)).output)
        rows.append({"pairs": sizes[0], "exposures": sizes[1], "seconds a fit": seconds})
        if baseline := from_baseline(SCRIPT):
            theirs = json.loads(run_python("-c", baseline, older, *map(str, sizes)).output)
            rows[-1] |= {
                "baseline": f"`{older}`",
                "its seconds": theirs,
                "rrjax is faster by": theirs / seconds,
            }
    method = "`fit`, warm: the mean of a few data sets with five correlated themes. The baseline is 0.1.0."
    return [Table("The default method", method, rows)]


if __name__ == "__main__":
    main(run)
