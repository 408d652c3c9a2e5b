"""A checkpoint's listing, which saves a walk of the folder, agrees with git's own."""

import pytest

from bridge.daemon.project import checkpoint_listing
from bridge.daemon.project.checkpoint_listing import NameSearch
from tests.daemon.project.test_checkpoints import repository, write


@pytest.mark.parametrize(("inner", "max_folders"), [("", 25), ("src", 25), ("", 0)])
def test_untracked_files_are_told_from_ignored_ones_as_git_does(home, monkeypatch, inner, max_folders):
    monkeypatch.setattr(checkpoint_listing, "MAX_FOLDERS_PER_COMMAND", max_folders)
    shop = repository(home / "shop", {"src/a.py": b"", "out/tracked": b""})
    kept = ["keep.log", "logs/keep", "new/deep/b.py", "src/[new]/c.py", "src/build", "src/:(top)odd", "src/-n"]
    ignored = ["a.log", "logs/b", "new/deep/c.log", "src/[new]/d.log", "src/:!e.log", "build/x/y", "out/z"]
    write(shop, {".gitignore": b"*.log\n!keep.log\nlogs/*\n!logs/keep\nbuild/\nout/\n"})
    write(shop, dict.fromkeys([*kept, *ignored], b""))
    (shop / "src/empty").mkdir()
    prefix = f"{inner}/" if inner else ""
    names, covering, _ = NameSearch(home / "store", f"{shop}/{prefix}").finish()

    def within(paths):
        return {path.removeprefix(prefix) for path in paths if path.startswith(prefix)}

    assert names == within([*kept, ".gitignore", "src/a.py", "out/tracked"])
    folders = tuple(path for path in covering if path.endswith("/"))
    assert all(path in covering or path.startswith(folders) for path in within(ignored))
    assert not any(path.startswith(folders) for path in within([*kept, "src/empty/later"]))
