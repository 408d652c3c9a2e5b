"""Whose a worktree is, against the real git."""

import os
import shutil
from dataclasses import replace

import pytest

from bridge.base import paths
from bridge.base.head import ChatHead, Worktree
from bridge.base.workspace import OWNERS_FILE, Worktrees
from tests import needs
from tests.simulators.cursor_worktrees import add_worktree, run_git


@pytest.fixture
def shop(home):
    needs.program("git")
    return home / "code" / "shop"


@pytest.fixture
def folder(home, shop):
    return add_worktree(shop, home, "fix/cart")


def find(folder, *projects):
    return Worktrees(lambda: projects).find(str(folder))


def test_a_folder_in_a_worktree_is_that_folder_of_the_repository_also_through_a_link(home, shop, folder):
    (folder / "api").mkdir()
    (home / "link").symlink_to(folder / "api")
    assert find(folder) == Worktree(str(shop), "fix/cart")
    assert find(folder / "api") == find(home / "link") == Worktree(str(shop / "api"), "fix/cart")
    assert find(shop) is find(shop / "api") is find(home / "nowhere") is find("bad\0path") is None


def test_a_worktree_anywhere_is_found_by_an_absolute_or_a_relative_pointer(home, shop, folder):
    run_git(shop, "worktree", "add", "--detach", str(home / "side"))
    assert find(home / "side") == Worktree(str(shop))
    (home / "side/.git").write_text("gitdir: ../code/shop/.git/worktrees/side\n")
    (paths.state_dir() / OWNERS_FILE).unlink()
    assert find(home / "side") == Worktree(str(shop))


def test_a_bare_repository_owns_its_worktrees(home, shop, folder):
    run_git(home, "clone", "--bare", str(shop), "shop.git")
    run_git(home / "shop.git", "worktree", "add", "-b", "side", str(home / "side"))
    assert find(home / "side") == Worktree(str(home / "shop.git"), "side")


def test_a_submodule_is_no_worktree_but_belongs_to_the_one_around_it(shop, folder):
    for checkout, pointer in ((shop, "../.git/modules/lib"), (folder, f"{shop}/.git/worktrees/zz99/modules/lib")):
        (checkout / "lib").mkdir()
        (checkout / "lib/.git").write_text(f"gitdir: {pointer}\n")
    assert find(shop / "lib") is None
    assert find(folder / "lib").repository == str(shop / "lib")


def test_a_worktree_that_is_gone_keeps_its_owner_until_a_repository_takes_its_place(shop, folder):
    seen = find(folder)
    run_git(shop, "worktree", "remove", str(folder))
    assert find(folder) == seen
    assert (paths.state_dir() / OWNERS_FILE).stat().st_mode & 0o077 == 0
    (folder / ".git").mkdir(parents=True)
    assert find(folder) != seen


@pytest.mark.parametrize("damage", [b"", b"[]", b'{"a": 1}', b"\xff{"])
def test_one_that_was_never_seen_is_guessed_from_the_one_project_of_its_name(shop, folder, damage):
    shutil.rmtree(folder)
    (paths.private_dir(paths.state_dir()) / OWNERS_FILE).write_bytes(damage)
    remote = "vscode-remote://ssh-remote+box/srv/shop"
    assert find(folder, str(shop), remote, "/a/workshop") == Worktree(str(shop), "zz99", is_guess=True)
    assert find(folder, str(shop), "/oss/shop") == Worktree(str(folder.parent), "zz99", is_guess=True)
    assert find("vscode-remote://ssh-remote+box/root/.cursor/worktrees/shop/a", str(shop), remote).repository == remote


def test_a_pipe_in_the_place_of_the_pointer_is_not_waited_for(home):
    os.mkfifo(home / ".git")
    assert find(home) is None


def test_what_the_chat_records_comes_first_and_a_worktree_of_a_worktree_is_the_repositorys(home, shop, folder):
    head = ChatHead("a", workspace=str(folder), worktree=Worktree("/recorded", folder=str(folder)))
    assert Worktrees().place(head).worktree == Worktree("/recorded", "fix/cart", str(folder))
    nested = replace(head, workspace=str(home / "gone"), worktree=Worktree(str(folder)))
    assert Worktrees().place(nested).worktree == Worktree(str(shop), "gone", made_from=str(folder))
