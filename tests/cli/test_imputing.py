"""`rrjax fit --impute`, against the same analysis in Python."""

import numpy as np
import pandas as pd
import pytest

import rrjax
from rrjax.cli.files.reading import Reading, read_by_formula
from rrjax.cli.imputing import Imputing
from tests.cli.test_fit import run as run
from tests.matched.analyses.imputing.test_impute import COHORT, COLUMNS, MATCHED, people, with_cells

FRAME = with_cells(lead=["<LOD", "<0.25", None], diet=["a", None, None])
MODEL = "--exposures lead,z --confounders diet --method full"


def estimates(kind, design, formula, **options):
    copies = rrjax.impute(FRAME, **design, limits={"lead": 0.4}, copies=5, **options)
    return rrjax.fit([kind.from_formula(formula, copy) for copy in copies], "full").summary()[
        ["estimate", "se"]
    ]


def test_a_file_with_decimal_commas_gives_the_pooled_fit(run, tmp_path):
    (tmp_path / "data.csv").write_text(FRAME.to_csv(sep=";", index=False).replace(".", ","))
    (tmp_path / "limits.csv").write_text("Name;Limit\nlead;0,4\nz;\ntime;99\n")
    code, output = run(f"data.csv {MODEL} --impute 5 --limits limits.csv --describe -o out.csv")
    text = " ".join(output.split())
    assert code == 0 and "over 5 imputed copies" in text and "those of one completed copy" in text
    wanted = estimates(rrjax.MatchedData, MATCHED, "case ~ lead + z + diet + strata(set)", columns=COLUMNS)
    np.testing.assert_allclose(pd.read_csv("out.csv")[["estimate", "se"]], wanted, rtol=1e-6)


@pytest.mark.slow
def test_a_formula_gives_the_design_and_the_logs(run):
    FRAME.to_csv("data.csv")
    formula = "Surv(time, event) ~ log(lead) + z + diet"
    code, _ = run(f"data.csv --formula '{formula}' --method full --impute 5 --limit lead=0.4 -o out.csv")
    wanted = estimates(rrjax.CohortData, COHORT, formula, columns=COLUMNS, log=["lead"])
    assert code == 0
    np.testing.assert_allclose(pd.read_csv("out.csv")[["estimate", "se"]], wanted, rtol=1e-6)


@pytest.mark.parametrize(
    "term", ["sqrt(lead)", "log(lead / time)", "cut(lead, c(0, 1, Inf))", "factor(dose) + z:dose"]
)
def test_imputed_values_are_of_a_kind_that_the_formula_can_use(tmp_path, term):
    frame = people(120).assign(dose=np.arange(120) % 3 / 2)
    frame.loc[::3, "lead"], frame.loc[:3, "dose"] = np.nan, np.nan
    frame.to_csv(tmp_path / "data.csv")
    formula = f"case ~ {term} + strata(set)"
    source = read_by_formula(tmp_path / "data.csv", Reading(), formula)
    datasets = Imputing(3, {}, [], []).completed(source, formula, 0)
    assert {(data.usage.rows, data.terms) for data in datasets} == {(120, datasets[0].terms)}
    assert len(datasets[0].terms) <= 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--impute 20"),
        ("--impute 5", "--limit lead=LIMIT"),
        ("--limit lead=0,4", "with a decimal point"),
        ("--limit lead=0.4 --counts set", "cannot be used with --counts"),
        ("--limit lead=0.4 --impute-with weight", "no column 'weight'"),
    ],
)
def test_the_way_out_is_named(run, options, message):
    FRAME.to_csv("data.csv")
    code, output = run(f"data.csv {MODEL} {options}")
    assert code == 1 and message in " ".join(output.split())
