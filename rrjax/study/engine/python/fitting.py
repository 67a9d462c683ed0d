"""What a worker does with a user's Python: draw data sets, fit them, and note what went wrong."""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import random
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import DTypeLike

from rrjax.core.status import Status
from rrjax.core.text import listed
from rrjax.core.user_code.marking import python_mark
from rrjax.errors import SettingsError
from rrjax.study.engine.python.data_sets import DataSets, Separate
from rrjax.study.engine.python.parcel import Code

MESSAGE_LENGTH, WARNINGS_KEPT = 500, 10  # for each fit
INTERCEPTS = ("Intercept", "const", "(Intercept)")  # as statsmodels and R name it


class Job(NamedTuple):
    """Replicates of one design. A design in JAX sends its `base_keys`, with its `data`, its `frames` or both.

    `methods` has the keys of those that are to be fitted. With none, the data sets are sent back.
    """

    design_key: np.ndarray
    replicates: np.ndarray
    methods: dict[str, np.ndarray]
    terms: list[str]
    base_keys: np.ndarray | None = None
    data: DataSets = Separate(())
    frames: DataSets = Separate(())


class Fitted(NamedTuple):
    """One method's fits, with a row for each. `messages` has each one's error and its warnings."""

    status: np.ndarray
    values: dict[str, np.ndarray]
    messages: np.ndarray


class Done(NamedTuple):
    """A job's results. `truths` and `data` are empty unless the design is in Python."""

    base_keys: np.ndarray
    fits: dict[str, Fitted]
    truths: list[object]
    data: list[object]


class Sample(NamedTuple):
    """A design's first data set, and a digest of the numbers in it."""

    data: object
    truth: object
    digest: str
    size: int


class _Seed(ISpawnableSeedSequence):
    """Words that are random already. NumPy's own class would mix them again, at the cost of a trivial fit."""

    def __init__(self, words: np.ndarray) -> None:
        self.words = words

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> np.ndarray:
        return self.words.view(dtype)[:n_words].copy()

    @cached_property
    def _parent(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.words)

    def spawn(self, n_children: int) -> list[np.random.SeedSequence]:  # type: ignore[override]
        return self._parent.spawn(n_children)


def seeds(key: np.ndarray, replicate: int = 0) -> np.ndarray:
    """Sixteen random words from a key: for a generator, the two global generators, and the methods' keys."""
    return np.frombuffer(hashlib.blake2b(str([*key.tolist(), replicate]).encode()).digest(), "<u4")


def generator(words: np.ndarray) -> np.random.Generator:
    """Many libraries draw from the global generators unless told otherwise, so those are seeded too."""
    np.random.seed(int(words[8]))
    random.seed(int(words[9]) << 32 | int(words[10]))
    return np.random.Generator(np.random.PCG64(_Seed(words[:8])))  # type: ignore[arg-type]


def draw(design: Callable[..., object], key: np.ndarray, replicate: int) -> tuple[object, object]:
    """A data set and its truth. Without them no method can be judged, so an exception stops the study."""
    name = type(design).__name__
    try:
        made = design(generator(seeds(key, replicate)))
    except Exception as error:
        raise SettingsError(
            f"The design {name} raised {_message(error)} on replicate {replicate}."
        ) from error
    if not (type(made) is tuple and len(made) == 2):
        raise SettingsError(f"The design {name} must return a pair: (data, truth).")
    return made[0], copy.deepcopy(made[1])


def draw_frame(design: object, key: np.ndarray, replicate: int, data: object) -> object:
    """What the design's `frame` makes from the same generator, or else the data if they are a frame."""
    import pandas as pd

    made = getattr(design, "frame", None)
    frame = made(generator(seeds(key, replicate))) if callable(made) else None
    return data if frame is None and isinstance(data, pd.DataFrame) else frame


def sample(code: Code, request: tuple[np.ndarray, bool]) -> Sample:
    """Try a design out, given its key and whether the data are wanted back."""
    assert code.design is not None
    (key, keep_data), name = request, type(code.design).__name__
    made, again = (draw(code.design, key, 0) for _ in range(2))
    digest, second = (hashlib.sha256(b"".join(_numbers(each))).hexdigest()[:16] for each in (made, again))
    if digest != second:
        raise SettingsError(
            f"The design {name} drew two different data sets from one seed, so its methods would not get the "
            "same data. Take every random number from the generator that it is given."
        )
    framed = [label for label, method in code.methods.items() if python_mark(method) == "frame"]
    if framed and draw_frame(code.design, key, 0, made[0]) is None:
        raise no_frame(framed[0], name)
    return Sample(made[0] if keep_data else None, made[1], digest, 2 * sum(map(len, _numbers(made))))


def no_frame(label: str, design: str) -> SettingsError:
    return SettingsError(
        f"The method {label!r} asks for a frame, and {design} makes none. Give the design a `frame`, or mark "
        "the method without frame=True."
    )


def run_job(code: Code, job: Job) -> Done:
    count, truths, kept = len(job.replicates), [], []
    base_keys = np.empty((count, 2), "uint32") if job.base_keys is None else job.base_keys
    fits = {label: Fitted(np.zeros(count, "int32"), {}, np.full((count, 2), None)) for label in job.methods}
    framed = {label for label in job.methods if python_mark(code.methods[label]) == "frame"}
    for row, replicate in enumerate(job.replicates.tolist()):
        if code.design is not None:
            data, truth = draw(code.design, job.design_key, replicate)
            frame = draw_frame(code.design, job.design_key, replicate, data) if framed else None
            base_keys[row] = seeds(job.design_key, replicate)[-2:]
            truths.append(truth)
            if not job.methods:
                kept.append(copy.deepcopy(data))
        for label, key in job.methods.items():
            if code.design is None:
                given = (job.frames if label in framed else job.data)[row]
            else:
                given = copy.deepcopy(frame if label in framed else data)
            result, error, warned = _attempt(code.methods[label], base_keys[row] ^ key, given)
            fits[label].messages[row] = error, warned
            if error is None:
                _keep(fits[label], row, result, label, job.terms)
            else:
                fits[label].status[row] = Status.RAISED
    return Done(base_keys, fits, truths, kept)


def _attempt(
    method: Callable[..., object], key: np.ndarray, data: object
) -> tuple[object, str | None, str | None]:
    """The result, the exception's message, and the warnings' messages."""
    result, message = None, None
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = method(generator(seeds(key)), data)
        except MemoryError:
            raise  # the machine's failure, which must not be stored as the method's
        except ImportError as error:
            raise SettingsError(
                f"A method in Python raised {_message(error)}. Install that wherever the fits run, and run "
                "the study again."
            ) from error
        except (Exception, SystemExit) as error:
            message = _message(error)
    distinct = list(dict.fromkeys(_message(each.message) for each in caught))
    return result, message, "\n".join(distinct[:WARNINGS_KEPT]) or None


def _message(error: BaseException | str) -> str:
    text = " ".join(f"{type(error).__name__}: {error}".split())[:MESSAGE_LENGTH]
    return text.removesuffix(":").encode(errors="replace").decode()


def _keep(fitted: Fitted, row: int, result: object, label: str, terms: list[str]) -> None:
    match result:
        case tuple(status=int() | np.integer() as status, values=Mapping() as values) if (  # type: ignore[misc]
            not isinstance(status, bool) and status in list(Status)
        ):
            fitted.status[row] = status
        case Mapping():
            values = result
        case _:
            raise SettingsError(
                f"The method {label!r} returned {result!r:.60}. It must return a dict, such as "
                '{"estimate": ..., "se": ...}, or rrjax.Estimates with an rrjax.Status.'
            )
    for name, value in values.items() if fitted.status[row] == Status.OK else ():
        if terms and callable(getattr(value, "keys", None)):
            value = _in_order(value, terms, label)
        try:
            array = np.asarray(value, float)
        except (TypeError, ValueError):
            raise SettingsError(
                f"The method {label!r} returned {value!r:.60} as {name!r}, not numbers."
            ) from None
        stacked = fitted.values.get(str(name))
        # A lone NaN may stand for all the terms, so it does not settle the shape.
        if stacked is None or (array.size > stacked[row].size == 1 and np.isnan(stacked).all()):
            stacked = fitted.values[str(name)] = np.full((len(fitted.status), *array.shape), np.nan)
        if array.size != stacked[row].size and not np.isnan(array).all():
            raise SettingsError(
                f"The method {label!r} returned {array.size} values of {name!r} for one data set, and "
                f"{stacked[row].size} for another. Return one for every term, with NaN where there is none."
            )
        stacked[row] = array.reshape(stacked[row].shape) if array.size == stacked[row].size else np.nan


def _in_order(labelled: Mapping[object, object], terms: list[str], label: str) -> object:
    """Values that are labelled with the design's terms, as statsmodels' are, are taken by name."""
    given = list(labelled.keys())
    names = ["intercept" if name in INTERCEPTS and name not in terms else name for name in given]
    if set(terms) <= set(names):
        return [labelled[given[names.index(term)]] for term in terms]
    if any(name in terms and terms.index(name) != place for place, name in enumerate(names)):
        raise SettingsError(
            f"The method {label!r} labels its values {listed(given)}, and the design's terms are "
            f"{listed(terms)}. Give a value under each term's name, with NaN where there is none."
        )
    return labelled


def _numbers(item: object) -> Iterator[bytes]:
    """The numbers in a data set of any kind, in single precision, so that rounding changes none of them."""
    if dataclasses.is_dataclass(type(item)):
        item = [getattr(item, field.name, None) for field in dataclasses.fields(item)]  # type: ignore[arg-type]
    match item:
        case list() | tuple():
            yield from (each for part in item for each in _numbers(part))
        case Mapping() | object(columns=_, items=_):  # type: ignore[misc]
            yield from (each for _, part in item.items() for each in _numbers(part))
        case int() | float() | object(__array__=_):  # type: ignore[misc]
            if (array := np.asarray(item)).dtype.kind in "biuf":
                with np.errstate(over="ignore"):
                    yield array.astype("float32").tobytes()
