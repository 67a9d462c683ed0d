"""A finished chunk as a Parquet file. All have the same columns, and a row for each fit."""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rrjax.core.files import write_atomically
from rrjax.core.status import Status
from rrjax.errors import StoreError
from rrjax.study.engine.design import Measure
from rrjax.study.engine.records import KEPT_VALUES, MESSAGES, STATUS_NAMES, Fits, Records
from rrjax.study.engine.store.settings import first_edition

Editions = dict[int, dict[str, str]]  # by a design's place in the folder, and then by label

CHUNK_NAMES = f"chunk-*-*-{'[0-9a-f]' * 8}.parquet"  # the first design, its first replicate, and a checksum
STALE, COMPARED = "_stale", "_compared"  # subfolders
WAY_OUT = "The chunks already there are safe; put that right and run the study again to resume."


@dataclass(frozen=True)
class ChunkFile:
    """A chunk on disk. Its name holds its checksum, so it is the same chunk wherever it lies."""

    path: Path

    def read(self) -> tuple[Records, Editions] | None:
        """None if the file is damaged."""
        aside = self.path.parent / STALE / self.path.name  # where another run may have put it since
        try:
            try:
                content = self.path.read_bytes()
            except FileNotFoundError:
                content = aside.read_bytes()
        except OSError as error:
            raise StoreError(f"Cannot read {self.path}: {error.strerror or error}.") from error
        return (
            _from_parquet(content) if self.path.name.endswith(f"-{zlib.crc32(content):08x}.parquet") else None
        )

    def load(self) -> Records:
        return _loaded(self)


@lru_cache(maxsize=4)  # one block after another reads the same few files
def _loaded(file: ChunkFile) -> Records:
    if (found := file.read()) is None:
        raise StoreError(f"{file.path} has been damaged. Run the study again to replace it.")
    return found[0]


def write_chunk(folder: Path, records: Records, editions: Editions) -> tuple[ChunkFile, int]:
    """The file and its size. The designs are numbered as in the folder."""
    content = _to_parquet(records, editions)
    file = (
        folder / f"chunk-{records.design[0]:05}-{records.replicate[0]:08}-{zlib.crc32(content):08x}.parquet"
    )
    write_atomically(file, content, WAY_OUT)
    return ChunkFile(file), len(content)


def _to_parquet(records: Records, editions: Editions) -> pa.Buffer:
    fits, count = list(records.fits.values()), len(records.design)
    nothing, silence = np.empty((count, 0)), np.full((count, len(MESSAGES)), None)
    names = list(dict.fromkeys(measure for each in fits for measure in each.measures))
    places = {measure: place for place, measure in enumerate(names)}
    codes = [np.tile(np.array([places[m] for m in each.measures], "int32"), (count, 1)) for each in fits]
    messages = np.concatenate([silence if each.messages is None else each.messages for each in fits])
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
        **{name: pa.array(texts, pa.string()) for name, texts in zip(MESSAGES, messages.T, strict=True)},
    }
    about = {
        "editions": editions,
        "versions": dict(records.versions),
        "measures": {label: each.measures for label, each in records.fits.items()},
    }
    repeating = [
        "design",
        "method",
        "status",
        "passes",
        "truth.list.element",
        "measure.list.element",
        *MESSAGES,
    ]
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table(columns, metadata={"rrjax": json.dumps(about)}),
        sink,
        compression="none",  # floating-point results hardly shrink
        use_dictionary=repeating,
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


def _from_parquet(content: bytes) -> tuple[Records, Editions]:
    """Format 1 has no `p_value` and no messages, and names its study in place of its editions."""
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
        values = {name: matrix(name, method) for name in KEPT_VALUES if name in wanted}
        texts = [column(name, method) for name in MESSAGES if name in wanted]
        spoke = any(each.null_count < count for each in texts)
        fits[label] = Fits(
            codes[status.indices.to_numpy()],
            column("passes", method).to_numpy(),
            {name: value for name, value in values.items() if value.size},
            tuple(Measure(*measure) for measure in measures),
            matrix("score", method),
            np.stack([each.to_numpy(zero_copy_only=False) for each in texts], axis=1) if spoke else None,
        )
    design, replicate = column("design").to_numpy(), column("replicate").to_numpy()
    if "study" in about:
        names = {label: first_edition(about["study"], label) for label in fits}
        about["editions"] = dict.fromkeys(np.unique(design), names)
    editions = {int(place): names for place, names in about["editions"].items()}
    return Records(design, replicate, matrix("truth"), fits, about["versions"]), editions
