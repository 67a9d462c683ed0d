"""Cohorts: R's answers, and what is refused."""

import numpy as np
import pandas as pd
import pytest

import rrjax
from rrjax import CohortData, MatchedData, RrjaxWarning
from rrjax.errors import DataError, NotIdentifiedError, SeparationError, SettingsError
from tests.matched.cohorts import ANSWERS, assert_as_in_r, cohort, heart, pbc, read
from tests.matched.support import answers, assert_same_arrays

TIERS = {"late entry": (), "case-cohort": pytest.mark.thorough}
MODELS = [
    pytest.param(name, model, id=model["name"], marks=TIERS.get(model["name"], pytest.mark.slow))
    for name in ("heart", "nwtco", "pbc")
    for model in answers(f"cohort/{name}/reference.json")["models"]
    if model["kind"] == "cox"
]


@pytest.mark.parametrize(("name", "model"), MODELS)
def test_real_cohorts_give_the_answers_of_coxph(name, model):
    options = {"time": "time", "event": "event", "exposures": model["exposures"], **model["options"]}
    fit = rrjax.fit(CohortData.from_frame(read(name), **options), "full")
    assert_as_in_r(fit.summary(), model)
    assert fit.log_likelihood == pytest.approx(model["log_likelihood"], abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_every_option_at_once_gives_the_answer_of_coxph(ties):
    formula = "Surv(entry, years, event) ~ age + bili + offset(known) + strata(sex) + cluster(clinic)"
    fit = rrjax.fit(CohortData.from_formula(formula, pbc(), weights="w", ties=ties), "full")
    assert_as_in_r(fit.summary(), ANSWERS[ties])
    assert fit.log_likelihood == pytest.approx(ANSWERS[ties]["log_likelihood"][0], abs=1e-7)


@pytest.mark.parametrize(
    "left",
    [
        "Surv(start, time, event)",
        "Surv(event=event, time2=time, time=start)",
        "Surv(start, time, status == 2)",
    ],
)
def test_a_formula_is_read_as_in_r(left):
    frame = read("heart")
    frame["status"] = np.where(frame["event"] == 1, 2, frame["id"] % 2)  # 1 is another cause
    data = CohortData.from_formula(f"{left} ~ age + year + surgery + transplant", frame)
    assert_same_arrays(data, heart())


def test_a_dot_leaves_out_the_times_and_the_id():
    assert_same_arrays(
        CohortData.from_formula("Surv(start, time, event) ~ .", read("heart"), id="id"), heart(id="id")
    )


def test_the_order_of_the_rows_changes_nothing():
    assert_same_arrays(heart(read("heart").sample(frac=1, random_state=0), id="id"), heart(id="id"))


def test_times_that_differ_by_rounding_are_tied():
    frame = pbc()
    frame["age_at_exit"] = frame["age"] + frame["years"] / 10
    frame["worked_out"] = frame["age_at_exit"] - frame["age"]
    assert frame["worked_out"].nunique() > frame["years"].nunique()
    assert len(np.unique(cohort(frame, time="worked_out").rows.follow_up.time)) == frame["years"].nunique()


def changed(column, value, row=3):
    frame = read("heart").astype({column: object})
    frame.loc[row, column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (changed("time", -5), {}, "'time' has a negative time, -5, in row 3"),
        (changed("start", -1), {}, "'start' has a negative time"),
        (changed("start", 1e4), {}, "'start' has an entry after the exit in 'time', in row 3"),
        (changed("time", "2020-01-05"), {}, "'time' must hold numbers.*For dates"),
        (changed("time", np.inf), {}, "'time' has an infinite value"),
        (read("heart").assign(event=0), {}, "'event' has no events"),
        (read("heart").assign(event=np.nan), {}, "'event' has no values"),
        (read("heart").eval("event = event + 1"), {}, "'event' has the values 1, 2.*event_value="),
        (changed("event", 2), {}, "'event' has the values 0, 1, 2.*event_value="),
        (read("heart"), {"event_value": 7}, "'event' has the values 0, 1, but no event"),
        (read("heart")[:0], {}, "no rows"),
        (read("heart"), {"time": "stop"}, "no column 'stop'"),
        (read("heart"), {"entry": "time"}, "'time' is named more than once"),
        (read("heart"), {"entry": None, "exposures": ["age", "time"]}, "'time' is the outcome"),
        (read("heart"), {"entry": None, "id": "id"}, "in column 'id' has rows that overlap"),
        (read("heart"), {"id": "id", "cluster": "transplant"}, "Each person must lie in one cluster"),
        (read("heart"), {"strata": "id"}, "Nobody else is at risk"),
        (read("heart"), {"strata": "surgery"}, "'surgery' does not vary within risk sets"),
        (read("heart").assign(w=2), {"weights": "w"}, "whole numbers.*repeat their rows"),
    ],
)
def test_bad_input_names_its_column(frame, options, message):
    with pytest.raises(DataError, match=message):
        heart(frame, **options)


@pytest.mark.parametrize(
    ("kind", "formula", "message"),
    [
        (CohortData, "event ~ age", "begins with Surv"),
        (CohortData, "Surv(time) ~ age", "cannot be read"),
        (CohortData, "Surv(time / 7, event) ~ age", "with columns for arguments"),
        (CohortData, "Surv(time, event, type='left') ~ age", "Only right censoring"),
        (MatchedData, "Surv(time, event) ~ age + strata(id)", "Use CohortData.from_formula"),
    ],
)
def test_a_formula_of_another_kind_is_refused(kind, formula, message):
    with pytest.raises(DataError, match=message):
        kind.from_formula(formula, read("heart"))


def test_unknown_ties_are_refused():
    with pytest.raises(SettingsError, match="ties must be one of 'efron', 'breslow'"):
        heart(ties="exact")


def test_rows_that_are_left_out_are_counted():
    frame = changed("start", 16)
    frame.loc[0, "age"] = np.nan
    with pytest.warns(RrjaxWarning, match="170 rows of 102 people used \\(73 events\\)") as caught:
        heart(frame, id="id")
    assert "1 row (missing value in 'age'); 1 row (no follow-up" in str(caught[0].message)


def split(frame, cuts):
    pieces = [
        frame.assign(
            start=low, stop=frame["time"].clip(upper=high), event=frame["event"] * (frame["time"] <= high)
        )
        for low, high in zip([0, *cuts], [*cuts, np.inf], strict=True)
    ]
    return pd.concat(pieces).query("start < stop").reset_index(names="id")


def test_a_function_of_time_alone_has_no_estimate_and_its_interaction_has():
    frame = split(pbc(), [1000]).eval("late = start > 0")
    with pytest.raises(DataError, match="'late' does not vary within risk sets"):
        CohortData.from_formula("Surv(start, stop, event) ~ bili + late", frame)
    assert CohortData.from_formula("Surv(start, stop, event) ~ bili * late", frame).terms == (
        "bili",
        "bili:late",
    )


def test_people_are_the_units_and_several_events_bring_robust_errors():
    data = heart(id="id")
    assert sorted(data.set_labels) == list(range(1, 104)) and data.arrays.groups[0].present.sum() == 103
    assert data.sets.cluster is None and heart(changed("event", 1, row=2), id="id").has_clusters
    with pytest.raises(SettingsError, match="name them as id in place of cluster"):
        rrjax.fit(heart(cluster="id"), "ridge")


def test_one_date_less_another_is_a_time_and_an_event_may_be_named_in_any_case():
    frame = pbc()
    causes = np.where(frame["event"], "Dead", np.resize(["Alive", "Moved"], len(frame)))
    given = frame.assign(time=pd.to_timedelta(frame["time"], "D"), event=causes)
    ours, plain = cohort(given, event_value="dead").rows, cohort(frame).rows
    np.testing.assert_array_equal([ours.follow_up.time, ours.case], [plain.follow_up.time, plain.case])


def test_an_estimate_that_does_not_exist_is_an_error():
    frame = read("heart")
    with pytest.raises(SeparationError, match="'surgery' separates each event from the others at risk"):
        rrjax.fit(heart(frame.assign(surgery=(frame["event"] == 0) & (frame["id"] % 5 == 0))), "full")
    with pytest.raises(
        SeparationError, match="'year'"
    ):  # it ranks the times, so its predictor runs to thousands
        rrjax.fit(heart(frame.assign(year=frame["time"].rank())), "full")
    with pytest.raises(NotIdentifiedError, match="'age', 'year' are linearly dependent within risk sets"):
        rrjax.fit(heart(frame.assign(year=2 * frame["age"])), "full")
