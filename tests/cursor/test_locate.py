import pytest

from bridge.cursor.decoding import from_uri
from bridge.cursor.locate import default_user_dir, locate


def test_each_platform_has_its_own_folder(home, monkeypatch):
    assert default_user_dir("darwin") == home / "Library/Application Support/Cursor/User"
    assert default_user_dir("linux") == home / ".config/Cursor/User"
    monkeypatch.setenv("APPDATA", "/roaming")
    monkeypatch.setenv("XDG_CONFIG_HOME", "/xdg")
    assert [str(default_user_dir(name)) for name in ("win32", "linux")] == ["/roaming/Cursor/User", "/xdg/Cursor/User"]


def test_a_backup_is_paired_with_its_own_transcripts_and_never_todays(home):
    assert home / ".cursor" in locate().agent_dirs
    assert home / ".cursor" not in locate(home / "backup" / "User").agent_dirs
    assert home / "mac/.cursor" in locate(home / "mac/Library/Application Support/Cursor/User").agent_dirs


@pytest.mark.parametrize(
    ("stored", "spelled"),
    [
        ("file:///home/a/my%20app/", "/home/a/my app"),
        ("file:///h%3A/My%20App", "H:\\My App"),
        ({"scheme": "file", "path": "/h:/My App", "fsPath": "h:\\My App"}, "H:\\My App"),
        ("file://wsl.localhost/Ubuntu/home/a", "\\\\wsl.localhost\\Ubuntu\\home\\a"),
        ("vscode-remote://tunnel%2Bbox/srv/app", "vscode-remote://tunnel+box/srv/app"),
        (
            {"scheme": "vscode-remote", "authority": "tunnel+box", "path": "/srv/app"},
            "vscode-remote://tunnel+box/srv/app",
        ),
        ({"scheme": "file", "path": "/a/100%25"}, "/a/100%25"),
        ({"external": "file:///a%23b"}, "/a#b"),
        ({}, None),
    ],
)
def test_uris_have_one_spelling(stored, spelled):
    assert from_uri(stored) == spelled
