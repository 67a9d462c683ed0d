import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

from rrjax import RrjaxError
from rrjax.cli import app
from rrjax.cli import study as command
from rrjax.errors import SettingsError, StoreError
from rrjax.plots.power import plot_power
from rrjax.plots.study import plot_measure, plot_posterior_summaries, plot_selection
from rrjax.study import load_study, simulate
from rrjax.study.engine import runner
from tests.study.toys import DESIGNS, METHODS, Noisy, average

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
OWN_MODULE = """
from tests.study.toys import average
def halved(key, x):
    return average(key, x / 2)
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def rrjax_study(*arguments, code=0):
    outcome = CliRunner().invoke(app, ["study", *arguments], catch_exceptions=False)
    assert outcome.exit_code == code, outcome.output
    return outcome.output


def texts(figure):
    assert figure._repr_png_().startswith(b"\x89PNG")
    return " | ".join(text.get_text() for text in figure.findobj(Text))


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

    monkeypatch.setattr(runner, "simulate", interrupted)
    assert "the same command resumes" in rrjax_study(*arguments, code=130)


def test_every_named_study_can_be_loaded():
    from rrjax.cli.study_file import DESIGNS as TYPES
    from rrjax.cli.study_file import load_object

    for plan, layout in command.NAMED.values():
        assert load_object(plan)().designs
        assert layout is None or callable(load_object(layout))
    assert all(isinstance(load_object(reference), type) for reference in TYPES.values())


def test_a_toml_study_is_the_same_as_in_python_and_labels_stay_text(tmp_path):
    (tmp_path / "mine.toml").write_text(TOYS, encoding="utf-8-sig")
    assert "[bold]" in rrjax_study("mine.toml")
    label = "=1+1 [bold]$^$"
    designs = [type(DESIGNS[0])(mean, 2) for mean in (0, 0.5)]
    result = simulate(designs, {"average": average, label: Noisy(limit=1.5)}, 30, seed=4)
    written = pd.read_csv(tmp_path / "results/mine/table.csv")
    assert_frame_equal(written, result.table().replace({label: f"'{label}"}), check_dtype=False)
    assert label in texts(plot_measure(result, "mse", "mean"))
    assert (tmp_path / "results/mine/mse.png").exists()

    (tmp_path / "mine.toml").write_text(TOYS.replace("sd = 2", "sd = 3"))
    with pytest.raises(StoreError, match=r"sd is 2.0, not 3.0"):
        rrjax_study("mine.toml")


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
    with pytest.raises(SettingsError, match="groups are exposed"):
        plot_power(result, group="lead")


def test_a_scheduler_runs_the_users_own_module(tmp_path, loopback_cluster, rows_run, monkeypatch):
    client = loopback_cluster(1)
    (tmp_path / "study").mkdir()
    (tmp_path / "study/own_methods.py").write_text(OWN_MODULE)
    (tmp_path / "study/own.toml").write_text(TOYS.replace("tests.study.toys:average", "own_methods:halved"))
    monkeypatch.setattr("rrjax.cli.study_report._figures", lambda *arguments: [])
    with monkeypatch.context() as patch:
        patch.setattr(runner, "run_chunk", sys.modules["rrjax.study.engine.chunks"].run_chunk)
        rrjax_study("study/own.toml", "--scheduler", client.scheduler.address, "--out", "far")
    rrjax_study("study/own.toml", "--out", "near")
    assert len(rows_run) == 60
    assert (tmp_path / "far/table.csv").read_text() == (tmp_path / "near/table.csv").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed = 4", "seed = ", "line 7"),
        ("seed = 4", "sead = 4", "no setting 'sead'"),
        ("seed = 4", "seed = 1.5", "whole number"),
        ("sd = 2", "replicates = 2", "above the first section"),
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
    ],
)
def test_mistakes_in_options_are_named(arguments, message):
    with pytest.raises(SettingsError, match=message):
        rrjax_study(*arguments)


def test_a_plot_names_what_can_be_chosen():
    result = simulate(DESIGNS, METHODS, 20)
    assert "Failed fits are left out: noisy" in texts(plot_measure(result, "bias", "mean", sd=1))
    for arguments, message in [
        ({"measure": "bais"}, "Choose from bias"),
        ({"measure": "bias", "x": "mean"}, "by sd"),
        ({"measure": "bias", "x": "rho2"}, "no field 'rho2'"),
        ({"measure": "bias", "sd": 5}, "No design has sd=5"),
        ({"measure": "bias", "group": "x9"}, "Choose from x1"),
    ]:
        with pytest.raises(SettingsError, match=message):
            plot_measure(result, **arguments)
