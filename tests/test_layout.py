import ast
import graphlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rrjax

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "rrjax").rglob("*.py")
}
# From the top down: a part imports only from later ones. "*" stands for the modules that are not named.
LAYERS = {
    "rrjax": "__main__ cli plots study matched factor sampling batching core reference datasets errors",
    "rrjax.study": "* results engine",
    "rrjax.matched": "* analyses results methods priors data likelihood",
    "rrjax.factor": "joint ridge *",
}


def imports(module):
    """All of them, in functions and for type checking too."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in FILES else node.module for name in names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


GRAPH = {module: (set(imports(module)) & FILES.keys()) - {module, "rrjax"} for module in FILES}


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_down(package):
    order = LAYERS[package].split()

    def depth(module):
        part = module.removeprefix(f"{package}.").split(".")[0]
        return order.index(part if part in order else "*")

    inside = {module for module in FILES if module.startswith(f"{package}.")}
    assert not [
        (module, other)
        for module in inside
        for other in GRAPH[module] & inside
        if depth(other) < depth(module)
    ]


def test_no_import_goes_round_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(FILES)


@pytest.mark.parametrize(
    ("package", "unknown"),
    [
        ("rrjax.study.engine", "matched|factor"),
        ("rrjax.reference", "(?!reference|errors)"),
        ("rrjax", "reference"),
    ],
)
def test_a_part_knows_nothing_that_it_should_not(package, unknown):
    users = [
        module
        for module in FILES
        if module.startswith(package) and not re.match(rf"rrjax\.({unknown})", module)
    ]
    assert not [
        (module, other)
        for module in users
        for other in GRAPH[module]
        if re.match(rf"rrjax\.({unknown})", other)
    ]


def test_files_and_folders_stay_small():
    assert not [path for path in FILES.values() if len(path.read_text().splitlines()) > 300]
    folders = [path.parent for path in FILES.values() if path.name != "__init__.py"]
    assert not {folder for folder in folders if folders.count(folder) > 13}


def test_interfaces_are_declared_and_not_probed():
    assert not [
        path for path in FILES.values() if re.search(r"\bhasattr\(|def __getattr__", path.read_text())
    ]


def test_no_test_imports_a_benchmark():
    tests = (ROOT / "tests").rglob("*.py")
    assert not [
        path for path in tests if re.search("^(from|import) benchmarks", path.read_text(), re.MULTILINE)
    ]


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).strip()


def test_the_command_line_starts_without_the_heavy_libraries():
    assert (
        python("import sys, rrjax.cli; print({'jax', 'pandas', 'matplotlib'} & set(sys.modules))") == "set()"
    )


def test_importing_every_name_changes_no_jax_setting():
    code = "import jax; before = dict(jax.config.values); from rrjax import *; from rrjax.plots import *"
    assert python(code + "; print([k for k in before if jax.config.values[k] != before[k]])") == "[]"


@pytest.mark.parametrize("package", [rrjax, rrjax.plots, rrjax.study], ids=lambda package: package.__name__)
def test_every_public_name_is_listed_and_documents_its_arguments(package):
    page, lacking = (ROOT / "docs" / "look-up" / "api.md").read_text(), []
    for name in package.__all__:
        item = getattr(package, name)
        assert item.__doc__, name
        assert f"`{name}" in page or inspect.ismodule(item), name
        if inspect.isfunction(item):
            wanted = [*inspect.signature(item).parameters, "Returns"]
            lacking += [(name, each) for each in wanted if not re.search(rf"\b{each}[:,]", item.__doc__)]
    assert not lacking


@pytest.mark.thorough
def test_editors_see_the_signatures_of_public_names():
    code = "import rrjax; reveal_type(rrjax.fit); reveal_type(rrjax.plots.plot_forest)"
    report = subprocess.run(
        [
            sys.executable,
            "-m",
            "mypy",
            "--config-file=",
            "--ignore-missing-imports",
            "--follow-imports=silent",
            "-c",
            code,
        ],
        cwd=ROOT,
        capture_output=True,
        text=True,
    ).stdout
    assert re.search(r"def \(data: .*StudyData.* -> .*Fit", report)
    assert re.search(r"def \(.* -> .*Figure", report)
