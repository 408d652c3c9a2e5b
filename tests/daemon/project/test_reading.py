import json
import os
import socket

import pytest

from bridge.base import paths
from bridge.daemon.mirror.posts import MAX_FILE_BYTES, list_pictures
from bridge.daemon.project import privacy, reading, spool
from bridge.daemon.project.reading import fetch_file, find_files
from bridge.errors import BridgeError
from tests.daemon.discord.using import TOKEN
from tests.daemon.project.projects import PNG, cursors_folder, make_project, places_of, write


def refusal(workspace, typed, **cursor):
    with pytest.raises(BridgeError) as caught:
        fetch_file(places_of(workspace, **cursor), str(typed))
    return str(caught.value)


def offered(workspace, typed="", **cursor):
    found = places_of(workspace, **cursor)
    return [found.shorten(path) for path in find_files(found, typed, 25, 30)]


def test_a_file_is_found_by_any_spelling_that_stays_inside(home):
    project = make_project(home, {"src/a b.py": "a = 1\n"})
    (project / "alias").symlink_to("src")
    (home / "shortcut").symlink_to(project)
    for typed in ("src/a b.py", "./src/../src/a b.py", "alias/a b.py", "~/code/shop/src/a b.py"):
        for workspace in (project, home / "shortcut"):
            assert fetch_file(places_of(workspace), typed) == reading.ProjectFile("src/a b.py", "a b.py", b"a = 1\n")


def test_what_lies_outside_is_refused_alike_whether_or_not_it_exists(home):
    project = make_project(home, {"../shop-2/plan.txt": "Theirs"})
    (project / "link.txt").symlink_to("../shop-2/plan.txt")
    (project / "door").symlink_to("../shop-2")
    (project / "loop").symlink_to("loop")
    ways = ["../shop-2/plan.txt", "../shop-2/none", home / "code/shop-2/plan.txt", "link.txt", "door/plan.txt"]
    assert {refusal(project, typed) for typed in [*ways, "loop/../door/plan.txt"]} == {privacy.OUTSIDE}
    assert offered(project) == offered(project, "../shop-2/") == offered(project, "door/") == []


def test_what_is_no_regular_file_is_refused_with_the_cause(home):
    project = make_project(home, {"src/a.py": "", "big.log": ""})
    os.mkfifo(project / "pipe")
    (project / "loop").symlink_to("loop")
    os.truncate(project / "big.log", 50 * 2**30)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(project / "socket"))
        assert refusal(project, "pipe") == refusal(project, "socket") == reading.SPECIAL
    assert refusal(project, "src") == reading.FOLDER
    assert refusal(project, "none") == refusal(project, "src/a.py/x") == reading.MISSING
    assert "circle" in refusal(project, "loop")
    assert "51200.0 MiB" in refusal(project, "big.log")
    assert refusal(project, "a\0b") == refusal(project, "a" * 5000) == refusal(project, "") == privacy.NOT_A_PATH
    assert "too long" in refusal(project, "a" * 300)


def test_a_picture_at_the_limit_goes_and_one_byte_more_does_not(home):
    project = make_project(home, {"a.png": PNG})
    os.truncate(project / "a.png", MAX_FILE_BYTES)
    assert len(fetch_file(places_of(project), "a.png").data) == MAX_FILE_BYTES
    os.truncate(project / "a.png", MAX_FILE_BYTES + 1)
    assert "the limit is 24" in refusal(project, "a.png")


def test_files_that_hold_keys_are_neither_sent_nor_offered(home):
    private = [".env", "api/.env.local", "prod.env", ".ENV", "tls/a.pem", "id_ed25519", ".git/config", ".npmrc"]
    harmless = [".env.example", "id_ed25519.pub", "keys.py", "environment.md", ".gitignore"]
    project = make_project(home, dict.fromkeys([*private, *harmless], "x"))
    (project / "notes.txt").symlink_to(".env")
    (project / ".env.test").symlink_to("keys.py")
    assert {refusal(project, name) for name in [*private, "notes.txt", ".env.test"]} == {privacy.PRIVATE}
    assert sorted(offered(project)) == sorted(harmless)
    assert offered(project, ".git/") == []


def test_a_workspace_that_is_the_home_folder_gives_up_nothing_of_the_bridge_of_cursor_or_of_an_excluded_project(home):
    own = [paths.config_dir() / "token", paths.state_dir() / "bridge.db", home / ".config/cursor/auth.json"]
    write(home, {**dict.fromkeys(own, "x"), "payroll/pay.csv": "x", "todo.txt": "x", ".cursor/worktrees/w/a.py": "a"})
    assert {refusal(home, path) for path in own} == {privacy.PRIVATE}
    assert refusal(home, "payroll/pay.csv", exclude=["payroll"]) == privacy.EXCLUDED
    assert offered(home, exclude=["payroll"]) == ["todo.txt"]
    assert fetch_file(places_of(home / ".cursor/worktrees/w"), "a.py").data == b"a"


def test_cursors_folder_for_the_project_counts_and_another_projects_does_not(home):
    project = make_project(home)
    own = write(cursors_folder(home / ".cursor", project), {"assets/a.png": PNG, "mcp-auth.json": "{}"})
    other = write(cursors_folder(home / ".cursor", home / "blog"), {"assets/b.png": PNG})
    for typed in (str(own / "assets/a.png"), "assets/a.png"):
        assert fetch_file(places_of(project), typed).data == PNG
    assert refusal(project, own / "mcp-auth.json") == privacy.PRIVATE
    assert refusal(project, other / "assets/b.png") != reading.MISSING and offered(project) == ["assets/a.png"]
    write(own, {".workspace-trusted": json.dumps({"workspacePath": str(home / "code-shop")})})
    assert refusal(project, own / "assets/a.png") == privacy.OUTSIDE


def test_a_workspace_file_stands_for_its_folders_and_not_for_the_one_that_it_is_in(home):
    listing = '{"folders": [{"path": "shop"}, // the API\n{"path": "api"}, {"uri": "vscode-remote://x/y"},]}'
    write(home / "code", {"all.code-workspace": listing, "shop/a": "1", "api/b": "2", "other/c": "3"})
    workspace = home / "code/all.code-workspace"
    assert [fetch_file(places_of(workspace), name).data for name in "ab"] == [b"1", b"2"]
    assert refusal(workspace, "../other/c") == privacy.OUTSIDE


def test_a_chat_whose_folder_is_not_here_is_told_so(home):
    assert refusal("vscode-remote://ssh-remote+box/srv/shop", "a") == privacy.REMOTE
    assert refusal(None, "a") == privacy.NO_FOLDER
    assert refusal(home / "gone", "a") == privacy.GONE


def test_text_and_names_are_redacted_and_every_other_byte_stays(home):
    files = {f"{TOKEN}.txt": b"caf\xe9\r\n" + TOKEN.encode(), "fake.png": TOKEN, "a.bin": b"\3\4\0\xff"}
    found = places_of(make_project(home, files))
    text = fetch_file(found, f"{TOKEN}.txt")
    assert text == reading.ProjectFile("[REDACTED].txt", "[REDACTED].txt", b"caf\xe9\r\n[REDACTED]")
    assert fetch_file(found, "fake.png").data == b"[REDACTED]"
    assert fetch_file(found, "a.bin").data == files["a.bin"]


def test_a_secret_in_a_binary_or_utf16_file_keeps_it_at_home(home):
    project = make_project(home, {"a.db": b"SQLite\0" + TOKEN.encode(), "out.txt": f"key {TOKEN}".encode("utf-16")})
    assert refusal(project, "a.db") == refusal(project, "out.txt") == reading.HOLDS_SECRET


def test_files_are_offered_by_any_words_the_newest_first_and_bulky_folders_only_when_named(home):
    names = ["cart/view.py", "src/old_cart.py", "shots/Cart.png", "node_modules/cart/index.js", ".github/ci.yml"]
    project = make_project(home, dict.fromkeys(names, ""))
    for age, name in enumerate(reversed(names)):
        os.utime(project / name, (0, 1000 - age))
    assert offered(project, "cart") == ["shots/Cart.png", "src/old_cart.py", "cart/view.py"]
    assert offered(project, "py SRC") == offered(project, "src/") == ["src/old_cart.py"]
    assert offered(project, "node_modules/ind") == ["node_modules/cart/index.js"]
    assert offered(project, ".github/") == [".github/ci.yml"]
    assert find_files(places_of(project), "", 25, seconds=0) == []


def test_a_copy_goes_once_no_post_needs_it_and_it_is_not_brand_new():
    folder = write(paths.state_dir() / "uploads", dict.fromkeys(("needed", "sent", "fresh"), ""))
    for name in ("needed", "sent"):
        os.utime(folder / name, (0, 0))
    spool.remove_copies({"needed"})
    assert sorted(os.listdir(folder)) == ["fresh", "needed"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('![a](a.png) and [b](./b.JPG) and [c](c.webp "Title") ![a](a.png)', ["a.png", "./b.JPG", "c.webp"]),
        (
            "[`a.png`](a.png), ![](</my shop/b (1).gif>), ![](/my shop/c.jpeg?v=2)",
            ["a.png", "/my shop/b (1).gif", "/my shop/c.jpeg"],
        ),
        ("![](file:///my%20shop/a.png) ![](file:///c%3A/b.png)", ["/my shop/a.png", "c:/b.png"]),
        (r"![](C:\Users\me\.cursor\a.png)", [r"C:\Users\me\.cursor\a.png"]),
        ('<img width="200" src="shots/a.png" alt="A">', ["shots/a.png"]),
        ("![](https://example.com/a.png) ![](//example.com/a.png) ![](data:image/png;base64,a.png)", []),
        ("Write `![](a.png)` or\n```md\n![](b.png)\n```\n![](c.png)\n~~~\n![](d.png)", ["c.png"]),
        ("I saved a.png, see [the code](a.py) and [a drawing](a.svg)", []),
    ],
)
def test_pictures_are_those_that_prose_embeds_or_links_on_this_machine(text, expected):
    assert list_pictures(text) == expected
