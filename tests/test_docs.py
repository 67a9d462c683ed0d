"""Every example script, and every block of the README and the manual that is fenced as `python`, runs."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def as_a_script(tmp_path, monkeypatch):
    """An empty folder to write in, and JAX's settings put back afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RRJAX_CACHE", str(tmp_path / "cache"))
    before = dict(jax.config.values)
    yield tmp_path
    for name, value in before.items():
        if jax.config.values[name] != value:
            jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.mark.thorough
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_code_runs(page, as_a_script, capsys):
    script = as_a_script / "page.py"
    script.write_text("\n".join(blocks(page)))
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out or len(list(as_a_script.iterdir())) > 1


@pytest.mark.thorough
@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.name)
def test_an_example_runs(script, as_a_script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    assert page.name == "README.md" or page.relative_to(ROOT).as_posix() in (ROOT / "README.md").read_text()


@pytest.mark.thorough
def test_the_site_builds_with_a_reference_from_the_docstrings(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path], cwd=ROOT, check=True
    )
    assert "Fixes the draws of the Bayesian methods" in (tmp_path / "reference" / "rrjax.html").read_text()
