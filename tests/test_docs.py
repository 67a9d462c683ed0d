"""Every example script, and every block of the README and the manual that is fenced as `python`, runs."""

import re
import runpy
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def as_a_script(tmp_path, monkeypatch):
    """An empty folder to write in, and JAX's settings put back afterwards."""
    monkeypatch.chdir(tmp_path)
    before = jax.config.jax_enable_x64
    yield tmp_path
    jax.config.update("jax_enable_x64", before)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_code_runs(page, as_a_script, capsys):
    script = as_a_script / "page.py"
    script.write_text("\n".join(blocks(page)))
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out or len(list(as_a_script.iterdir())) > 1


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.name)
def test_an_example_runs(script, as_a_script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    assert page.name == "README.md" or page.relative_to(ROOT).as_posix() in (ROOT / "README.md").read_text()
