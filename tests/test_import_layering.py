"""A package imports only packages below it in the table in docs/architecture.md."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ROWS = re.findall(r"^\| ((?:`\w+`(?:, )?)+) \|", (ROOT / "docs/architecture.md").read_text().split("\n## ")[0], re.M)
PACKAGES = [name for row in ROWS for name in re.findall(r"\w+", row)]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("mmtk/**/*.py")
}


def find_imports(path):
    """Includes those inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def find_package_imports(package):
    for path in (ROOT / "mmtk" / package).rglob("*.py"):
        yield from find_imports(path)


def test_modules_have_no_import_cycle():
    graph = {module: set(find_imports(path)) for module, path in MODULES.items()}
    assert "mmtk.search.reranking" in graph["mmtk.search.translator"]
    graphlib.TopologicalSorter(graph).prepare()  # CycleError lists the modules of a cycle


def test_translator_import_does_not_load_gan():
    code = "import sys, mmtk.search.translator; print([name for name in sys.modules if 'mmtk.models.gan' in name])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_architecture_table_lists_every_package():
    assert sorted(PACKAGES) == sorted(path.parent.name for path in ROOT.glob("mmtk/*/__init__.py"))


@pytest.mark.parametrize("package", PACKAGES)
def test_package_imports_no_higher_layer(package):
    imported_packages = {name.split(".")[1] for name in find_package_imports(package) if name.startswith("mmtk.")}
    assert not imported_packages & set(PACKAGES[: PACKAGES.index(package)])


@pytest.mark.parametrize("package", PACKAGES[PACKAGES.index("ops") + 1 :])
def test_packages_below_ops_do_not_import_torch(package):
    assert not {name.split(".")[0] for name in find_package_imports(package)} & {"torch", "torchvision"}
