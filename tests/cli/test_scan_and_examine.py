"""`rrjax scan` and `rrjax examine`."""

import re
import shlex
import sys

import numpy as np
import pandas as pd
import pytest

import rrjax
from rrjax import cli
from tests.matched.support import DATA, answers, read

R = answers("matched/scan/answers.json")
NAMES = {"dose": "lead", "x": "met_x", "gappy": "met_gappy", "smoke": "smoking"}
FRAME = read("scan").rename(columns=NAMES).assign(**{"met_$flat$": 1})
SIMPLE = FRAME[FRAME["set"].between(41, 110)]
PAGES = [(DATA.parents[1] / "docs/how-to" / name).read_text() for name in ("scans.md", "model-checks.md")]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(arguments, frame=SIMPLE):
        frame.to_csv("study.csv", index=False, sep=";", decimal=",")
        monkeypatch.setattr(sys, "argv", ["rrjax", *shlex.split(arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        captured = capsys.readouterr()
        return ended.value.code, captured.out + captured.err

    return run


def test_a_scan_of_a_file_is_that_of_its_frame(run):
    code, text = run("scan study.csv --exposures 'MET_*,Lead' --confounders bmi,smoking --per iqr -o out.csv")
    assert code == 0 and "'met_$flat$': It does not vary" in text and "per IQR" in text
    names, found = ["met_x", "met_gappy", "lead"], pd.read_csv("out.csv").dropna(subset="estimate")
    wanted = rrjax.scan(
        SIMPLE, case="case", strata="set", exposures=names, confounders=["bmi", "smoking"], per="iqr"
    )
    np.testing.assert_allclose(found[["estimate", "q_value"]], wanted[["estimate", "q_value"]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("scan study.csv", "--exposures or --themes"),
        ("scan study.csv --exposures 'gene*'", "matches 'gene*'"),
        ("scan study.csv --exposures lead -o study.csv", "never overwritten"),
        ("examine study.csv --formula 'case ~ lead' --plot a.png", "--curve"),
    ],
)
def test_refusals(run, arguments, message):
    code, text = run(arguments)
    assert code == 1 and message in text


@pytest.mark.thorough
def test_examine_prints_what_r_gives_and_keeps_to_the_larger_models_rows(run):
    frame = FRAME.query("set <= 110")
    extra = frame.query("case == 0").head(9).assign(met_x=np.nan, lead=np.nan)
    models = (
        "--formula 'case ~ lead + met_x | smoking' --against 'case ~ 1 | smoking' --reference smoking=now"
    )
    code, text = run(f"examine study.csv {models} --influence out.csv", pd.concat([extra, frame]))
    assert code == 0 and f"{R['exposures'][0]:.2f} on 2 degrees" in text
    assert all(f"AIC {value:.2f}" in text for value in R["aic"][:2])
    written = pd.read_csv("out.csv").sort_values("set")
    np.testing.assert_allclose(written["lead"], R["dfbeta"][:110], atol=1e-9)


@pytest.mark.thorough
@pytest.mark.parametrize("example", re.findall(r"^rrjax (.*)", "\n".join(PAGES), re.MULTILINE))
def test_the_manuals_commands(run, example, tmp_path):
    code, text = run(example)
    assert code == 0, text
    assert all((tmp_path / name).stat().st_size for name in re.findall(r"\w+\.(?:csv|png|pdf|xlsx)", example))
