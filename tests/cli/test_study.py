import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

from rrjax import BayesRidge, LinearDesign, RrjaxError, ThresholdDesign
from rrjax.cli import app, study_file
from rrjax.cli import study as command
from rrjax.cli.study_file import read_study
from rrjax.datasets import load_diabetes11
from rrjax.errors import SettingsError, StoreError
from rrjax.plots.simulation.measures import plot_posterior_summaries, plot_selection
from rrjax.plots.simulation.power import plot_power
from rrjax.study import load_study, simulate, simulation
from tests.study.toys import DESIGNS, METHODS, Noisy, average

ROOT = Path(__file__).parents[2]
TOYS = """
methods = [
    "tests.study.toys:average",
    {name = "tests.study.toys:Noisy", limit = 1.5, label = "=1+1 [bold]$^$"},
]
replicates = 30
seed = 4

[[design]]
type = "tests.study.toys:Normal"
sd = 2
vary.mean = [0, 0.5]
"""
PLANNING = """
methods = ["full"]
replicates = 20

[design]
type = "resampled"
effects = {exposed = 1.0}
vary.sets = [30, 60]
data = {file = "pilot.csv", case = "case", strata = "set", exposures = ["exposed"]}
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def rrjax_study(*arguments, code=0):
    outcome = CliRunner().invoke(app, ["study", *arguments], catch_exceptions=False)
    assert outcome.exit_code == code, outcome.output
    return outcome.output


@pytest.mark.thorough
def test_the_matched_study_writes_its_tables_and_figures_and_runs_twice(tmp_path, rows_run, monkeypatch):
    monkeypatch.setattr("rrjax.study.threshold.PAPER_METHODS", ("full", "reduced", "ridge"))
    output = rrjax_study("--replicates", "3")
    assert "108/108" in output
    assert "specificity" in output
    written = {file.name for file in (tmp_path / "results").iterdir()}
    assert written >= {"table.csv", "summary.csv", "failures.csv", "differences.csv", "fits"}
    assert written >= {f"figure{number}.{kind}" for number in (1, 2, 3) for kind in ("png", "pdf")}
    table = (tmp_path / "results/table.csv").read_bytes()
    monkeypatch.setattr("rrjax.cli.study_report._figures", lambda *arguments: [])
    rrjax_study("--replicates", "3")
    assert len(rows_run) == 36
    assert (tmp_path / "results/table.csv").read_bytes() == table

    result = load_study("results/fits")
    strong = result.table().query("psi == 0.5 and method == 'ridge' and group == 'theme1' and cutoff == 0.95")
    figure = plot_selection(result, psi=0.5)
    assert figure.axes[0].get_ylabel() == "Sensitivity, theme 1 (strong)"
    np.testing.assert_array_equal(figure.axes[1].containers[2][0].get_ydata(), strong["value"])
    noise = result.replicates("p_positive").query("psi == 2 and rho2 == 0.2 and group == 'noise'")["score"]
    lines = plot_posterior_summaries(result, "noise", psi=2).axes[0].lines
    assert any(list(line.get_ydata()) == [noise.median()] * 2 for line in lines)
    with pytest.raises(SettingsError, match="Choose among them by psi"):
        plot_selection(result)


@pytest.mark.parametrize(
    ("arguments", "folder", "fields"),
    [
        ([], "results", (False, False, 10, 100, 0)),
        (["--correlated", "--replicates", "7"], "results/correlated", (True, False, 10, 7, 0)),
        (["--wrong-themes"], "results/correlated-wrong_themes", (True, True, 10, 100, 0)),
        (["--wrong-themes", "--independent"], "results/wrong_themes", (False, True, 10, 100, 0)),
        (["--noise", "50", "--seed", "2"], "results/noise50-seed2", (False, False, 50, 100, 2)),
        (["--seed", "2", "--out", "mine"], "mine", (False, False, 10, 100, 2)),
    ],
)
def test_options_reach_the_study_and_ctrl_c_says_how_to_resume(monkeypatch, arguments, folder, fields):
    def interrupted(designs, methods, replicates, seed, store, **options):
        assert (len(designs), len(methods), store.as_posix()) == (12, 5, f"{folder}/fits")
        assert (designs[0].correlated, designs[0].wrong_themes, designs[0].noise, replicates, seed) == fields
        raise KeyboardInterrupt

    monkeypatch.setattr(simulation, "simulate", interrupted)
    assert "the same command resumes" in rrjax_study(*arguments, code=130)


def test_every_named_study_can_be_loaded():
    for plan, layout in command.NAMED.values():
        assert pkgutil.resolve_name(plan)().designs
        assert layout is None or callable(pkgutil.resolve_name(layout))
    assert all(isinstance(pkgutil.resolve_name(reference), type) for reference in study_file.DESIGNS.values())


def test_a_toml_study_is_the_same_as_in_python_and_labels_stay_text(tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text(TOYS, encoding="utf-8-sig")
    assert "[bold]" in rrjax_study("mine.toml")
    label = "=1+1 [bold]$^$"
    designs = [type(DESIGNS[0])(mean, 2) for mean in (0, 0.5)]
    result = simulate(designs, {"average": average, label: Noisy(limit=1.5)}, 30, seed=4)
    written = pd.read_csv(tmp_path / "results/mine/table.csv")
    assert_frame_equal(written, result.table().replace({label: f"'{label}"}), check_dtype=False)
    assert (tmp_path / "results/mine/mse.png").exists()

    (tmp_path / "mine.toml").write_text(TOYS.replace("sd = 2", "sd = 3"))
    monkeypatch.setattr("rrjax.cli.study_report._figures", lambda *arguments: [])
    rrjax_study("mine.toml")
    assert set(pd.read_csv(tmp_path / "results/mine/table.csv")["sd"]) == {3}
    assert load_study("results/mine/fits").designs()["sd"].tolist() == [2, 2, 3, 3]


IN_PYTHON = """
from pathlib import Path
import numpy as np, rrjax
from tests.study.toys import average
def halved(key, x):
    return average(key, x / 2)
@rrjax.in_python
def resampled(rng, file: Path, size: int = 8):
    return rng.choice(np.loadtxt(file), size), 2.0
@rrjax.in_python
def largest(rng, x):
    if x[0] == 1:
        raise ValueError("=low")
    return {"estimate": x.mean()}
"""
IN_PYTHON_STUDY = """
methods = ["in_python_code:largest", "in_python_code:halved"]
replicates = 20
until_mcse = {bias = 0.04}
[[design]]
type = "in_python_code:resampled"
file = "values.txt"
vary.size = [4, 8]
"""


@pytest.mark.thorough
def test_a_file_names_python_code_and_a_precision_and_runs_on_dask_too(
    tmp_path, monkeypatch, loopback_cluster
):
    monkeypatch.setattr("rrjax.cli.study_report._figures", lambda *arguments: [])
    (tmp_path / "plans").mkdir()
    for name, text in {
        "in_python_code.py": IN_PYTHON,
        "s.toml": IN_PYTHON_STUDY,
        "values.txt": "1 2 3",
    }.items():
        (tmp_path / "plans" / name).write_text(text)
    assert "see messages.csv" in rrjax_study("plans/s.toml")
    table = pd.read_csv("results/s/table.csv").query("measure == 'bias'")
    assert (table["mcse"] <= 0.04).all() and (table["n_ok"] > 20).all()
    assert set(pd.read_csv("results/s/messages.csv")["message"]) == {"ValueError: =low"}
    rrjax_study("plans/s.toml", "--out", "far", "--scheduler", loopback_cluster(1).scheduler.address)
    assert (tmp_path / "far/table.csv").read_text() == (tmp_path / "results/s/table.csv").read_text()
    monkeypatch.chdir("plans")  # the same study, however its file is named
    rrjax_study("s.toml", "--out", "../results/s")
    assert (tmp_path / "far/table.csv").read_text() == (tmp_path / "results/s/table.csv").read_text()
    assert not (tmp_path / "results/s/fits/_stale").exists()
    monkeypatch.chdir("..")
    rrjax_study("plans/s.toml", "--until-mcse", "bias=1")
    assert pd.read_csv("results/s/table.csv")["n_ok"].max() == 20


def test_planning_from_a_file_as_a_spreadsheet_saves_it(tmp_path):
    (tmp_path / "plans").mkdir()
    (tmp_path / "plans/size.toml").write_text(PLANNING)
    (tmp_path / "plans/pilot.csv").write_text("Pilot\nSet;Case;Exposed\n1;1;1\n1;0;0\n\n2;1;0\n2;0;0\n")
    rrjax_study("plans/size.toml")
    assert (tmp_path / "results/size/power.png").exists()
    result = load_study("results/size/fits")
    power = result.table(failed="not_selected").query("measure == 'power' and group == 'all'")
    np.testing.assert_array_equal(
        plot_power(result).axes[0].containers[0][0].get_xydata(), power[["sets", "value"]]
    )
    axes = Figure().subplots()
    assert plot_power(result, ax=axes).axes == [axes]
    assert axes.get_ylabel() == "Power"
    with pytest.raises(SettingsError, match="groups are exposed"):
        plot_power(result, group="lead")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed = 4", "seed = ", "line 7"),
        ("seed = 4", "sead = 4", "no setting 'sead'"),
        ("seed = 4", "seed = 1.5", "whole number"),
        ("sd = 2", "replicates = 2", "above the first section"),
        ("sd = 2", 'sd = "2"', "sd = '2', which must be a number"),
        ("[0, 0.5]", "[0, true]", "mean = True"),
        ("limit = 1.5", "limit = [1]", "limit = "),
        ("sd = 2", "mean = 2", "both varied and fixed"),
        ("[0, 0.5]", "0.5", "give a list"),
        ("limit", "limits", "no setting 'limits'"),
        ("tests.study.toys:Normal", "normal", "threshold, linear"),
        ("tests.study.toys:Normal", "tests.study.toys:Lost", "Cannot load"),
        (
            '"tests.study.toys:Normal"\nsd = 2\nvary.mean',
            '"linear"\nvary.sets',
            "needs the setting 'effects'",
        ),
        ('"tests.study.toys:average"', "3", "is a name, or a table"),
        ("[[design]]", "[[designs]]", "no setting 'designs'"),
    ],
)
def test_mistakes_in_a_file_are_named(tmp_path, old, new, message):
    (tmp_path / "bad.toml").write_text(TOYS.replace(old, new))
    with pytest.raises(RrjaxError, match=message):
        rrjax_study("bad.toml")
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.toml"], "neither a file"),
        (["table1", "--noise", "3"], "only for"),
        (["--methods", "ful"], "'ful'"),
        (["--until-mcse", "bias"], "bias=0.005"),
    ],
)
def test_mistakes_in_options_are_named(arguments, message):
    with pytest.raises(SettingsError, match=message):
        rrjax_study(*arguments)


@pytest.fixture
def toys(tmp_path, monkeypatch):
    """A quick study whose only figure is an empty `mse`."""
    monkeypatch.setattr("rrjax.cli.study_report._figures", lambda *arguments: [("mse", Figure((1, 1)))])
    (tmp_path / "toys.toml").write_text(TOYS)
    return lambda *options: rrjax_study("toys.toml", "--out", ".", *options)


@pytest.mark.parametrize("name", ["table.csv", "differences.csv", "mse.png", "mse.pdf"])
def test_somebody_elses_file_is_never_overwritten(tmp_path, toys, name):
    file = tmp_path / name
    for _ in range(2):  # before the command has written anything, and then in place of what it wrote
        file.write_text("mine")
        for _ in range(2):
            with pytest.raises(StoreError, match=f"{name} was not written by this command"):
                toys()
        assert file.read_text() == "mine"
        file.unlink()
        toys()


@pytest.mark.parametrize("target", ["thesis.txt", "missing.txt"])
def test_a_link_is_neither_followed_nor_replaced(tmp_path, toys, target):
    (tmp_path / "thesis.txt").write_text("mine")
    (tmp_path / "summary.csv").symlink_to(target)
    with pytest.raises(StoreError, match=r"summary\.csv"):
        toys()
    assert {file.name for file in tmp_path.iterdir()} == {"toys.toml", "thesis.txt", "summary.csv"}
    assert (tmp_path / "thesis.txt").read_text() == "mine"


def test_its_own_files_are_replaced_and_those_of_release_0_1_0_are_kept_aside(tmp_path, toys):
    toys()
    assert "before" not in toys("--replicates", "31")
    table = (tmp_path / "table.csv").read_bytes()
    assert pd.read_csv("table.csv")["n_ok"].max() == 31
    (tmp_path / ".rrjax-wrote").unlink()
    assert "before are in earlier-" in toys("--replicates", "32")
    assert [file.read_bytes() for file in tmp_path.glob("earlier-*/table.csv")] == [table]


def test_a_figure_that_no_longer_applies_is_moved_aside(tmp_path, toys, monkeypatch):
    toys()
    (tmp_path / "mse.pdf").write_text("mine")
    monkeypatch.setattr("rrjax.cli.study_report._figures", lambda *arguments: [])
    assert "before are in earlier-" in toys()
    assert [file.name for file in tmp_path.glob("earlier-*/*")] == ["mse.png"]
    assert (tmp_path / "mse.pdf").read_text() == "mine"


OTHER_CODE = """
from dataclasses import dataclass
from os import mkdir
from shutil import copy
def make(path):
    mkdir(path)
@dataclass
class Maker:
    path: str
    def __post_init__(self):
        mkdir(self.path)
"""


@pytest.mark.parametrize(
    "name",
    ["os:mkdir", "numpy:save", "rrjax.cli.files.writing:check_destination", "rrjax.__main__:main"]
    + [f"other_code:{name}" for name in ("mkdir", "copy", "make", "Maker")],
)
def test_a_file_calls_only_designs_and_methods(tmp_path, name):
    (tmp_path / "other_code.py").write_text(OTHER_CODE)
    for content in [
        f'methods = ["full"]\n[design]\ntype = "{name}"\npath = "made"',
        f'methods = [{{name = "{name}", path = "made"}}]\n[design]\ntype = "threshold"',
    ]:
        (tmp_path / "bad.toml").write_text(content)
        with pytest.raises(SettingsError, match=r"is not a (design|method)"):
            rrjax_study("bad.toml")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("wrong", ['"text"', "3", "[1, [2]]", "{a = 1.5}", "true", "1979-05-27"])
def test_no_value_of_the_wrong_type_escapes_as_a_raw_error(tmp_path, wrong):
    (tmp_path / "pilot.csv").write_text("set,case,exposed\n1,1,1\n1,0,0\n2,1,0\n2,0,1\n")
    data = {"file": '"pilot.csv"', "case": '"case"', "strata": '"set"', "exposures": '["exposed"]'}
    sections = [
        ('methods = ["full"]\n[design]\ntype = "linear"', {"effects": "[1, 0]"}, fields(LinearDesign)),
        ('methods = ["full"]\n[design]\ntype = "threshold"', {}, fields(ThresholdDesign)),
        ('[design]\ntype = "threshold"\n[[methods]]\nname = "ridge"', {}, fields(BayesRidge)),
        (PLANNING.split("data =")[0] + "[design.data]", data, []),
    ]
    refused = 0
    for opening, settings, known in sections:
        for name in [field.name for field in known] or [*data, "themes", "sheet", "encoding", "decimal"]:
            lines = [f"{key} = {value}" for key, value in (settings | {name: wrong}).items()]
            (tmp_path / "bad.toml").write_text("\n".join([opening, *lines]))
            try:
                read_study(tmp_path / "bad.toml")
            except RrjaxError:
                refused += 1
    assert refused > 15


def test_settings_are_added_to_those_that_a_name_stands_for(tmp_path):
    content = 'methods = [{name = "pfr", penalties = "evidence"}]\n[design]\ntype = "factor_regression"'
    (tmp_path / "pfr.toml").write_text(content)
    method = read_study(tmp_path / "pfr.toml").methods["pfr"]
    assert (method.estimate, method.penalties) == ("gibbs", "evidence")


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE
    )


@pytest.mark.slow
def test_the_manuals_commands_and_files_run(tmp_path, monkeypatch):
    """With four data sets for each design, and one of the paper's methods."""
    monkeypatch.setattr("rrjax.study.threshold.PAPER_METHODS", ("reduced",))
    monkeypatch.setattr(
        simulation,
        "simulate",
        lambda designs, methods, _, *rest, **named: simulate(designs, methods, 4, *rest, **named),
    )
    shutil.copytree(ROOT / "examples", "examples")
    load_diabetes11().frame.to_csv("pilot.csv", index=False)
    page = "look-up/study-command.md"
    commands = [shlex.split(line, comments=True)[2:] for line in "".join(blocks(page, "sh")).splitlines()]
    for number, block in enumerate(blocks(page, "toml")):
        (tmp_path / f"block{number}.toml").write_text(block)
        commands.append([f"block{number}.toml"])
    assert len(commands) == 6
    for arguments in commands:
        assert "Written to results" in rrjax_study(*arguments)


@pytest.mark.thorough
def test_the_manuals_cluster_examples(loopback_cluster):
    [code], scripts = (blocks("how-to/large-studies.md", language) for language in ("py", "sh"))
    names = {"rrjax": sys.modules["rrjax"], "designs": DESIGNS, "methods": METHODS}
    exec(
        code.replace("tcp://HOST:8786", loopback_cluster(1).scheduler.address).replace("100_000", "9"), names
    )
    assert_frame_equal(names["result"].table(), simulate(DESIGNS, METHODS, 9).table())
    assert len(scripts) == 2
    for script in scripts:
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
