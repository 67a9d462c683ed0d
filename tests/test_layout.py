import ast
import subprocess
import sys
from pathlib import Path

import pytest

import rrjax

ROOT = Path(__file__).parents[1]
# From the top down. A part may import only what stands in a later row.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"plots"},
    {"study"},
    {"matched"},
    {"factor"},
    {"sampling"},
    {"batching"},
    {"core"},
    {"reference"},
    {"datasets", "__init__"},
    {"errors"},
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("rrjax.") and "__" not in name)


def test_imports_point_down_and_the_reference_stands_alone():
    for path in (ROOT / "rrjax").rglob("*.py"):
        part = path.relative_to(ROOT / "rrjax").parts[0].removesuffix(".py")
        for other in set(imported_parts(path)) - {part}:
            assert DEPTH[other] > DEPTH[part], f"{path} imports {other}"
            assert other != "reference", f"{path} uses the reference"


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).strip()


def test_the_command_line_starts_without_the_heavy_libraries():
    assert (
        python("import sys, rrjax.cli; print({'jax', 'pandas', 'matplotlib'} & set(sys.modules))") == "set()"
    )


def test_importing_every_name_changes_no_jax_setting():
    code = "import jax; before = dict(jax.config.values); from rrjax import *; from rrjax.plots import *"
    assert python(code + "; print([k for k in before if jax.config.values[k] != before[k]])") == "[]"


@pytest.mark.parametrize("package", [rrjax, rrjax.plots])
def test_every_public_name_is_in_the_reference(package):
    page = (ROOT / "docs" / "look-up" / "api.md").read_text()
    for name in package.__all__:
        assert getattr(package, name).__doc__, name
        assert f"`{name}" in page, name
