"""The commands on a cohort and on unmatched people."""

import shlex
import sys

import pandas as pd
import pytest

from rrjax import cli, load_fit
from tests.matched.cohorts import ANSWERS, assert_as_in_r, pbc, read

HEART = "heart.csv --time time --entry start --exposures age,year,surgery,transplant"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    read("heart").eval("event = event + 1").rename(columns=str.upper).to_csv(
        "heart.csv", sep=";", decimal=","
    )
    pbc().to_csv("pbc.csv")

    def run(arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["rrjax", *shlex.split(arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        output = "".join(capsys.readouterr())
        assert ended.value.code == status, output
        return output

    return run


def test_a_cohort_is_fitted_and_examined(run):
    output = run(f"fit {HEART} --event-value 2 --method full --describe --mixture -o out.csv --save fit.npz")
    assert "hazard ratio" in output and "odds" not in output.lower()
    assert_as_in_r(pd.read_csv("out.csv"), ANSWERS["rows"])
    assert_as_in_r(load_fit("fit.npz").summary(), ANSWERS["rows"])
    formula = "Surv(start, time, event == 2) ~ age + year + surgery + transplant"
    output = run(f"examine heart.csv --formula '{formula}' --proportional-hazards --curve age")
    assert f"GLOBAL {ANSWERS['rows']['zph']['km'][-1]:.3g} 4" in " ".join(output.split())
    assert "Hazard ratios against age" in output


def test_unmatched_people_are_fitted(run):
    run("fit pbc.csv --unmatched --case event --exposures age,bili --offset known --method full -o out.csv")
    assert_as_in_r(pd.read_csv("out.csv"), {name: ANSWERS["logistic"][name][1:] for name in ("coef", "se")})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "head"),
    [("--time time --strata sex", "HR (95% CI)"), ("--unmatched --case event", "OR (95% CI)")],
)
def test_both_are_scanned_and_fitted_by_default(run, design, head):
    assert head in run(f"scan pbc.csv {design} --exposures 'a*' --plot scan.png")
    assert "Partial factor prior" in run(f"fit pbc.csv {design} --exposures bili,ast,copper -o out.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (HEART, "'event' has the values 1, 2"),
        (f"{HEART} --case-value 2", "--case-value is not for a cohort"),
        (f"{HEART} --unmatched", "--unmatched is not for a cohort"),
        ("pbc.csv --case event --exposures age", "With no matching, use --unmatched"),
        ("pbc.csv --case event --exposures age --entry entry", "--entry is for a cohort"),
        ("pbc.csv --unmatched --strata sex --exposures age", "--strata cannot be used with --unmatched"),
        ("pbc.csv --time time --formula 'Surv(time, event) ~ age'", "--formula takes the place of --time"),
    ],
)
def test_options_of_another_kind_are_refused(run, arguments, message):
    assert message in run(f"fit {arguments}", status=1)
