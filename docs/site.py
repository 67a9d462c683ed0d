"""MkDocs hooks: add the README, the changelog, the examples, and a reference for every public name."""

import inspect
from pathlib import Path

from mkdocs.structure.files import File

import rrjax

ROOT = Path(__file__).parents[1]
OTHERS = [
    "errors",
    "datasets.load_diabetes11",
    "datasets.load_meats",
    "batching.run_batch",
    "matched.programs",
]


def public_names(package):
    names = [name for name in package.__all__ if not inspect.ismodule(getattr(package, name))]
    return [f"{package.__name__}.{name}" for name in names if package is rrjax or name not in rrjax.__all__]


def reference(title, names):
    return "\n\n".join([f"# {title}", *(f"::: {name}" for name in names)])


def on_files(files, config):
    pages = {
        "index.md": (ROOT / "README.md").read_text().replace("](docs/", "]("),
        "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text().replace("](docs/", "]("),
        "LICENSE": (ROOT / "LICENSE").read_text(),
        "reference/rrjax.md": reference("rrjax", public_names(rrjax)),
        "reference/plots.md": reference("rrjax.plots", public_names(rrjax.plots)),
        "reference/study.md": reference("rrjax.study", public_names(rrjax.study)),
        "reference/others.md": reference("Other modules", [f"rrjax.{name}" for name in OTHERS]),
    }
    pages |= {f"examples/{path.name}": path.read_text() for path in (ROOT / "examples").glob("*.*")}
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, **_):
    """On the site, what lies beside docs/ in the repository lies inside it."""
    return markdown.replace("](../../", "](../")
