import asyncio
import json
import os
import random
import shutil
import stat
import subprocess
import sys

import psutil
import pytest

from bridge.base import paths
from bridge.daemon.project import checkpoint_store
from bridge.daemon.project.checkpoints import DAY, Checkpoint, CheckpointLimits, Checkpoints
from bridge.daemon.workers import Clock
from bridge.errors import BridgeError
from tests import needs


class SetClock(Clock):
    time = 1_800_000_000.0

    def now(self):
        self.time += 1
        return self.time


def git(folder, *arguments):
    identity = "-c", "user.name=Dev", "-c", "user.email=dev@example.com", "-c", "protocol.file.allow=always"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = [needs.program("git"), *identity, "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, env=environment).stdout


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def repository(folder, files):
    git(write(folder, files), "init", "-q")
    git(folder, "add", "--force", ".")
    git(folder, "commit", "-qm", "Begin")
    return folder


def list_tree(checkpoint):
    entries = git(checkpoint.git_dir, "ls-tree", "-rz", checkpoint.commit).split(b"\0")[:-1]
    return {os.fsdecode(path): head.decode().split() for head, path in (entry.split(b"\t", 1) for entry in entries)}


def kept(checkpoint):
    return {path: git(checkpoint.git_dir, "cat-file", "blob", head[2]) for path, head in list_tree(checkpoint).items()}


def kept_modes(checkpoint):
    body = json.loads(git(checkpoint.git_dir, "log", "--format=%b", checkpoint.commit))
    return {path: int(body["other_modes"].get(path, body["usual_mode"]), 8) for path in list_tree(checkpoint)}


def commits(git_dir):
    return set(git(git_dir, "rev-list", "--all").decode().split())


def fingerprint(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def wrap_git(home, monkeypatch, script):
    """Put a shell script before the real git."""
    write(home, {"bin/git": f'#!/bin/sh\n{script}\nexec {needs.program("git")} "$@"\n'.encode()})
    (home / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")


@pytest.fixture
def checkpoints():
    needs.program("git")
    return Checkpoints(paths.checkpoints_dir())


@pytest.fixture
def shop(home):
    return repository(home / "shop", {"app.py": b"one\n", "src/cart.py": b"cart\n"})


async def test_it_keeps_tracked_and_untracked_files_less_the_ignored(checkpoints, home):
    shop = repository(home / "shop", {".gitignore": b"*.log\n", "kept.log": b"tracked", "a.py": b"1", "gone.py": b"1"})
    write(home, {".gitconfig": b"[core]\nexcludesFile = ~/ignore\n", "ignore": b"*.swp\n"})
    write(shop, {".git/info/exclude": b"mine/\n", "a.py": b"2", "new/b.py": b"3"})
    write(shop, {"run.log": b"", "mine/notes": b"", "a.swp": b""})
    (shop / "gone.py").unlink()
    checkpoint = await checkpoints.take(str(shop), "chat")
    assert kept(checkpoint) == {".gitignore": b"*.log\n", "kept.log": b"tracked", "a.py": b"2", "new/b.py": b"3"}
    assert checkpoint.left_out == ()


async def test_the_users_repository_is_untouched_and_none_of_its_programs_run(checkpoints, shop, home, monkeypatch):
    files = {"dos.txt": b"a\r\nb\n$Id: x $", "wide.txt": b"\xff\xfea\0", "odd.bin": bytes(range(256))}
    attributes = b"* text=auto eol=lf ident filter=spy\nwide.txt working-tree-encoding=UTF-16\n"
    spy = write(home, {"hooks/reference-transaction": f"#!/bin/sh\ntouch {home}/ran\n".encode()}) / "hooks"
    (spy := spy / "reference-transaction").chmod(0o755)
    config = f'[core]\nautocrlf=true\nfsmonitor={spy}\nhooksPath={spy.parent}\n[filter "spy"]\nclean={spy}\n'
    write(home, {".gitconfig": config.encode()})
    write(shop, {**files, ".gitattributes": attributes, ".git/index.lock": b""})
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE"):
        monkeypatch.setenv(name, str(shop / ".git" / "elsewhere"))
    before = fingerprint(shop)
    checkpoint = await checkpoints.take(shop, "chat")
    assert fingerprint(shop) == before and not (home / "ran").exists()
    assert kept(checkpoint).items() >= files.items()


async def test_modes_links_and_odd_names_are_exact(checkpoints, home):
    names = ["two\nlines", '"quoted"', "back\\slash", "-n", ":(top)*", "é ", os.fsdecode(b"\xff"), "A", "a", "git~1"]
    folder = write(home / "plain", {name: os.fsencode(name) for name in [*names, "run", "key"]})
    (folder / "run").chmod(0o750)
    (folder / "key").chmod(0o600)
    (folder / "link").symlink_to("/nowhere")
    os.mkfifo(folder / "pipe")
    checkpoint = await checkpoints.take(folder, "chat\ndone")
    assert kept(checkpoint) == {name: os.fsencode(name) for name in [*names, "run", "key"]} | {"link": b"/nowhere"}
    assert kept_modes(checkpoint) == {name: stat.S_IMODE((folder / name).lstat().st_mode) for name in kept(checkpoint)}
    assert [list_tree(checkpoint)[name][0] for name in ("run", "key", "link")] == ["100755", "100644", "120000"]


async def test_a_plain_folder_has_its_ignore_rules_and_gains_no_repository(checkpoints, home):
    write(home, {".config/git/ignore": b"*.swp\n"})
    folder = write(home / "plain", {".gitignore": b"out/\n", "out/a": b"", "a.swp": b"", "notes": b"mine"})
    assert set(kept(await checkpoints.take(folder, "chat"))) == {".gitignore", "notes"}
    assert not (folder / ".git").exists()


async def test_an_empty_folder_has_an_empty_checkpoint(checkpoints, home):
    (home / "empty").mkdir()
    assert kept(await checkpoints.take(home / "empty", "chat")) == {}
    assert kept(await checkpoints.take(write(home / "empty", {"a": b"1"}), "chat")) == {"a": b"1"}


async def test_a_subfolder_has_the_rules_of_the_repository_around_it(checkpoints, shop):
    write(shop, {".gitignore": b"*.log\n", "src/run.log": b"", "src/new.py": b"new"})
    assert kept(await checkpoints.take(shop / "src", "chat")) == {"cart.py": b"cart\n", "new.py": b"new"}


@pytest.mark.parametrize("rule", [b"*\n", b"/code/\n", b"shop/\n"])
@pytest.mark.slow
async def test_a_folder_that_the_repository_around_it_ignores_is_still_kept(checkpoints, home, rule):
    dotfiles = repository(home / "dotfiles", {".gitignore": rule, "code/shop/tracked.log": b"1"})
    shop = write(dotfiles / "code/shop", {".gitignore": b"*.log\n", "app.py": b"2", "run.log": b""})
    assert set(kept(await checkpoints.take(shop, "chat"))) == {".gitignore", "app.py", "tracked.log"}


@pytest.mark.slow
async def test_a_worktree_is_kept_even_once_its_repository_has_gone(checkpoints, shop, home):
    git(shop, "worktree", "add", home / "tree")
    write(home / "tree", {"app.py": b"two\n"})
    expected = {"app.py": b"two\n", "src/cart.py": b"cart\n"}
    assert kept(await checkpoints.take(home / "tree", "chat")) == expected
    shutil.rmtree(shop)
    assert kept(await checkpoints.take(home / "tree", "chat")) == expected


@pytest.mark.slow
async def test_uncommitted_work_in_submodules_and_nested_repositories_is_kept(checkpoints, shop, home):
    library = repository(home / "library", {"lib.py": b"old"})
    for name in ("used", "unused"):
        git(shop, "submodule", "add", library, name)
    git(shop, "commit", "-m", "Add them")
    git(shop, "submodule", "deinit", "unused")
    git(write(shop / "nested", {"n.py": b"new", "n.log": b""}), "init")
    write(shop, {"used/lib.py": b"edited", "used/more.py": b"more", "unused/stray": b"stray"})
    write(shop, {"nested/.git/info/exclude": b"*.log\n"})
    found = kept(await checkpoints.take(shop, "chat"))
    inner = {path: content for path, content in found.items() if path not in (".gitmodules", "app.py", "src/cart.py")}
    assert inner == {"used/lib.py": b"edited", "used/more.py": b"more", "unused/stray": b"stray", "nested/n.py": b"new"}


async def test_a_link_in_a_tracked_folders_place_is_not_followed(checkpoints, shop, home):
    (shop / "src").rename(home / "outside")
    (shop / "src").symlink_to("../outside")
    assert kept(await checkpoints.take(shop, "chat")) == {"app.py": b"one\n", "src": b"../outside"}


@pytest.mark.slow
async def test_a_folder_that_holds_the_stores_does_not_copy_them(checkpoints, home):
    await checkpoints.take(write(home, {"notes": b"mine"}), "chat")
    assert kept(await checkpoints.take(home, "chat")) == {"notes": b"mine"}


async def test_the_store_is_owner_only_under_any_umask(checkpoints, shop):
    before = os.umask(0)
    try:
        await checkpoints.take(shop, "chat")
    finally:
        os.umask(before)
    assert [path for path in [paths.state_dir(), *paths.state_dir().rglob("*")] if path.stat().st_mode & 0o077] == []


async def test_what_cannot_be_kept_is_named(shop):
    checkpoints = Checkpoints(paths.checkpoints_dir(), CheckpointLimits(max_file_bytes=10))
    await checkpoints.take(shop, "chat")
    repository(shop / "broken", {"work": b"1"})
    write(shop, {"app.py": b"x" * 11, "fits": b"x" * 10, "broken/.git/index": b"damaged", ".GIT/x": b""})
    checkpoint = await checkpoints.take(shop, "chat")
    assert checkpoint.left_out == (".GIT/x", "app.py", "broken/")
    assert set(kept(checkpoint)) == {"fits", "src/cart.py"}


async def test_what_may_not_be_read_is_named(checkpoints, shop, home, monkeypatch):
    if os.getuid() == 0:  # who may otherwise read everything
        python = f'#!/bin/sh\nexec {needs.program("setpriv")} --bounding-set=-all {sys.executable} "$@"\n'
        (write(home, {"python": python.encode()}) / "python").chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(home / "python"))
    write(shop, {"src/locked.txt": b"", "src/data/rows": b""})
    for name in ("src/locked.txt", "src/data"):
        (shop / name).chmod(0)
    checkpoint = await checkpoints.take(shop / "src", "chat")
    assert (checkpoint.left_out, set(kept(checkpoint))) == (("data/", "locked.txt"), {"cart.py"})
    with pytest.raises(BridgeError, match=r"cannot be read \(Permission denied\)"):
        await checkpoints.take(shop / "src/data", "chat")


@pytest.mark.slow
async def test_each_refusal_names_its_cause(checkpoints, shop, home, monkeypatch):
    with pytest.raises(BridgeError, match=r"cannot be read \(No such file"):
        await checkpoints.take(home / "gone", "chat")
    small = Checkpoints(paths.checkpoints_dir(), CheckpointLimits(max_folder_bytes=2**20))
    with pytest.raises(BridgeError, match="holds 2 MiB, and a checkpoint takes at most 1"):
        await small.take(write(shop, {"data": bytes(2**20)}), "chat")
    with pytest.raises(BridgeError, match="cannot be written"):
        await Checkpoints(shop / "app.py" / "checkpoints").take(shop, "chat")
    with pytest.raises(BridgeError, match=r"git failed, and says: .*index"):
        await checkpoints.take(write(shop, {".git/index": b"damaged"}), "chat")
    monkeypatch.setenv("PATH", str(home))
    with pytest.raises(BridgeError, match="git is not installed"):
        await checkpoints.take(shop, "chat")


@pytest.mark.slow
async def test_a_full_disk_is_named_and_is_left_no_fuller(checkpoints, shop, home, monkeypatch):
    first = await checkpoints.take(shop, "chat")
    files = set(first.git_dir.rglob("*"))
    write(shop, {"data": random.Random(1).randbytes(2**20)})
    with monkeypatch.context() as patch:
        wrap_git(home, patch, "ulimit -f 64")
        with pytest.raises(BridgeError, match=r"disk .* is full"):
            await Checkpoints(paths.checkpoints_dir()).take(shop, "chat")  # with a new worker, which has that PATH
    assert set(first.git_dir.rglob("*")) == files
    assert "data" in kept(await checkpoints.take(shop, "chat"))


async def test_one_that_hangs_is_given_up(shop, home, monkeypatch):
    wrap_git(home, monkeypatch, "sleep 600")
    with pytest.raises(BridgeError, match=r"took over 0\.5 seconds"):
        await Checkpoints(paths.checkpoints_dir(), CheckpointLimits(max_seconds=0.5)).take(shop, "chat")


@pytest.mark.parametrize("step", ["init", "ls-files", "fast-import"])
@pytest.mark.slow
async def test_a_cancelled_one_leaves_nothing_running_and_the_next_works(checkpoints, shop, home, monkeypatch, step):
    with monkeypatch.context() as patch:
        wrap_git(home, patch, f'case "$*" in *{step}*) echo $$ >~/new; mv ~/new ~/pid; exec sleep 600;; esac')
        taking = asyncio.create_task(checkpoints.take(shop, "chat"))
        while not (home / "pid").exists():
            await asyncio.sleep(0.01)
        hung = psutil.Process(int((home / "pid").read_text()))
        taking.cancel()
        await asyncio.wait([taking])
    assert taking.cancelled()
    while hung.is_running() and hung.status() != psutil.STATUS_ZOMBIE:
        await asyncio.sleep(0.01)
    assert "app.py" in kept(await checkpoints.take(shop, "chat"))


async def test_what_a_kill_leaves_blocks_nothing(checkpoints, shop):
    store = (await checkpoints.take(shop, "chat")).git_dir
    leftovers = ["packed-refs.lock", "refs/checkpoints/1.lock", "objects/pack/tmp_pack_x", "objects/pack/pack-1.keep"]
    write(store, dict.fromkeys(leftovers, b"") | {"files.json": b'{"ref": "refs/che'})
    assert "app.py" in kept(await checkpoints.take(shop, "chat"))
    assert not any((store / name).exists() for name in leftovers)
    write(store.rename(store.with_suffix(".new")), {"config.lock": b""})
    assert "app.py" in kept(await checkpoints.take(shop, "chat"))


@pytest.mark.slow
async def test_several_chats_take_theirs_in_one_folder_at_once(checkpoints, shop):
    taken = await asyncio.gather(*(checkpoints.take(shop, f"chat-{number}") for number in range(4)))
    assert commits(taken[0].git_dir) == {checkpoint.commit for checkpoint in taken}
    assert [set(kept(checkpoint)) for checkpoint in taken] == [{"app.py", "src/cart.py"}] * 4


def test_only_files_that_changed_or_had_only_just_changed_are_read_again(shop, home, monkeypatch):
    def list_read():
        read = []
        with monkeypatch.context() as patch:
            real = checkpoint_store.Listing.read
            patch.setattr(checkpoint_store.Listing, "read", lambda self, path: read.append(path) or real(self, path))
            checkpoint_store.take(str(home / "stores/shop.git"), str(shop), "chat", 1, 100, 100)
        return read

    monkeypatch.setattr(checkpoint_store, "SETTLED_SECONDS", 3600)
    assert list_read() == list_read() == ["app.py", "src/cart.py"]
    monkeypatch.setattr(checkpoint_store, "SETTLED_SECONDS", 0)
    list_read()
    assert list_read() == []
    before = (shop / "app.py").stat()
    os.utime(write(shop, {"app.py": b"two\n"}) / "app.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list_read() == ["app.py"]


def test_each_checkpoint_equals_the_folder_whatever_was_done_since_the_last(home, monkeypatch):
    monkeypatch.setattr(checkpoint_store, "SETTLED_SECONDS", 0)
    chance, store = random.Random(5), home / "stores/shop.git"
    shop = repository(home / "shop", {"a/a": b"", "b": b""})
    for turn in range(15):
        for _ in range(3):
            path = shop.joinpath(*chance.choices("ab", k=chance.randint(1, 3)))
            for parent in reversed(path.relative_to(shop).parents[:-1]):
                if (shop / parent).is_symlink() or (shop / parent).is_file():
                    (shop / parent).unlink()
            subprocess.run(["rm", "-rf", path], check=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            if (kind := chance.choice(["file", "file", "link", "nothing"])) == "file":
                path.write_bytes(chance.randbytes(turn + 1))
            elif kind == "link":
                path.symlink_to("b")
        commit = checkpoint_store.take(str(store), str(shop), "chat", turn, 100, 1000)["commit"]
        expected = {
            str(path.relative_to(shop)): b"b" if path.is_symlink() else path.read_bytes()
            for path in shop.rglob("[ab]")
            if ".git" not in path.parts and (path.is_symlink() or path.is_file())
        }
        assert kept(Checkpoint(commit, (), store)) == expected
    git(store, "fsck", "--strict")


@pytest.mark.slow
async def test_old_checkpoints_go_with_what_only_they_held(shop, home):
    checkpoints = Checkpoints(paths.checkpoints_dir(), clock=(clock := SetClock()))
    abandoned = await checkpoints.take(write(home / "abandoned", {"a": b""}), "chat")
    with pytest.raises(BridgeError):
        await checkpoints.take(write(repository(home / "failed", {"a": b""}), {".git/index": b"damaged"}), "chat")
    old = await checkpoints.take(write(shop, {"app.py": b"old"}), "chat")
    old_blob = list_tree(old)["app.py"][2]
    clock.time += 20 * DAY
    recent = await checkpoints.take(write(shop, {"app.py": b"recent"}), "chat")
    clock.time += 11 * DAY
    new = await checkpoints.take(shop, "chat")
    assert commits(new.git_dir) == {recent.commit, new.commit}
    assert kept(recent) == {"app.py": b"recent", "src/cart.py": b"cart\n"}
    assert old_blob.encode() not in git(new.git_dir, "cat-file", "--batch-all-objects", "--batch-check")
    assert not abandoned.git_dir.exists() and list(paths.checkpoints_dir().iterdir()) == [new.git_dir]


@pytest.mark.slow
async def test_the_oldest_go_when_there_is_too_much_but_never_a_chats_latest(shop):
    checkpoints = Checkpoints(paths.checkpoints_dir(), CheckpointLimits(max_stored_bytes=350_000), SetClock())
    chance, taken = random.Random(2), []
    for chat in ("quiet", "busy", "busy", "busy", "busy"):
        taken.append(await checkpoints.take(write(shop, {"data": chance.randbytes(100_000)}), chat))
    assert commits(taken[0].git_dir) == {taken[0].commit, taken[3].commit, taken[4].commit}
    git(taken[0].git_dir, "fsck", "--strict")


async def test_the_manuals_lines_get_a_file_back(checkpoints, shop):
    checkpoint = await checkpoints.take(write(shop, {"src/cart.py": b"my\r\nwork"}), "chat-1")
    write(shop, {"src/cart.py": b"overwritten"})
    assert checkpoint.git_dir.parent == paths.checkpoints_dir() and checkpoint.git_dir.match("shop-*.git")
    listed = git(shop, "--git-dir", checkpoint.git_dir, "log", "--all", "--date=local", "--format=%h %cd %s").decode()
    assert listed.endswith(" Chat chat-1\n")
    assert git(shop, "--git-dir", checkpoint.git_dir, "show", f"{listed.split()[0]}:src/cart.py") == b"my\r\nwork"
