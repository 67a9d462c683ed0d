"""Reading frames, arrays, formulas and themes. Nothing here compiles."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars
import pytest

from rrjax import MatchedData, RrjaxWarning
from rrjax.errors import DataError, SettingsError
from tests.matched.support import EXPOSURES, THEMES, assert_same_arrays, bdendo, quietly, study

FRAME = bdendo()
LONG = pd.DataFrame(
    [(name, theme) for theme in THEMES for name in THEMES[theme]], columns=["Exposure", "Theme"]
)


@pytest.mark.parametrize(
    "build",
    [
        lambda: study(polars.from_pandas(FRAME)),
        lambda: study(polars.from_pandas(FRAME).lazy(), themes=polars.from_pandas(LONG)),
        lambda: study(FRAME.convert_dtypes()),
        lambda: study(FRAME.convert_dtypes(dtype_backend="pyarrow")),
        lambda: study(FRAME.to_dict("list")),
        lambda: study(FRAME.astype(str)),
        lambda: study(FRAME.set_axis([0] * len(FRAME))),
        lambda: study(FRAME.astype({"case": bool, "gall": bool, "set": "category"})),
        lambda: study(FRAME.assign(case=FRAME["case"].map({1: " Case", 0: "control"}))),
        lambda: study(FRAME.assign(case=FRAME["case"].map({1: "ill", 0: "well"})), case_value="ill"),
        lambda: study(FRAME.assign(case=2 - FRAME["case"]), case_value="1"),
        lambda: study(FRAME.assign(set=pd.to_datetime(FRAME["set"], unit="D"))),
        lambda: study(FRAME.assign(set=FRAME["set"] + 2**62)),
        lambda: study(FRAME.assign(set=[(n, "a") if n % 2 else str(n) for n in FRAME["set"]])),
        lambda: study(FRAME.assign(ten=FRAME["set"] // 10, one=FRAME["set"] % 10), strata=["ten", "one"]),
        lambda: study(exposures=None, confounders="age", themes=LONG),
        lambda: study(themes=LONG.assign(weight=3)),
        lambda: study(themes=pd.crosstab(LONG["Exposure"], LONG["Theme"]).replace(0, np.nan)),
        lambda: study(themes=None).with_themes(THEMES),
        lambda: MatchedData.from_formula(
            "case ~ gall+hyp+ob+est+non + strata(set) | age", FRAME, themes=THEMES
        ),
        lambda: MatchedData.from_formula(
            "case ~ 0 + gall+hyp+ob+est+non | center(age)", FRAME, strata="set", themes=LONG
        ),
        lambda: MatchedData.from_arrays(
            FRAME[EXPOSURES].to_numpy(),
            FRAME["case"].to_list(),
            FRAME["set"].to_numpy(),
            confounders=FRAME["age"].to_numpy(),
            themes=[[1, 0]] * 3 + [[0, 1]] * 2,
        ),
    ],
)
def test_every_form_of_input_gives_the_same_arrays(build):
    assert_same_arrays(build(), study())


def test_weights_apply_in_the_users_units_and_lists_on_the_working_scale():
    frame = FRAME.assign(gall=10 * FRAME["gall"])
    themes = study(frame, themes={"weighed": {"gall": 0.5, "hyp": -2}, "listed": ["gall", "hyp"]}).themes
    np.testing.assert_allclose(themes.matrix[:2], [[1, 1], [-0.4, 1]])
    np.testing.assert_allclose(themes.scale, [5, 1])


def test_a_categorical_exposure_brings_all_its_levels_to_a_theme():
    frame = FRAME.assign(dose=pd.Categorical(FRAME["dose"], ["none", "unseen", "low", "high"]))
    data = quietly(study, frame, exposures=["dose", "gall"], themes={"drug": ["dose"]})
    assert data.exposures == ("dose[low]", "dose[high]", "gall")
    assert data.theme_of == ["drug", "drug", "", "confounder"]


def test_polars_categories_do_not_depend_on_row_order():
    frame = polars.from_pandas(FRAME.dropna(subset="dose")).with_columns(
        polars.col("dose").cast(polars.Categorical)
    )
    assert quietly(study, frame, confounders=["dose"]).confounders == ("dose[low]", "dose[none]")


def test_an_accent_typed_in_two_ways_is_one_category():
    spellings = np.array(["plain", "\u00e9", "e\u0301"])[FRAME.index % 3]
    assert study(FRAME.assign(age=spellings)).confounders == ("age[\u00e9]",)


def test_formula_levels_and_missing_values():
    with pytest.warns(RrjaxWarning, match="missing value in 'cest'"):
        data = MatchedData.from_formula(
            "case ~ bs(age, df=3) | C(cest) + strata(set)", FRAME, reference={"cest": 2}
        )
    assert len(data.exposures) == 3
    assert data.confounders == ("C(cest)[T.0]", "C(cest)[T.1]", "C(cest)[T.3]")


def with_value(column, value):
    frame = FRAME.astype({column: object})
    frame.loc[3, column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (with_value("gall", np.inf), {}, "'gall' has an infinite value in row 3"),
        (with_value("gall", "<LOD"), {}, "'gall' must hold numbers, but has '<LOD'.*row 3"),
        (with_value("age", "unknown"), {}, "'age' must hold numbers, but has 'unknown'.*reference="),
        (FRAME.assign(age=FRAME["age"].astype(str) + ",5"), {}, "'age' must hold numbers.*decimal point"),
        (FRAME.assign(age=FRAME["age"].astype(str) + "\u00a0000"), {}, "no thousands separators"),
        (FRAME.assign(age=pd.to_datetime(FRAME["age"], unit="D")), {}, "'age' must hold numbers"),
        (FRAME.assign(age=FRAME["age"] * 1j), {}, "'age' must hold numbers"),
        (with_value("known", -np.inf), {"offset": "known"}, "'known' has an infinite"),
        (with_value("case", 9), {}, "'case' must tell cases from controls.*0, 1, 9"),
        (with_value("dose", "High"), {"confounders": ["dose"]}, "only in letter case"),
        (with_value("dose", "high."), {"confounders": ["dose"]}, "or a full stop: 'high', 'high.'"),
        (with_value("count", 50), {"counts": "count"}, "'count' varies within set"),
        (with_value("count", -1), {"counts": "count"}, "negative weight or count"),
        (with_value("clinic", 99), {"cluster": "clinic"}, "one cluster, but column 'clinic' varies"),
        (FRAME.assign(clinic=1), {"cluster": "clinic"}, "'clinic' has one cluster"),
        (FRAME.assign(case=0), {}, "both a case and a control.*no case in the set"),
        (FRAME.assign(age=np.nan), {}, "'age' has no values"),
        (FRAME.assign(set=FRAME["set"] + 1e17), {}, "'set' are too long for floating-point"),
        (FRAME.assign(set=[[n] for n in FRAME["set"]]), {}, "'set' must hold one value in each row"),
        (FRAME.head(0), {}, "no rows"),
        (pd.concat([FRAME, FRAME["hyp"]], axis=1), {}, "More than one column is named 'hyp'"),
        (FRAME.to_numpy(), {}, "from_arrays"),
        (FRAME, {"case": FRAME["case"]}, "by name"),
        (FRAME, {"strata": []}, "as strata"),
        (FRAME, {"case_value": 2}, "not the case value 2"),
        (FRAME, {"confounders": ["Age"]}, "no column 'Age'. Did you mean 'age'"),
        (FRAME, {"confounders": ["gall"]}, "'gall' is named more than once"),
        (FRAME, {"exposures": [], "confounders": [], "themes": None}, "at least one exposure"),
        (FRAME, {"confounders": ["dose"], "reference": {"dose": "medium"}}, "'medium' is in no analysed row"),
        (FRAME, {"reference": {"dose": "low"}}, "'dose', which is not in the model"),
        (FRAME, {"themes": {"drug": []}}, "Theme 'drug' is empty"),
        (FRAME, {"themes": {"drug": {"est": 0}}}, "Theme 'drug' is empty"),
        (FRAME, {"themes": {"drug": ["estt"]}}, "'drug' names 'estt'.*Did you mean 'est'"),
        (FRAME, {"themes": {"drug": ["est", "est"]}}, "'drug' lists 'est' more than once"),
        (FRAME, {"themes": {"drug": {"est": np.inf}}}, "'drug' has an infinite"),
        (FRAME, {"themes": LONG.assign(weight=[1, 1, np.nan, 1, 1])}, "no weight for 'ob'"),
        (FRAME, {"themes": LONG.assign(tef=0.5)}, "numbers in 'tef'"),
        (FRAME, {"themes": LONG.assign(potency=100)}, "numbers in 'potency'"),
        (FRAME, {"themes": LONG.assign(tef="0.1")}, "numbers in 'tef'"),
        (
            FRAME,
            {"themes": LONG.set_axis(["name", "group"], axis=1)},
            "needs the columns 'exposure' and 'theme'",
        ),
        (FRAME, {"themes": ["gall", "hyp"]}, "Give themes as a dict"),
    ],
)
def test_bad_input_is_named(frame, options, message):
    with pytest.raises(DataError, match=message):
        study(frame, **options)


def test_bad_arrays_and_scale():
    with pytest.raises(DataError, match="'strata' must have one value for each of the 4 rows"):
        MatchedData.from_arrays([1, 0, 0, 1], [1, 0, 1, 0], [1, 2])
    with pytest.raises(SettingsError, match="'standard'"):
        study(scale="standard")


def test_reading_data_imports_no_jax():
    code = (
        "import sys, rrjax; frame, exposures, *_ = rrjax.datasets.load_diabetes11();"
        "data = rrjax.MatchedData.from_frame(frame, case='case', strata='set', exposures=exposures);"
        "print(data.usage.sets, 'jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["250", "False"]
