"""Writes the fixture of the current store format. Run it once for a new format, and keep the older ones."""

from pathlib import Path

from rrjax.study import LinearDesign, ThresholdDesign, simulate
from rrjax.study.engine.store import FORMAT

folder = Path(__file__).parent / f"format{FORMAT}"
designs = [
    ThresholdDesign(rho2=0.2, sets=12, theme1=2, theme2=2, noise=1),
    LinearDesign([0.5, 0], sets=30, themes={"first": [0]}),
]
result = simulate(designs, ["full", "ridge"], replicates=6, store=folder)
columns = ["design", "method", "measure", "group", "cutoff", "value", "mcse", "n_ok", "n_failed"]
result.table()[columns].to_csv(folder.with_suffix(".csv"), index=False)
(folder / ".lock").unlink(missing_ok=True)
