"""A paper's tables, and the files that they go to."""

from html.parser import HTMLParser

import numpy as np
import openpyxl
import pandas as pd
import pytest

import rrjax
from rrjax import MatchedData
from rrjax.errors import DataError, SettingsError
from rrjax.matched.results.journal.odds_ratios import ratio_text
from tests.matched.support import answers, measured, mixture_study, quietly

R = answers("matched/bdendo/mixture.json")["iqr"]
AWKWARD = ["=1+1", "<i>&amp;", r"[a_b] 5% $x$ \input{c} #^~--", "bell\a"]


@pytest.fixture(scope="module")
def full():
    return rrjax.fit(mixture_study(), "full")


def test_a_fits_cells_are_rs_odds_ratios_under_their_labels(full):
    labels = {"lead": "Lead (µg/dL)", "metal": "Metals", "age": "Age"}
    table = rrjax.journal_table(full, "iqr", labels=labels, p_values=True)
    ratio, lower = R["odds_ratio"][1], R["or_lower"][1]
    cell = table.frame.loc[("Metals", f"Lead (µg/dL), per IQR ({R['per'][1]:.3g})"), "OR (95% CI)"]
    assert cell == f"{ratio:.2f} ({lower:.2f}, {ratio**2 / lower:.2f})"
    assert table.frame.shape == (5, 2) and table.frame.loc[("drug", "est"), "p"] == "<0.001"
    assert "Adjusted for the other exposures, Age." in table.notes and "95% Wald" in table.caption
    assert rrjax.mixture_table(full).frame.iloc[0, 0].startswith(f"{np.exp(R['estimate'][0]):.2f} (")


def test_fits_with_other_terms_and_people_share_their_increments(full):
    frame = measured().assign(lead=lambda f: f["lead"] * 3)
    other = rrjax.fit(
        mixture_study(frame, themes=None, exposures=["hyp", "lead", "ob", "est", "non"]), "full"
    )
    table = rrjax.journal_table({"first": full, "second": other}, "iqr", decimals=4).frame.droplevel(0)
    assert table.loc["hyp", "first"] == table.loc["gall", "second"] == ""
    wanted = np.exp(other.summary().loc["lead", "estimate"] * R["per"][1])
    assert table.loc[f"lead, per IQR ({R['per'][1]:.3g})", "second"].startswith(f"{wanted:.4f} (")
    assert list(rrjax.journal_table([full, other]).frame) == ["Full MLE (1)", "Full MLE (2)"]
    with pytest.raises(SettingsError, match="Give a fit"):
        rrjax.journal_table(full.summary())


def test_narrow_and_extreme_intervals_keep_their_digits():
    assert ratio_text(*np.log([1.0031, 1.0012, 1.0049])) == "1.0031 (1.0012, 1.0049)"
    assert ratio_text(*np.log([0.5, 0.004, 62.5])) == "0.50 (0.004, 62.50)"
    assert ratio_text(0.0, np.nan, np.nan) == "1.00"


def test_users_text_stays_text_in_every_format(full, tmp_path):
    table = rrjax.journal_table(full, labels=dict(zip(["metal", "gall", "est", "non"], AWKWARD, strict=True)))
    table.caption, table.notes[0] = AWKWARD[0], AWKWARD[1]
    for name in ("t.xlsx", "t.html", "t.tex"):
        table.save(tmp_path / name, rrjax.describe(full.data))
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    cells = [cell for row in book["Odds ratios"] for cell in row if cell.value]
    assert {cell.data_type for cell in cells} == {"s"} and book.sheetnames == ["Odds ratios", "People"]
    wanted = {*AWKWARD[:3], *table.frame.iloc[:, 0]}
    assert wanted <= {cell.value for cell in cells}

    texts, parser = [], HTMLParser()
    parser.handle_data = lambda text: texts.append(text.strip())
    parser.feed((tmp_path / "t.html").read_text("utf-8"))
    assert wanted <= set(texts)
    escaped = r"{[}a\_b] 5\% \$x\$ \textbackslash{}input\{c\} \#\textasciicircum{}\textasciitilde{}-{}- & "
    assert escaped in table.to_latex() and table.to_latex() in (tmp_path / "t.tex").read_text("utf-8")
    with pytest.raises(SettingsError, match="must end in"):
        table.save(tmp_path / "t.docx")


@pytest.mark.parametrize("average", ["median", "mean"])
def test_the_description_is_of_the_analysed_people_and_honours_counts(average):
    frame = measured().sample(frac=1, random_state=0)
    formula = "case ~ log(zinc) + est + strata(set) | dose"
    data = quietly(MatchedData.from_formula, formula, frame, counts="count")
    further = frame[["age"]].assign(known=frame["known"].where(frame["row"] % 5 > 0))
    table = rrjax.describe(data, further, average=average, labels={"zinc": "Zinc"}).frame.droplevel(0)
    people = frame.join(further["known"].isna().rename("gap")).loc[data.rows.labels]
    people = people.loc[people.index.repeat(people["count"])]
    for column, (_, group) in zip(table, list(people.groupby("case"))[::-1], strict=True):
        assert column.endswith(f"(n = {len(group)})")
        for row, values in [("Zinc", group["zinc"]), ("age", group["age"])]:
            figures = (
                values.quantile([0.5, 0.25, 0.75]) if average == "median" else values.agg(["mean", "std"])
            )
            first, *others = (f"{figure:.1f}" for figure in figures)
            assert table.loc[row, column] == f"{first} ({', '.join(others)})"
        marked = {"est": group["est"], "dose: low": group["dose"] == "low", "known: missing": group["gap"]}
        for row, values in marked.items():
            assert table.loc[row, column] == f"{values.sum()} ({values.mean():.1%})"
    with pytest.raises(DataError, match="index of the study's frame"):
        rrjax.describe(data, pd.DataFrame({"age": [1, 2]}))
