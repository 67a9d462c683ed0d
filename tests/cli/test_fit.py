"""`rrjax fit`, on files as people save them."""

import json
import shlex
import sys

import numpy as np
import pandas as pd
import pytest

from rrjax import cli
from tests.matched.support import DATA, answers, read

MODEL = "--exposures gall,hyp,ob,est,non --confounders age --method full"
R = answers("matched/bdendo/clogit.json")["models"]
THEMES = DATA / "matched" / "bdendo" / "themes.csv"
# Within sets age differs by a year or two, so its quarters need decimals and have four times its coefficient.
FRAME = read("bdendo").assign(age=lambda frame: frame["age"] / 4)
CSV = FRAME.to_csv(index=False, lineterminator="\n")
WANTED = np.array(R[0]["coef"]) * [1, 1, 1, 1, 1, 4]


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


def text(content, encoding="utf-8"):
    return lambda path: path.write_bytes(content.encode(encoding))


def excel_with_title_and_notes(path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"About": ["Collected in 1976"]}).to_excel(writer, sheet_name="notes", index=False)
        FRAME.to_excel(writer, sheet_name="data", index=False, startrow=2, startcol=1)
        writer.sheets["data"]["A1"] = "Endometrial cancer"


def labelled_stata(path):
    labels = {"Case": {0: "Control", 1: "Case"}, "gall": {0: "No", 1: "Yes"}}
    FRAME.rename(columns={"case": "Case"}).to_stata(path, write_index=False, value_labels=labels)


@pytest.mark.parametrize(
    ("name", "write", "options"),
    [
        ("plain.csv", text(CSV), ""),
        ("bom.CSV", text(CSV.replace("\n", "\r\n"), "utf-8-sig"), ""),
        ("european.csv", text(CSV.replace(",", ";").replace(".", ",")), ""),
        ("quoted.csv", lambda path: FRAME.to_csv(path, decimal=","), ""),
        ("tabs.txt", text(CSV.replace(",", "\t"), "utf-16"), "--encoding utf-16"),
        ("title.csv", text('Cases; "case" study, 1976\n\n' + CSV), ""),
        ("blanks.csv", text("\n" + CSV.replace("\n5,", "\n\n,,,,,,,,,,\n5,") + "\n \n"), ""),
        ("capitals.csv", text(CSV.upper().replace(",", ", ")), ""),
        ("dots.csv", lambda path: FRAME.to_csv(path, na_rep="."), ""),
        ("ids.csv", lambda path: FRAME.assign(set=[f"1.{n}" for n in FRAME["set"]]).to_csv(path), ""),
        ("coded.csv", lambda path: FRAME.assign(case=FRAME["case"] + 1).to_csv(path), "--case-value 2"),
        ("book.xlsx", excel_with_title_and_notes, ""),
        ("table.parquet", lambda path: FRAME.set_index("set").to_parquet(path), ""),
        ("labelled.dta", labelled_stata, ""),
        (
            "transport.xpt",
            lambda path: path.write_bytes((DATA / "matched/bdendo/quarters.xpt").read_bytes()),
            "",
        ),
    ],
)
def test_files_give_the_clean_result(run, tmp_path, name, write, options):
    write(tmp_path / name)
    code, output = run(f"{name} {MODEL} {options} -o out.csv")
    assert code == 0, output
    assert "250 rows in 57 sets used" in output and "50 rows (missing value in 'ob')" in output
    assert "missing set id" not in output
    np.testing.assert_allclose(pd.read_csv("out.csv")["estimate"], WANTED, rtol=1e-8)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            CSV.replace("\n1,1,0,", "\n1,1,<LOD,"),
            MODEL,
            "'gall' must hold numbers, but has '<LOD' (first in row 2)",
        ),
        (CSV.replace(".", ","), MODEL, "Cannot read 'data.csv'"),
        (
            FRAME.assign(age=[f"{n * 100:,.0f}" for n in FRAME["age"]]).to_csv(),
            MODEL,
            "decimals or thousands",
        ),
        (CSV.replace(",", ";").replace("18.5\n", "18,5\n", 1), MODEL, "one decimal mark"),
        (CSV.replace("dur,", "hyp,", 1), MODEL, "More than one column is named 'hyp'"),
        (CSV.replace("gall", "gallé"), MODEL, "--encoding"),
        ("", MODEL, "Found no header"),
        (CSV, MODEL + " --case outcome", "no column 'outcome'"),
        (CSV, "--method full", "Name the exposures"),
        (CSV, MODEL + " --formula 'case ~ gall'", "takes the place of"),
        (CSV, MODEL + " --reference age", "COLUMN=LEVEL"),
        (CSV, MODEL + " --sheet first", "applies to Excel"),
        (CSV, MODEL + " --ess 2000", "has the option 'ess'"),
        (CSV, MODEL + " -o out.txt", "must end in .csv or .json"),
        (CSV, MODEL + " --plot nowhere/forest.png", "folder does not exist"),
    ],
    ids=lambda value: value[-25:],
)
def test_problems_get_a_message_that_names_the_cause(run, tmp_path, content, options, message):
    (tmp_path / "data.csv").write_text(content, encoding="cp1252")
    code, output = run(f"data.csv {options}")
    assert code == 1 and message in output


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls", "a.parquet", "a.dta", "a.sas7bdat", "a.xpt", "a.sav"])
def test_a_damaged_or_unknown_file_gets_a_message(run, tmp_path, name):
    (tmp_path / name).write_text(CSV)
    code, output = run(f"{name} {MODEL}")
    assert code == 1 and f"'{name}'" in output


def test_inputs_are_never_overwritten(run, tmp_path):
    (tmp_path / "data.csv").write_text(CSV)
    (tmp_path / "themes.csv").write_bytes(THEMES.read_bytes())
    (tmp_path / "link.png").symlink_to("data.csv")
    for destination in ("-o ./data.csv", f"-o {tmp_path}/themes.csv", "--plot link.png"):
        code, output = run(f"data.csv --themes themes.csv {destination}")
        assert code == 1 and "never overwritten" in output
    assert (tmp_path / "data.csv").read_text() == CSV


@pytest.mark.slow
def test_the_default_is_every_method_with_json_and_a_plot(run, tmp_path):
    (tmp_path / "data.csv").write_text(CSV)
    (tmp_path / "themes.csv").write_text(
        "Themes\n" + THEMES.read_text().replace(",", ";").replace("theme", "Theme")
    )
    code, output = run("data.csv --themes themes.csv --confounders age -o out.json --plot forest.svg")
    assert code == 0 and "two_stage" in output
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
