"""The cache's version follows all of the program's code, wherever a module lies."""

import shutil
from pathlib import Path

import pytest

import bridge
from bridge.history.cache import code_version

version_now = code_version.__wrapped__


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the program, from which the version is taken."""
    copy = tmp_path / "copy"
    shutil.copytree(Path(bridge.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(bridge, "__path__", [str(copy)])
    return copy


@pytest.mark.slow
def test_an_edit_in_any_folder_changes_the_version(package):
    one_in_each_folder = {module.parent: module for module in package.rglob("*.py")}
    assert len(one_in_each_folder) > 5
    for module in one_in_each_folder.values():
        before = version_now()
        module.write_bytes(module.read_bytes() + b"# edited\n")
        assert version_now() != before, module


def test_a_module_still_counts_after_it_has_moved(package):
    before = version_now()
    moved = package / "new" / "deeper" / "renamed.py"
    moved.parent.mkdir(parents=True)
    max(package.rglob("*.py"), key=lambda module: module.stat().st_size).rename(moved)
    assert version_now() == before
    moved.write_bytes(moved.read_bytes() + b"# edited\n")
    assert version_now() != before


def test_bytecode_that_python_writes_as_it_runs_leaves_the_version_alone(package):
    before = version_now()
    (package / "__pycache__").mkdir()
    (package / "__pycache__" / "errors.cpython-311.pyc").write_bytes(b"compiled")
    assert version_now() == before
