import sys

import pytest

from bridge.base.workspace import Workspace


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("/home/dev/my shop/", "file:///home/dev/my%20shop", True),
        ("/home/dev/shop", "file://localhost/home/dev/shop", True),
        ("/home/dev/caf\u00e9", "/home/dev/cafe\u0301", True),
        ("h:/my app/", "H:\\My App", True),
        ("file:///c%3A/code/app", "C:\\code\\app", True),
        ("file://server/share/app", "\\\\Server\\share\\app", True),
        ("vscode-remote://ssh-remote%2Bbox/srv/app", "vscode-remote://ssh-remote+box/srv/app/", True),
        ("vscode-remote://ssh-remote+box/srv/app", "/srv/app", False),
        ("/home/dev/a%20b", "/home/dev/a b", False),
        ("/home/dev/shop", "/home/dev/shop2", False),
    ],
)
def test_two_spellings_of_one_place_are_one_value(first, second, is_same):
    assert len({Workspace(first), Workspace(second)}) == (1 if is_same else 2)


@pytest.mark.parametrize(("platform", "is_same"), [("linux", False), ("darwin", True), ("win32", True)])
def test_case_counts_only_where_the_file_system_tells_it_apart(monkeypatch, platform, is_same):
    monkeypatch.setattr(sys, "platform", platform)
    assert (Workspace("/App") == Workspace("/app")) == is_same


@pytest.mark.parametrize(
    ("spelling", "is_absolute", "is_remote"),
    [
        ("/srv/app", True, False),
        ("file:///srv/app", True, False),
        ("C:\\app", True, False),
        ("\\\\server\\app", True, False),
        ("vscode-remote://wsl+Ubuntu/app", True, True),
        ("app/src", False, False),
    ],
)
def test_kind_of_place(spelling, is_absolute, is_remote):
    assert (Workspace(spelling).is_absolute, Workspace(spelling).is_remote) == (is_absolute, is_remote)
