"""Writes the fixture of format 2, which never changes: python -m tests.study.stores.make_format2"""

import warnings
from functools import partial

import rrjax
from tests.study.stores.make import HERE, Contest, first

COLUMNS = ["design", "method", "measure", "group", "cutoff", "value", "mcse", "n_ok", "n_failed"]


def fussy(rng, x, scale):
    if x[0] > 3:
        raise ValueError("too large")
    if x[0] < 1:
        warnings.warn("small", stacklevel=1)
    return {"estimate": scale * x.mean(), "se": x.std(), "p_value": rng.uniform(0, 0.1)}


if __name__ == "__main__" and not (folder := HERE / "format2").exists():
    for name, scale, replicates in [("format2-revision1", 1, 6), ("format2", 2, 8)]:
        methods = {"first": first, "fussy": rrjax.in_python(partial(fussy, scale=scale))}
        result = rrjax.simulate([Contest(), Contest(9)], methods, replicates, store=folder, chunk_size=16)
        result.table()[COLUMNS].to_csv(HERE / f"{name}.csv", index=False)
    (folder / ".lock").unlink(missing_ok=True)
