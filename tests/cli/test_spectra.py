"""`rrjax spectra`, on files as people save them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from rrjax import SNV, PartialFactorRegressor, cli
from rrjax.datasets import load_meats

MEATS = load_meats().drop_duplicates().sample(40, random_state=0).iloc[:, ::8].round(4)
BANDS = [f"{850 + 16.5 * band:g}" for band in range(12)]
FRAME = MEATS.set_axis(["fat", *BANDS], axis=1).reset_index(drop=True)
FRAME.insert(0, "Sample", [f"{row:03}" for row in range(40)])
FRAME.insert(2, "water", 80 - FRAME["fat"])
TRAIN, NEW = FRAME[:30], FRAME[30:]
QUICK = "train train.csv --response fat --outer-folds 0 --save model.npz"
PAGE = (Path(__file__).parents[2] / "docs/look-up/spectra-command.md").read_text()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TRAIN.to_csv("train.csv", index=False)
    NEW.to_csv("new.csv", index=False)

    def run(arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["rrjax", "spectra", *shlex.split(arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        text = "".join(capsys.readouterr())
        assert ended.value.code == status, text
        return text

    return run


@pytest.fixture(scope="module")
def model():
    return PartialFactorRegressor().fit(TRAIN[BANDS], TRAIN["fat"])


def saved():
    return PartialFactorRegressor.load("model.npz")


def test_the_manuals_commands_match_the_library(run):
    TRAIN.to_csv("calibration.csv", index=False)
    new = NEW.copy()
    new.loc[31, BANDS], new.loc[32, BANDS[3]], new.loc[33, "Sample"] = 0.0, np.nan, "=1+1"
    new.to_csv("new.csv", index=False)
    trained, predicted = map(run, re.findall(r"^rrjax spectra (.*)", PAGE, re.MULTILINE))

    X, y = TRAIN[BANDS], TRAIN["fat"]
    model = PartialFactorRegressor(preprocess=SNV()).fit(X, y)
    nested = cross_val_predict(model, X, y, cv=PredefinedSplit(model.cv_folds_))
    np.testing.assert_allclose(pd.read_csv("held-out.csv")["fat_predicted"], nested, rtol=1e-5)
    rmse = np.sqrt(np.mean((nested - y) ** 2))
    figures = [30, rmse, np.mean(nested - y), stats.linregress(nested, y).slope, 1 - rmse**2 / np.var(y)]
    np.testing.assert_allclose(
        np.array(re.search("nested(.*)", trained)[1].split(), float), figures, rtol=1e-3
    )
    assert "Columns not used: 'water'" in trained

    rows = pd.read_csv("predictions.csv")
    assert list(rows["flag"][:3]) == ["ok", "outside", "missing"]
    assert list(rows["Sample"][2:4]) == ["032", "'=1+1"]
    bounds = rows[["fat_lower", "fat_upper"]].drop(index=2).T
    np.testing.assert_allclose(bounds, model.predict_interval(new[BANDS].dropna()), rtol=1e-5)
    assert "1 with missing values" in predicted
    assert "covered" in predicted
    assert Path("outliers.png").read_bytes().startswith(b"\x89PNG")


def test_a_european_spreadsheet_gives_the_clean_files_result(run, model):
    def write(frame, name):
        frame = frame.rename(columns=lambda column: column.replace(".", ",").upper())
        text = frame.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
        Path(name).write_text(f"\ufeffExport;;\r\n\r\n{text};;\r\nChecked on Monday;;\r\n", newline="")

    write(TRAIN, "train.csv")
    run(QUICK)
    np.testing.assert_allclose(saved().coef_, model.coef_, rtol=1e-5)
    NEW.rename(columns={band: f"{float(band):.1f}" for band in BANDS}).iloc[:, ::-1].to_excel("new.xlsx")
    run("predict model.npz new.xlsx -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")["fat_predicted"], model.predict(NEW[BANDS]), rtol=1e-5)


def test_gaps_and_slips_are_reported_by_row(run):
    frame = TRAIN.copy()
    frame.loc[0, "fat"], frame.loc[1, BANDS[0]], frame.loc[2, "fat"] = np.nan, np.nan, 10 * frame["fat"][2]
    frame.to_csv("train.csv", index=False)
    text = run(QUICK)
    assert "28 rows and 12 predictors" in text
    assert "to learn the factors: rows 2." in text
    assert "for missing values: rows 3." in text
    assert re.search(rf"Suspect.*\n.*\n *4 +002 +fat .* {TRAIN['fat'][2]:g}\n", text)


def test_every_role_reaches_the_model(run):
    frame = TRAIN.assign(
        site=np.resize(["a", "b"], 30), day=np.arange(30) // 3, trust=np.resize([1, 2, 3], 30)
    )
    frame.assign(site=frame["site"].mask(frame.index == 4, "A ")).to_csv("train.csv", index=False)
    options = (
        "--response water --covariates site --groups day --weights trust --columns 860:1020 --ignore 916"
    )
    run(f"{QUICK} {options} --nonlinear --preprocess smooth --window 5 --plot coefficients.svg")
    model = saved()
    assert list(model.feature_names_in_) == [*BANDS[1:4], *BANDS[5:11], "site"]
    X = frame[model.feature_names_in_]
    expected = PartialFactorRegressor(nonlinear=True, covariates=["site"], preprocess=model.preprocess)
    expected.fit(X, frame[["fat", "water"]], groups=frame["day"], sample_weight=frame["trust"])
    run("predict model.npz train.csv -o out.csv")
    np.testing.assert_allclose(
        pd.read_csv("out.csv")["water_predicted"], expected.predict(X)[:, 1], rtol=1e-5
    )


def test_a_category_of_one_row_is_left_out_of_the_nested_error(run):
    TRAIN.assign(site=["rare", *np.resize(["a", "a", "b"], 29)]).to_csv("train.csv", index=False)
    text = run("train train.csv --response fat --covariates site --groups sample --outer-folds 2")
    assert re.search("nested +29 ", text)
    assert "'a' 20, 'b' 9, 'rare' 1." in text


def test_bad_input_is_named_and_nothing_is_lost(run, model):
    model.save("model.npz")
    TRAIN.astype(object).replace({TRAIN[BANDS[2]][4]: "sat."}).to_csv("text.csv", index=False)
    TRAIN.rename(columns={BANDS[1]: BANDS[0]}).to_csv("twice.csv", index=False)
    NEW.drop(columns=BANDS[5]).to_csv("short.csv", index=False)
    TRAIN[:0].to_csv("header.csv", index=False)
    cases = {
        "predict model.npz header.csv": "no rows under its header",
        "train text.csv --response fat": "Column '883' has 'sat.' in row 6",
        "train twice.csv --response fat": "several columns named '850'",
        "train train.csv --response fat,watr": "Did you mean 'water'",
        "train train.csv --response fat --columns 1:2": "picks no predictor",
        "train train.csv --response fat --preprocess svn": "one of 'snv'",
        "train train.csv --response fat --covariates fat": "named twice",
        "train train.csv --response fat -o train.csv": "never overwritten",
        "predict model.npz short.csv": "lacks 1 of the model's 12 columns: '932.5'",
        "predict new.csv model.npz": "damaged",
        "predict model.npz new.csv --level 90": "--level",
    }
    for arguments, message in cases.items():
        assert message in run(arguments, status=1)


def test_a_file_from_r_keeps_its_row_names_and_its_wavelengths(run):
    named = TRAIN.set_index("Sample").rename_axis(None).rename(columns={band: f"X{band}" for band in BANDS})
    named.rename(columns={"fat": "fat, %"}).to_csv("train.csv")
    run(QUICK.replace("fat", """'"fat, %"'"""))
    NEW.set_index("Sample").rename_axis(None).to_csv("new.csv")
    run("predict model.npz new.csv -o out.csv")
    assert list(pd.read_csv("out.csv", dtype=str)["row name"]) == list(NEW["Sample"])


def test_numbered_batches_and_a_new_one(run):
    TRAIN.assign(batch=np.resize(["01", "02", "03"], 30)).to_csv("train.csv", index=False)
    assert "one slope: 'batch'. Name numbered groups in --categorical" in run(f"{QUICK} --covariates batch")
    run(f"{QUICK} --categorical batch")
    assert saved().categories_ == {"batch": ["01", "02", "03"]}
    NEW.assign(batch=["04", *9 * ["02"]]).to_csv("new.csv", index=False)
    assert "1 in a new category" in run("predict model.npz new.csv -o out.csv")
    rows = pd.read_csv("out.csv")
    assert rows["flag"][0] == "new category" and list(rows["fat_predicted"].isna()) == [True, *9 * [False]]


def test_an_index_dates_and_a_batch_with_one_value_of_a_response(run):
    days = pd.to_datetime(["2024-06-01", "2024-06-02"] * 13 + ["2024-06-03"] * 4)
    table = TRAIN.assign(day=days, Sample="B" + TRAIN["Sample"], water=TRAIN["water"][:27])
    table.rename(columns={"Sample": "bottle"}).to_excel("train.xlsx")
    run(
        "train train.xlsx --response 'fat,\nwater' --covariates day --outer-folds 3 --save model.npz -o o.csv"
    )
    assert len(saved().categories_["day"]) == 3 and pd.read_csv("o.csv")["bottle"][0] == "B000"


def test_a_version_1_model_predicts_and_jax_is_not_imported(tmp_path):
    file = Path(__file__).parents[1] / "factor" / "data" / "model_v1.npz"
    model = PartialFactorRegressor.load(file)
    rows = pd.DataFrame([model._state.predictor.x_mean], columns=model.feature_names_in_)
    rows.to_csv(tmp_path / "new.csv", index=False)
    code = "import sys, atexit; atexit.register(lambda: print('jax' in sys.modules)); import rrjax.cli"
    command = [sys.executable, "-c", f"{code}; rrjax.cli.main()", "spectra", "predict"]
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    files = [file, tmp_path / "new.csv", "-o", tmp_path / "out.csv"]
    assert subprocess.check_output([*command, *files], text=True, env=environment).endswith("False\n")
    found = pd.read_csv(tmp_path / "out.csv").filter(like="_predicted")
    np.testing.assert_allclose(found.to_numpy().ravel(), model.predict(rows).ravel(), rtol=1e-5)
