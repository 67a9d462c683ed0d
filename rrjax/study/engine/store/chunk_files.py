"""A finished chunk as the bytes of a Parquet file. All have the same columns, and a row for each fit."""

from __future__ import annotations

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rrjax.core.status import Status
from rrjax.study.engine.design import Measure
from rrjax.study.engine.records import KEPT_VALUES, STATUS_NAMES, Fits, Records


def to_parquet(records: Records, study: str) -> pa.Buffer:
    """`study` is the digest of the settings that the chunk belongs to."""
    fits, count = list(records.fits.values()), len(records.design)
    nothing = np.empty((count, 0))
    names = list(dict.fromkeys(measure for each in fits for measure in each.measures))
    places = {measure: place for place, measure in enumerate(names)}
    codes = [np.tile(np.array([places[m] for m in each.measures], "int32"), (count, 1)) for each in fits]
    columns = {
        "design": np.tile(records.design.astype("int32"), len(fits)),
        "replicate": np.tile(records.replicate.astype("int64"), len(fits)),
        "method": _coded(np.repeat(np.arange(len(fits)), count), list(records.fits)),
        "status": _coded(np.concatenate([each.status for each in fits]), STATUS_NAMES),
        "passes": np.concatenate([each.passes for each in fits]),
        "truth": _lists([records.truth] * len(fits)),
        **{name: _lists([each.values.get(name, nothing) for each in fits]) for name in KEPT_VALUES},
        "measure": _lists(codes, [_measure_text(measure) for measure in names]),
        "score": _lists([each.scores for each in fits]),
    }
    about = {
        "study": study,
        "versions": dict(records.versions),
        "measures": {label: each.measures for label, each in records.fits.items()},
    }
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table(columns, metadata={"rrjax": json.dumps(about)}),
        sink,
        compression="none",  # floating-point results hardly shrink
        use_dictionary=["design", "method", "status", "passes", "truth.list.element", "measure.list.element"],
        write_statistics=False,
    )
    return sink.getvalue()


def _measure_text(measure: Measure) -> str:
    return "|".join(str(part) for part in measure[:3] if part is not None)


def _coded(codes: np.ndarray, names: list[str]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes.astype("int32"), pa.array(names, pa.string()))


def _lists(blocks: list[np.ndarray], names: list[str] | None = None) -> pa.Array:
    lengths = np.concatenate([[0], *(np.full(len(block), block.shape[1]) for block in blocks)])
    flat = np.concatenate([block.ravel() for block in blocks])
    values = pa.array(flat, pa.float64()) if names is None else _coded(flat, names)
    return pa.ListArray.from_arrays(np.cumsum(lengths).astype("int32"), values)


def from_parquet(content: bytes) -> tuple[Records, str]:
    """The records, and the digest of the settings that they belong to."""
    file = pq.ParquetFile(pa.BufferReader(content))
    about = json.loads(file.schema_arrow.metadata[b"rrjax"])
    wanted = [name for name in file.schema_arrow.names if name not in ("method", "measure")]
    table = file.read(wanted, use_threads=False)
    count = len(table) // len(about["measures"])

    def column(name: str, method: int = 0) -> pa.Array:
        return table[name].slice(method * count, count).combine_chunks()

    def matrix(name: str, method: int = 0) -> np.ndarray:
        flat = column(name, method).flatten().to_numpy()
        return flat.reshape(count, len(flat) // count)

    fits = {}
    for method, (label, measures) in enumerate(about["measures"].items()):
        status = column("status", method)
        codes = np.array([Status[name.upper()] for name in status.dictionary.to_pylist()], "int8")
        values = {name: matrix(name, method) for name in KEPT_VALUES}
        fits[label] = Fits(
            codes[status.indices.to_numpy()],
            column("passes", method).to_numpy(),
            {name: value for name, value in values.items() if value.size},
            tuple(Measure(*measure) for measure in measures),
            matrix("score", method),
        )
    design, replicate = column("design").to_numpy(), column("replicate").to_numpy()
    return Records(design, replicate, matrix("truth"), fits, about["versions"]), about["study"]
