"""Files as people save them give the data that the clean frame gives. Nothing here compiles."""

import numpy as np
import pandas as pd
import polars
import pyreadstat
import pytest

from rrjax.cli.files.reading import Reading, read_by_columns, read_by_formula
from rrjax.cli.fit_report import FitReport
from rrjax.errors import DataError, SettingsError
from tests.matched.support import EXPOSURES, assert_same_arrays, quietly, read, study

# Ages in quarters need decimals, and in thousandths of those they need thousands separators.
FRAME = read("bdendo").assign(age=lambda frame: frame["age"] / 4)
LARGE = FRAME.assign(age=FRAME["age"] * 1001)
CSV = FRAME.to_csv(index=False, lineterminator="\n")
LONG_IDS = FRAME.assign(set=FRAME["set"] + 2**60)
DOSE = {0: "none", 1: "low", 2: "some", 3: "high"}
WITH_LABELS = {
    "a.dta": lambda frame, path, labels: pyreadstat.write_dta(frame, path, variable_value_labels=labels),
    "a.sav": lambda frame, path, labels: pyreadstat.write_sav(frame, path, variable_value_labels=labels),
}


def load(path, reading=Reading(), **options):  # noqa: B008
    defaults = {"case": "case", "strata": "set", "exposures": EXPOSURES, "confounders": ["age"]}
    return quietly(read_by_columns(path, reading, **defaults | options).data)


def assert_reads_as(data, frame, **options):
    clean = quietly(study, frame, themes=None, **options)
    assert data.usage == clean.usage
    assert_same_arrays(data, clean)
    np.testing.assert_allclose(data.scale, clean.scale)


def text(content, encoding="utf-8"):
    return lambda path: path.write_bytes(content.encode(encoding))


def excel_with_title_and_notes(path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"About": ["Collected in 1976"]}).to_excel(writer, sheet_name="notes", index=False)
        FRAME.to_excel(writer, sheet_name="data", index=False, startrow=2, startcol=1)
        writer.sheets["data"]["A1"] = "Endometrial cancer"
        writer.sheets["data"].merge_cells("A1:F1")


def as_r_writes(separator):
    """write.table: quoted names, row names with no heading, NA, and TRUE or FALSE."""
    rows = FRAME.assign(ob=FRAME["ob"].map({0: "FALSE", 1: "TRUE"})).astype(object).fillna("NA")
    lines = [
        [f'"{name}"' for name in rows],
        *([f'"{row[0]}"', *map(str, row[1:])] for row in rows.itertuples()),
    ]
    return text("\n".join(separator.join(line) for line in lines))


def mixed_ids(path):
    FRAME.assign(set=[str(n) if row % 2 else n for row, n in enumerate(FRAME["set"])]).to_excel(path)


FILES = {
    "plain.csv": text(CSV),
    "bom.CSV": text(CSV.replace("\n", "\r\n"), "utf-8-sig"),
    "european.csv": text("sep=;\n" + CSV.replace(",", ";").replace(".", ",")),
    "quoted.csv": lambda path: FRAME.to_csv(path, decimal=","),
    "title.csv": text('Cases; "case" study, 1976\n\n' + CSV),
    "broken_heading.csv": lambda path: FRAME.to_csv(path, index_label="Sample\nID"),
    "broken_title.csv": text('"Cases and\ncontrols"\n' + CSV),
    "blanks.csv": text("\n" + CSV.replace("\n5,", "\n\n,,,,,,,,,,\n5,") + "\n \n"),
    "capitals.csv": text(CSV.upper().replace(",", ", ")),
    "stata.tsv": lambda path: FRAME.to_csv(path, sep="\t", na_rep=".a"),
    "r.txt": as_r_writes(" "),
    "r.csv": as_r_writes(","),
    "ids.csv": lambda path: FRAME.assign(set=[f"1.{n}" for n in FRAME["set"]]).to_csv(path),
    "long_ids.csv": LONG_IDS.to_csv,
    "book.xlsx": excel_with_title_and_notes,
    "merged.xlsx": lambda path: FRAME.set_index(["set", FRAME.index]).to_excel(path, merge_cells=True),
    "zeros.xlsx": lambda path: FRAME.assign(
        set=["0" * (n % 8) + str(n // 8 + 1) for n in FRAME["set"]]
    ).to_excel(path),
    "mixed_ids.xlsx": mixed_ids,
    "index.parquet": lambda path: FRAME.set_index("set").to_parquet(path),
    "long_ids.parquet": lambda path: (
        polars.from_pandas(LONG_IDS).extend(polars.from_pandas(LONG_IDS).clear(1)).write_parquet(path)
    ),
    "stata.dta": lambda path: FRAME.rename(columns=str.title).to_stata(path),
    "spss.sav": lambda path: pyreadstat.write_sav(FRAME, path),
    "spss.zsav": lambda path: pyreadstat.write_sav(FRAME, path, compress=True),
    "five.xpt": lambda path: pyreadstat.write_xport(FRAME.assign(note=""), path, file_format_version=5),
    "eight.xpt": lambda path: pyreadstat.write_xport(FRAME.rename(columns=str.upper), path),
}


@pytest.mark.parametrize("name", FILES)
def test_files_give_the_clean_result(tmp_path, name):
    FILES[name](tmp_path / name)
    assert_reads_as(load(tmp_path / name), FRAME)


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "a.txt").write_text(CSV.replace(",", "\t"), "utf-16")
    with pytest.raises(DataError, match="--encoding utf-16"):
        load(tmp_path / "a.txt")
    assert_reads_as(load(tmp_path / "a.txt", Reading("utf-16")), FRAME)


@pytest.mark.parametrize(("group", "mark"), [",.", ".,", " ,", "'.", "\u00a0,"])
def test_thousands_separators(tmp_path, group, mark):
    written = LARGE.assign(
        age=[f"{age:,.2f}".translate({ord(","): group, ord("."): mark}) for age in LARGE["age"]]
    )
    written.to_csv(tmp_path / "a.csv", sep=";", decimal=mark)
    written.to_excel(tmp_path / "a.xlsx")
    for path in tmp_path.iterdir():
        assert_reads_as(load(path), LARGE)


@pytest.mark.parametrize(
    ("written", "decimal", "factor"), [(",", ",", 1), (",", ".", 1000), (".", ",", 1000)]
)
def test_the_decimal_mark_settles_a_doubt(tmp_path, written, decimal, factor):
    ages = [f"{age:.3f}".replace(".", written) for age in FRAME["age"]]
    FRAME.convert_dtypes().assign(age=ages).to_csv(tmp_path / "a.csv", sep=";")
    assert_reads_as(
        load(tmp_path / "a.csv", Reading(decimal=decimal)), FRAME.assign(age=factor * FRAME["age"])
    )


@pytest.mark.parametrize("name", WITH_LABELS)
def test_codes_and_labels_both_address_a_value(tmp_path, name):
    path, frame = tmp_path / name, FRAME.assign(case=2 - FRAME["case"])
    WITH_LABELS[name](
        frame, path, {"case": {1: "Ill", 2: "Well"}, "cest": DOSE, "set": {1: "same", 2: "same"}}
    )
    with pytest.raises(DataError, match=r"'1: ill', '2: well'.*case_value"):
        load(path)
    for case, level in [("1", "low"), ("ill", "1")]:
        data = load(path, case_value=case, confounders=["cest"], reference={"cest": level})
        assert data.confounders == ("cest[none]", "cest[some]", "cest[high]")
        assert_reads_as(data, FRAME, confounders=["cest"], reference={"cest": 1})
    terms = {
        "I(cest == 'high')": FRAME["cest"] == 3,
        "I(cest > 2)": FRAME["cest"] == 3,
        "as.numeric(cest)": FRAME["cest"],
    }
    for term, values in terms.items():
        data = quietly(read_by_formula(path, Reading(), f"case ~ {term}", case_value="1").data)
        plain = quietly(
            study,
            FRAME.assign(cest=1.0 * values + 0 * FRAME["cest"]),
            exposures="cest",
            confounders=(),
            themes=None,
        )
        assert_same_arrays(data, plain)


@pytest.mark.parametrize("name", WITH_LABELS)
@pytest.mark.parametrize(
    ("labels", "flipped"),
    [
        ({"case": {0: "Case", 1: "Control"}}, True),
        ({"case": {0: "Healthy", 1: "Ill"}, "gall": {0: "No", 1: "Yes"}}, False),
        ({"cest": {0: "never", 3: "daily"}}, False),
        ({"cest": {0: "5", 3: "10"}}, False),
    ],
)
def test_labels_change_no_number(tmp_path, name, labels, flipped):
    WITH_LABELS[name](FRAME.assign(case=abs(flipped - FRAME["case"])), tmp_path / name, labels)
    assert_reads_as(load(tmp_path / name, confounders=["cest"]), FRAME, confounders=["cest"])


def test_a_label_that_two_codes_share_merges_nothing(tmp_path):
    WITH_LABELS["a.dta"](FRAME, tmp_path / "a.dta", {"cest": DOSE | {1: "some"}})
    data = load(tmp_path / "a.dta", confounders=["cest"])
    assert data.confounders == ("cest[some (1)]", "cest[some (2)]", "cest[high]")


def test_the_order_of_rows_does_not_choose_the_reference(tmp_path):
    frame = polars.from_pandas(FRAME.assign(cest=FRAME["cest"].map(DOSE))).cast({"cest": polars.Categorical})
    for rows in (frame, frame.reverse()):
        rows.write_parquet(tmp_path / "a.parquet")
        assert "Reference levels: cest = high." in load(tmp_path / "a.parquet", confounders=["cest"]).notes


def test_a_dot_takes_every_named_column(tmp_path):
    FRAME[["set", "case", "gall", "age"]].to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    data = read_by_formula(tmp_path / "a.csv", Reading(), "CASE ~ .").data()
    assert_same_arrays(data, study(FRAME, exposures=["gall", "age"], confounders=(), themes=None))
    assert data.exposures == ("gall", "age")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CSV.replace("\n1,1,0,", "\n1,1,<LOD,"),
            r"'gall' must hold numbers, but has '<LOD' \(first in row 2.*limit",
        ),
        (CSV.replace(".", ","), "Cannot read 'data.csv'"),
        (
            FRAME.convert_dtypes()
            .assign(age=FRAME["age"].map("{:.3f}".format).str.replace(".", ","))
            .to_csv(),
            "decimals or thousands",
        ),
        (CSV.replace(",", ";").replace("18.5\n", "18,5\n", 1), "'18,5' in row 2.*one decimal mark"),
        (FRAME.assign(age=["1,250", *FRAME["age"][1:].map("{:.3f}".format)]).to_csv(), "'1,250' in row 2"),
        (CSV.replace("dur,", "hyp,", 1), "More than one column is named 'hyp'"),
        (CSV.replace("\n1,", "\n1.23457E+17,"), "A spreadsheet has rounded"),
        ("", "Found no header"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_doubtful_file_gets_a_message_that_names_the_cause(tmp_path, content, message):
    (tmp_path / "data.csv").write_text(content)
    with pytest.raises(DataError, match=message):
        load(tmp_path / "data.csv")


@pytest.mark.parametrize("name", ["a.xlsx", "a.dta"])
def test_ids_that_the_format_cannot_hold_are_refused(tmp_path, name):
    (pd.DataFrame.to_excel if name == "a.xlsx" else pyreadstat.write_dta)(
        LONG_IDS.astype(float), tmp_path / name
    )
    with pytest.raises(DataError, match="may have become equal"):
        load(tmp_path / name)


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "parquet", "dta", "sas7bdat", "xpt", "sav", "rds"])
def test_a_damaged_or_unknown_file_gets_a_message(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_text(CSV)
    with pytest.raises(DataError, match=f"'a.{suffix}'"):
        load(tmp_path / f"a.{suffix}")


def test_sheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        FRAME.head(20).to_excel(writer, sheet_name="pilot")
        FRAME.to_excel(writer, sheet_name="main")
    with pytest.raises(DataError, match=r"'pilot', 'main'.*--sheet"):
        load(tmp_path / "a.xlsx")
    assert_reads_as(load(tmp_path / "a.xlsx", Reading(sheet="main")), FRAME)
    with pytest.raises(SettingsError, match="applies to Excel"):
        load(tmp_path / "a.csv", Reading(sheet="main"))


@pytest.mark.parametrize(("column", "term"), [("F", "F"), ("dose2", "dose2.abs()")])
def test_a_formula_reads_the_numbers_of_every_column_that_it_uses(tmp_path, column, term):
    frame = FRAME.assign(**{column: FRAME["age"] + FRAME["gall"]})
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    data = quietly(read_by_formula(tmp_path / "a.csv", Reading(), f"case ~ {term}").data)
    np.testing.assert_array_equal(data.rows.columns[column], frame[column].iloc[data.rows.labels - 2])


def test_described_columns_have_the_models_decimal_mark(tmp_path):
    frame = FRAME.assign(set=FRAME["set"].map("1.{}".format), income="1.250")
    frame.loc[::7, "income"], frame.loc[1::7, "income"] = "980", "2.500"
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    report = FitReport(load(tmp_path / "a.csv"), None, {}, False)
    report.describe(tmp_path / "a.csv", Reading(), ["income"])
    assert report.tables[0].frame.iloc[0].str.startswith("1250 (").all()
