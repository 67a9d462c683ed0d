"""`rrjax fit`, on files as people save them."""

import json
import re
import shlex
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from rrjax import cli, load_fit
from tests.matched.support import DATA, answers, measured, read

MODEL = "--exposures gall,hyp,ob,est,non --confounders age --method full"
R = answers("matched/bdendo/clogit.json")["models"]
THEMES = DATA / "matched" / "bdendo" / "themes.csv"
# Within sets age differs by a year or two, so its quarters need decimals and have four times its coefficient.
FRAME = read("bdendo").assign(age=lambda frame: frame["age"] / 4)
CSV = FRAME.to_csv(index=False, lineterminator="\n")
WANTED = np.array(R[0]["coef"]) * [1, 1, 1, 1, 1, 4]
PAGE = (DATA.parents[1] / "docs/look-up/fit-command.md").read_text()
EXAMPLES = re.findall(r"^rrjax fit (.*)", PAGE, re.MULTILINE)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["rrjax", "fit", *shlex.split(arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        captured = capsys.readouterr()
        return ended.value.code, captured.out + captured.err

    return run


def test_a_file_gives_rs_estimates_and_says_what_was_left_out(run, tmp_path):
    FRAME.assign(case=FRAME["case"] + 1).to_csv(tmp_path / "data.csv", sep=";", decimal=",")
    code, output = run(f"data.csv {MODEL} --case-value 2 -o out.csv")
    assert code == 0, output
    assert "250 rows in 57 sets used" in output and "50 rows (missing value in 'ob')" in output
    np.testing.assert_allclose(pd.read_csv("out.csv")["estimate"], WANTED, rtol=1e-8)


def test_counts_and_wild_values_are_reported(run, tmp_path):
    FRAME.assign(n=2, age=[999, *FRAME["age"][1:]]).to_csv(tmp_path / "data.csv")
    code, output = run(f"data.csv {MODEL} --counts n -o out.json")
    assert code == 0 and "500 rows in 114 sets used" in output and "'age' is 999.0 in row 2" in output
    assert json.loads((tmp_path / "out.json").read_text())["usage"]["sets"] == 114


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (MODEL + " --case outcome", "no column 'outcome'"),
        ("--method full", "Name the exposures"),
        (MODEL + " --formula 'case ~ gall'", "takes the place of"),
        (MODEL + " --reference age", "COLUMN=LEVEL"),
        (MODEL + " --weights set", "--counts, --cluster"),
        (MODEL + " --themes absent.csv", "Cannot read 'absent.csv'"),
        (MODEL + " --decimal x", "--decimal must be one of"),
        (MODEL + " --ess 2000", "has the option 'ess'"),
        (MODEL + " --per decade", "must be one of 'unit'"),
        (MODEL + " --per age=1,5", "COLUMN=INCREMENT, not '5'"),
        (MODEL + " --per aeg=10", "per= names 'aeg'"),
        (MODEL + " --prior-odds-ratio 3", "has the option 'odds_ratio'"),
        (MODEL + " --labels data.csv", "'name'"),
        (MODEL + " --save fit.csv", "must end in .npz"),
        (MODEL + " -o out.txt", "must end in .csv or .json or .xlsx"),
        (MODEL + " --plot nowhere/forest.png", "folder does not exist"),
    ],
    ids=lambda value: value[-25:],
)
def test_problems_get_a_message_that_names_the_cause(run, tmp_path, options, message):
    (tmp_path / "data.csv").write_text(CSV)
    code, output = run(f"data.csv {options}")
    assert code == 1 and message in output


@pytest.mark.parametrize("command", [pytest.param(each, marks=pytest.mark.thorough) for each in EXAMPLES])
def test_the_manuals_commands_run(run, tmp_path, command):
    frame = read("diabetes11").assign(smoking=lambda frame: frame["ever_smoked"].map({0: "never", 1: "ever"}))
    frame.to_csv("study.csv", index=False)
    frame[["case", "set", "lead", "cadmium", "smoking"]].to_excel("study.xlsx", index=False)
    pyreadstat.write_dta(
        frame.assign(status=frame["case"] + 1, centre=frame["set"] // 50, pair=frame["set"] % 50), "study.dta"
    )
    for name, text in zip(
        ["themes.csv", "labels.csv"], re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL), strict=True
    ):
        (tmp_path / name).write_text(text)
    code, output = run(command)
    assert code == 0 and "500 rows in 250 sets used" in output, output
    assert all((tmp_path / name).stat().st_size for name in re.findall(r"(?:-o|--plot) (\S+)", command))


def test_inputs_are_never_overwritten(run, tmp_path):
    (tmp_path / "data.csv").write_text(CSV)
    (tmp_path / "themes.csv").write_bytes(THEMES.read_bytes())
    (tmp_path / "link.png").symlink_to("data.csv")
    (tmp_path / "same.json").hardlink_to(tmp_path / "data.csv")
    for destination in ("-o ./data.csv", "-o same.json", f"-o {tmp_path}/themes.csv", "--plot link.png"):
        code, output = run(f"data.csv --themes themes.csv {destination}")
        assert code == 1 and "never overwritten" in output
    assert (tmp_path / "data.csv").read_text() == CSV


@pytest.mark.slow
def test_the_papers_methods_with_json_and_a_plot(run, tmp_path):
    (tmp_path / "data.csv").write_text(CSV)
    (tmp_path / "themes.csv").write_text(
        "Themes\n" + THEMES.read_text().replace(",", ";").replace("theme", "Theme")
    )
    code, output = run(
        "data.csv --themes themes.csv --confounders age --method paper -o out.json --plot forest.svg"
    )
    assert code == 0 and "Two-stage" in output
    document = json.loads((tmp_path / "out.json").read_text())
    assert (
        len(document["methods"]) == 7 and document["usage"]["left_out"]["missing value in 'ob'"]["rows"] == 50
    )
    table = pd.DataFrame(document["estimates"]).set_index(["method", "term"])
    np.testing.assert_allclose(table.loc["reduced", "estimate"][:5], R[3]["beta_reduced"], rtol=1e-8)
    assert "<svg" in (tmp_path / "forest.svg").read_text()


def test_formula_categories_and_text_that_looks_like_a_spreadsheet_formula(run, tmp_path):
    dose = FRAME["cest"].map({0: "None", 1: "low", 2: "high", 3: "high"})
    FRAME.assign(dose=dose).rename(columns={"gall": "=1+1"}).to_csv(tmp_path / "data.csv")
    formula = "case ~ `=1+1` + HYP + ob + age + strata(set) | dose"
    code, output = run(f"data.csv --formula '{formula}' --reference dose=low --method full -o out.csv")
    assert code == 0, output
    table = pd.read_csv("out.csv")
    assert list(table["term"]) == ["'=1+1", "HYP", "ob", "age", "dose[T.None]", "dose[T.high]"]
    wanted = np.array(answers("matched/bdendo/options.json")["categories"]["coef"])[[0, 1, 2, 3, 5, 4]]
    np.testing.assert_allclose(table["estimate"], wanted * [1, 1, 1, 4, 1, 1], rtol=1e-7)


def test_a_papers_tables_from_one_command(run, tmp_path):
    measured().to_csv("data.csv", index=False)
    (tmp_path / "labels.csv").write_text("Name;Label\nlead;=Blood lead\nzinc;\n")
    model = "--exposures gall,lead,zinc,est,non --confounders age --method full --labels labels.csv"
    files = "-o out.xlsx -o out.json -o out.csv --save fit.npz"
    code, output = run(
        f"data.csv {model} --per lead=iqr,zinc=IQR --per age=9 --mixture --describe-also dose {files}"
    )
    assert code == 0 and "All exposures" in output and "dose: high" in output, output
    wanted, document = (
        answers("matched/bdendo/mixture.json")["iqr"],
        json.loads((tmp_path / "out.json").read_text()),
    )
    for table in (pd.read_csv("out.csv"), load_fit("fit.npz").summary("iqr")):
        np.testing.assert_allclose(table["odds_ratio"], wanted["odds_ratio"], rtol=1e-7)
    assert document["mixture"][0]["estimate"] == pytest.approx(wanted["estimate"][0])
    np.testing.assert_allclose(
        [row["share"] for row in document["mixture_shares"]], wanted["share"], rtol=1e-6
    )
    book = openpyxl.load_workbook("out.xlsx")
    assert book.sheetnames == ["People", "Odds ratios", "Mixtures", "Shares"]
    assert [cell.value for cell in book["Odds ratios"][5]] == [
        "=Blood lead, per IQR (1.58)",
        "2.41 (1.46, 3.98)",
    ]


def test_where_the_default_cannot_honour_the_data_full_stands(run, tmp_path):
    FRAME.to_csv("data.csv")
    code, output = run("data.csv --exposures gall,hyp,ob,est,non --confounders age --cluster set")
    assert code == 0 and "Full MLE" in output and "cannot honour sampling weights" in " ".join(output.split())


@pytest.mark.thorough
def test_the_default_leads_beside_full_and_its_prior_can_be_set(run, tmp_path):
    (tmp_path / "data.csv").write_text(CSV)
    options = "--prior-odds-ratio 30 --sensitivity -o out.json --save fit.npz"
    code, output = run(f"data.csv --exposures gall,hyp,ob,est,non --confounders age {options}")
    document = json.loads((tmp_path / "out.json").read_text())
    assert code == 0 and list(document["methods"]) == ["partial_factor", "full"], output
    table = pd.DataFrame(document["sensitivity"]).pivot(index="term", columns="method", values="estimate")
    saved = load_fit("fit-partial_factor.npz").summary()["estimate"]
    np.testing.assert_allclose(table["prior OR 30"], saved[table.index])
    assert table.loc["est", "prior OR 2"] < table.loc["est", "prior OR 30"]


@pytest.mark.thorough
def test_confounders_alone(run, tmp_path):
    (tmp_path / "data.csv").write_text(CSV)
    code, output = run("data.csv --confounders age,gall -o out.tex --plot forest.png --describe")
    assert code == 0 and "gall" in (tmp_path / "out.tex").read_text(), output
