import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run_create_venv(tmp_path):
    """Runs the script with only fake interpreters on PATH. Each prints its version and arguments."""

    def run(working_versions, broken_versions=()):
        (tmp_path / "cat").symlink_to("/bin/cat")
        for version in (*working_versions, *broken_versions):
            body = f'[ "$1" = -c ] || echo {version} "$@"' if version in working_versions else "exit 127"
            (tmp_path / f"python{version}").write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / f"python{version}").chmod(0o755)
        return subprocess.run([ROOT / "create-venv"], env={"PATH": str(tmp_path)}, capture_output=True, text=True)

    return run


def test_create_venv_prefers_the_version_in_python_version(run_create_venv):
    expected = (ROOT / ".python-version").read_text().strip()
    assert run_create_venv(["3", "3.12", "3.13", "3.14", "3.15"]).stdout == f"{expected} -m venv .venv\n"


def test_create_venv_skips_a_shim_without_an_interpreter(run_create_venv):
    assert run_create_venv(["3.12"], broken_versions=["3.14"]).stdout == "3.12 -m venv .venv\n"


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14", "3.15"])
def test_create_venv_follows_requires_python(run_create_venv, version):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    is_supported = version in SpecifierSet(project["requires-python"])
    result = run_create_venv(["3", version])
    assert result.returncode == (0 if is_supported else 1)
    assert ("uv python install 3.14" in result.stderr) != is_supported
    assert (f"Programming Language :: Python :: {version}" in project["classifiers"]) == is_supported
