"""Reversing a turn in today's files, with real git and no daemon."""

import json
import os
import random
import stat
import time

import pytest

from bridge.daemon.project import checkpoint_store, undo_files
from bridge.daemon.project.checkpoint_changes import PRUNED, compare
from bridge.daemon.project.undo_files import apply_reversal, keep_reversal, plan_reversal
from bridge.errors import BridgeError
from tests.daemon.project.test_checkpoints import fingerprint, git, repository, write

slow = pytest.mark.slow
LINES = b"".join(b"line %d\r\n" % number for number in range(12)) + b"no newline"


class Project:
    def __init__(self, folder):
        self.folder, self.place = folder, (str(folder.parent / "stores/shop.git"), str(folder))

    def take(self, as_of=None):
        return checkpoint_store.take(*self.place, "chat", time.time(), 1000, 10**6, as_of)["commit"]

    def turn(self, work):
        before = self.take()
        work()
        return before, self.take()

    def plan(self, pair):
        changes = compare(*self.place, *pair).changes
        return changes, plan_reversal(*self.place, changes)

    def keep(self, pair):
        return keep_reversal(*self.place, "chat", time.time(), *self.plan(pair))

    def reverse(self, pair):
        """The pair that reverses this again, or None on a clash."""
        changes, plan = self.plan(pair)
        if plan.clashes:
            return None
        kept = keep_reversal(*self.place, "chat", time.time(), changes, plan)
        assert apply_reversal(*self.place, *kept) == (sorted(plan.steps), None, ())
        return kept


def read_all(folder):
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink():
            found[name] = os.readlink(path), "link"
        elif path.is_file() and ".git" not in path.parts:
            found[name] = path.read_bytes(), stat.S_IMODE(path.stat().st_mode)
    return found


@pytest.fixture
def shop(home):
    return Project(repository(home / "shop", {"app.py": LINES, "src/cart.py": b"cart\n", ".gitignore": b".env\n"}))


def test_bytes_modes_links_and_odd_names_go_back_and_the_repository_is_untouched(shop):
    folder, odd = shop.folder, os.fsdecode(b'-rf "a"\n*\\ \xff')
    write(folder, {odd: b"\0\1", "key": b"k", "lib/a": b"a", "flat": b"f", ".git/index.lock": b""})
    (folder / "key").chmod(0o600)
    (folder / "link").symlink_to("app.py")
    before, repository_before = read_all(folder), fingerprint(folder / ".git")

    def work():
        for name in (odd, "link", "lib/a", "flat"):
            (folder / name).unlink()
        (folder / "lib").rmdir()
        (folder / "lib").symlink_to("src")
        (folder / "key").chmod(0o644)
        (folder / "src/cart.py").rename(folder / "src/basket.py")
        write(folder, {"app.py": LINES.replace(b"\r", b""), "link": b"a file", "flat/deep/new": b""})

    turn = shop.turn(work)
    after = read_all(folder)
    undone = shop.reverse(turn)
    assert read_all(folder) == before
    shop.reverse(undone)
    assert read_all(folder) == after and fingerprint(folder / ".git") == repository_before


def test_a_later_edit_of_the_same_file_stays_and_one_of_the_same_line_clashes(shop):
    theirs = LINES.replace(b"line 1\r", b"agent\r")
    turn = shop.turn(lambda: write(shop.folder, {"app.py": theirs, "new.py": b"new"}))
    write(shop.folder, {"app.py": LINES.replace(b"line 1\r", b"mine\r"), "new.py": b"mine"})
    assert shop.plan(turn)[1].clashes == ["app.py", "new.py"]
    write(shop.folder, {"app.py": theirs + b" yet", "new.py": b"new"})
    shop.reverse(turn)
    assert (shop.folder / "app.py").read_bytes() == LINES + b" yet" and not (shop.folder / "new.py").exists()


@pytest.mark.parametrize("how", ["unignored", "added by force"])
def test_an_ignored_file_that_the_turn_brought_into_view_is_not_deleted(shop, how):
    write(shop.folder, {".env": b"mine"})
    if how == "unignored":
        turn = shop.turn(lambda: write(shop.folder, {".gitignore": b""}))
    else:
        turn = shop.turn(lambda: git(shop.folder, "add", "--force", ".env"))
    assert compare(*shop.place, *turn).unkept == [".env"]
    shop.reverse(turn)
    assert (shop.folder / ".env").read_bytes() == b"mine"


def test_a_file_that_was_too_large_is_not_taken_for_new(shop):
    write(shop.folder, {"data": b"x" * 2000, "logs/.env": b""})
    found = compare(*shop.place, *shop.turn(lambda: write(shop.folder, {"data": b"x", "logs/README": b""})))
    assert found.unkept == ["data"] and list(found.changes) == ["logs/README"]


def test_nothing_is_written_through_a_link_or_over_a_folder_that_came_since(shop, home):
    turn = shop.turn(lambda: [(shop.folder / name).unlink() for name in ("src/cart.py", "app.py")])
    (shop.folder / "src").rmdir()
    (shop.folder / "src").symlink_to(write(home / "elsewhere", {"a": b""}))
    write(shop.folder, {"app.py/mine": b""})
    assert shop.plan(turn)[1].clashes == ["app.py", "src/cart.py"]


def test_what_changed_after_a_checkpoints_moment_is_late(shop):
    before = shop.take()
    write(shop.folder, {"early": b""})
    moment = (shop.folder / "early").stat().st_ctime + 0.001
    while write(shop.folder, {"app.py": b"late"}).joinpath("app.py").stat().st_ctime < moment:
        pass  # until the disk's coarse clock has moved on
    (shop.folder / "src/cart.py").unlink()
    found = compare(*shop.place, before, shop.take(moment))
    assert list(found.changes) == ["early"] and found.late == ["app.py", "src/cart.py"]


@slow
@pytest.mark.parametrize(
    ("commands", "move"),
    [
        (["commit -qam Work"], ""),
        (["stash", "stash pop"], ""),
        (["checkout -q --detach"], "switched branch"),
        (["checkout -qb new"], "switched branch"),
        (["checkout -q other", "checkout -q -"], "switched branch"),
        (["pull -q --ff-only . other"], "pulled"),
        (["commit -qam Work", "rebase -q other"], "rebased"),
        (["merge -q other"], "merged"),
    ],
)
def test_a_turn_that_brought_in_other_work_is_recognised(shop, commands, move):
    git(shop.folder, "checkout", "-qb", "other")
    git(write(shop.folder, {"src/cart.py": b"theirs"}), "commit", "-qam", "Theirs")
    git(shop.folder, "checkout", "-q", "-")
    write(shop.folder, {"app.py": b"edited"})
    found = compare(*shop.place, *shop.turn(lambda: [git(shop.folder, *command.split()) for command in commands]))
    assert found.move == move and (move or found.has_commits == commands[0].startswith("commit"))


@slow
@pytest.mark.parametrize("state", ["no repository", "no commit", "detached"])
def test_it_works_in_any_state_of_git(home, state):
    shop = Project(write(home / "shop", {"a": b"one"}))
    if state != "no repository":
        git(shop.folder, "init")
    if state == "detached":
        git(repository(shop.folder, {}), "checkout", "--detach")
    turn = shop.turn(lambda: write(shop.folder, {"a": b"two"}))
    assert not compare(*shop.place, *turn).move and shop.reverse(turn) and (shop.folder / "a").read_bytes() == b"one"


def test_a_rebase_under_way_and_a_pruned_checkpoint_are_named(shop):
    turn = shop.turn(lambda: write(shop.folder, {"app.py": b"two"}))
    with pytest.raises(BridgeError, match=PRUNED):
        shop.plan((turn[0], "1" * 40))
    (shop.folder / ".git/rebase-merge").mkdir()
    with pytest.raises(BridgeError, match="A rebase is under way"):
        shop.plan(turn)


def test_a_file_that_cannot_be_written_has_the_others_put_back(shop, monkeypatch):
    kept = shop.keep(shop.turn(lambda: write(shop.folder, {"app.py": b"2", "new/a": b"2", "src/cart.py": b"2"})))
    after, put = read_all(shop.folder), undo_files._Folder.put

    def put_unless_cart(self, path, version):
        if path == "src/cart.py":
            raise PermissionError(13, "Permission denied")
        put(self, path, version)

    monkeypatch.setattr(undo_files._Folder, "put", put_unless_cart)
    assert apply_reversal(*shop.place, *kept) == ([], ("src/cart.py", "Permission denied"), ())
    assert read_all(shop.folder) == after


def test_an_edit_just_before_the_writing_stops_it_all(shop):
    kept = shop.keep(shop.turn(lambda: write(shop.folder, {"app.py": b"2", "src/cart.py": b"2"})))
    edited = read_all(write(shop.folder, {"src/cart.py": b"mine"}))
    assert apply_reversal(*shop.place, *kept).obstacle[0] == "src/cart.py" and read_all(shop.folder) == edited


def test_a_store_that_the_last_release_wrote_takes_more_checkpoints(shop):
    store = shop.place[0]
    tree = git(shop.folder, "--git-dir", store, "rev-parse", shop.take() + "^{tree}").decode().strip()
    body = json.dumps({"left_out": [], "usual_mode": "644", "other_modes": {}})
    old = git(store, "commit-tree", tree, "-m", f"Chat chat\n\n{body}").decode().strip()
    git(store, "update-ref", "refs/checkpoints/1.000000-abc-01", old)
    os.unlink(f"{store}/{checkpoint_store.CACHE_FILE}")
    cache = {"ref": "refs/checkpoints/1.000000-abc-01", "files": {"app.py": []}}
    write(shop.folder.parent, {"stores/shop.git/files.json": json.dumps(cache).encode()})
    write(shop.folder, {"app.py": b"two"})
    assert list(compare(*shop.place, old, shop.take()).changes) == ["app.py"]


def edit_at_random(folder, chance, mark):
    """Make one change. All new content has `mark` in it, and nothing else has."""
    files = sorted(read_all(folder))
    path, new = folder / chance.choice(files), folder / chance.choice(["", "src", "a/b"]) / mark.decode()
    kind = chance.choice(["line", "line", "line", "line", "binary", "mode", "link", "rename", "delete"])
    new.parent.mkdir(parents=True, exist_ok=True)
    if kind == "link":
        new.symlink_to(mark.decode() + "-target")
    elif kind == "rename":
        path.rename(new)
    elif kind == "delete" and len(files) > 3:
        path.unlink()
    elif kind == "binary" or path.is_symlink():
        new.write_bytes(b"\0" + chance.randbytes(8) + b"\n<%s>\n" % mark)
    elif kind == "mode":
        path.chmod(chance.choice([0o600, 0o644, 0o755, 0o640]))
    else:
        lines = path.read_bytes().splitlines(keepends=True)
        at = chance.randrange(len(lines))
        lines[at : at + chance.randint(0, 1)] = [b"<%s>%s" % (mark, chance.choice([b"\r\n", b"\n"]))]
        path.write_bytes(b"".join(lines))


def list_users_content(files):
    """Each line that the user has written, with its ending, and each link that they have made."""
    links = [content for content, mode in files.values() if mode == "link" and "user" in content]
    texts = [content for content, mode in files.values() if mode != "link"]
    return {*links, *(line for text in texts for line in text.splitlines(keepends=True) if b"<user" in line)}


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 4))])
def test_interleaved_turns_edits_undos_and_redos_lose_no_byte_of_the_users(home, seed):
    chance = random.Random(seed)
    shop = Project(repository(home / "shop", {"dos": LINES, "src/unix": LINES.replace(b"\r", b""), "b": b"\0\n\1"}))
    turns, undos, reversals = [], [], 0  # each with the folder before and after it
    for step in range(40 if seed else 16):
        start, action = read_all(shop.folder), chance.choice(["turn", "turn", "user", "user", "undo", "undo", "redo"])
        stack, other = (turns, undos) if action == "undo" else (undos, turns)
        if action == "user":
            edit_at_random(shop.folder, chance, b"user%d" % step)
        elif action == "turn":
            before = shop.take()
            for number in range(chance.randint(1, 3)):
                edit_at_random(shop.folder, chance, b"agent%d.%d" % (step, number))
            turns.append(((before, shop.take()), start, read_all(shop.folder)))
        elif stack:
            pair, old, new = stack.pop()
            kept, end = shop.reverse(pair), read_all(shop.folder)
            touched = {path for path in {*old, *new} if old.get(path) != new.get(path)}
            if kept is None:
                assert end == start and any(start.get(path) != new.get(path) for path in touched)
                continue
            for path in {*start, *end, *touched}:
                if path not in touched:
                    assert end.get(path) == start.get(path)
                elif start.get(path) == new.get(path):
                    assert end.get(path) == old.get(path)
            # A redo repeats what the agent overwrote, and no more. All else that the user wrote is still there.
            overwritten = list_users_content(new) - list_users_content(old)
            assert list_users_content(start) - overwritten <= list_users_content(end)
            back = shop.reverse(kept)
            assert read_all(shop.folder) == start
            kept = shop.reverse(back)
            assert read_all(shop.folder) == end
            other.append((kept, start, end))
            reversals += 1
    assert reversals
