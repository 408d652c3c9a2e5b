"""The state that /ship reads, the steps that it takes and /diff of:branch, with real git."""

import os

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from bridge.base.head import ChatHead
from bridge.daemon.project import branch, branch_git, ship_steps
from bridge.daemon.project.branch_diff import NO_COMMIT, diff_branch
from bridge.daemon.project.branch_git import ToolFailure, UserGit
from bridge.daemon.project.git_errors import NO_GIT
from bridge.daemon.project.ship_card import ShipView, card_post
from bridge.daemon.settings import CursorSettings, Settings
from bridge.errors import BridgeError
from tests.daemon.agents.acp.rigging import git, make_repository
from tests.daemon.discord.using import TOKEN
from tests.daemon.project.projects import make_project, write
from tests.daemon.project.shipping import (
    add_hook,
    add_remote,
    add_worktree,
    commit_files,
    make_shop,
    set_identity,
    state_of,
)

slow = pytest.mark.slow


def steps(state, **view):
    return ShipView(state, **view).list_steps()


def card(state):
    return card_post(ShipView(state), "", "", "").text


async def commit(folder, own=(), message="Add a basket"):
    return await ship_steps.commit(UserGit(str(folder)), await state_of(folder, own), message)


async def merge(folder):
    return await ship_steps.merge(UserGit(str(folder)), await state_of(folder))


async def push(folder):
    state = await state_of(folder)
    return await ship_steps.push(UserGit(str(folder)), state.branch, state.outgoing)


async def diff(folder, **cursor):
    settings = Settings.model_construct(cursor=CursorSettings(**cursor))
    return await diff_branch(settings, ChatHead("chat", workspace=str(folder)))


async def test_commit_in_a_shared_checkout_takes_only_the_chats_files_whatever_their_names(home):
    project = make_shop(home, {"old.py": "old\n", "mine.py": "1\n"})
    odd = ["--amend", "*.py", ":(top)x", "a b\n🧺.txt", "$(touch pwned)"]
    write(project, dict.fromkeys([*odd, ".env", "notes.py", "staged.py", "mine.py"], "new\n"))
    git(project, "add", "staged.py")
    (project / "old.py").unlink()
    assert "Committed 6 files" in await commit(project, [*odd, "old.py", ".env"], "--all $(id)")
    assert git(project, "log", "-1", "--format=%an %s") == "Ada --all $(id)"
    assert set(git(project, "show", "-z", "--format=", "--name-only").split("\0")) == {*odd, "old.py", ""}
    assert git(project, "status", "--short").split("\n") == ["M mine.py", "A  staged.py", "?? .env", "?? notes.py"]


@slow
async def test_commit_uses_a_filter_that_is_set_up_and_leaves_out_a_file_whose_filter_is_not(home):
    project = make_shop(home, {".gitattributes": "*.up filter=upper\n*.sec filter=crypt\n"})
    git(project, "config", "filter.upper.clean", "tr a-z A-Z")
    worktree = add_worktree(home, project)
    write(worktree, {"a.up": "quiet\n", "b.sec": "plain\n", "payroll/c.txt": "c\n"})
    state = await state_of(worktree, exclude=[str(worktree / "payroll")])
    assert (state.files.taken, state.files.private, state.files.excluded) == (("a.up",), ("b.sec",), 1)
    assert "payroll" not in card(state)
    await ship_steps.commit(UserGit(str(worktree)), state, "Add")
    assert git(worktree, "show", "HEAD:a.up") == "QUIET"


@slow
@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo lint: bad >&2; exit 1", "lint: bad"),
        ("read answer </dev/tty || exit 1", "/dev/tty"),
        ("sleep 600", "had not finished after 2 seconds"),
        ("yes", "printed too much"),
    ],
)
async def test_a_hook_that_fails_prompts_hangs_or_floods_leaves_all_as_it_was(home, monkeypatch, script, words):
    monkeypatch.setattr(branch_git, "STEP_TIMEOUT_SECONDS", 2)
    project = make_shop(home)
    add_hook(project, "pre-commit", script)
    write(project, {"new.py": "1\n", "README.md": "Changed\n"})
    before = await state_of(project, ["new.py", "README.md"])
    with pytest.raises(ToolFailure) as failure:
        await commit(project, ["new.py", "README.md"])
    assert words in failure.value.output
    assert await state_of(project, ["new.py", "README.md"]) == before


@slow
async def test_each_state_in_which_nothing_can_work_is_named_with_the_next_step(home, monkeypatch):
    project = make_project(home, {"a.py": "1\n"})
    with pytest.raises(BridgeError, match="git init"):
        await state_of(project)
    set_identity(home)
    git(project, "init", "-b", "main")
    state = await state_of(project, ["a.py"])
    assert "no commit yet" in card(state) and steps(state) == ["commit"]
    with pytest.raises(BridgeError, match=NO_COMMIT):
        await diff(project)
    await commit(project, ["a.py"])
    state = await state_of(project)
    assert "no remote" in card(state) and steps(state) == []

    write(project, {"a.py": "2\n", ".git/index.lock": ""})
    state = await state_of(project, ["a.py"])
    assert branch.LOCKED in card(state) and steps(state) == []
    (project / ".git/index.lock").unlink()
    await commit(project, ["a.py"])
    git(project, "switch", "--detach", "HEAD~")
    assert (await state_of(project)).obstacle == branch.DETACHED
    commit_files(project, {"a.py": "3\n"})
    await UserGit(str(project)).run("rebase", "main")
    assert "git rebase --abort" in (await state_of(project)).obstacle
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BridgeError, match=NO_GIT):
        await state_of(project)


@slow
async def test_merge_goes_beside_uncommitted_work_and_never_over_it(home):
    project = make_shop(home, {"cart.py": "1\n", ".gitignore": "*.local\n"})
    worktree = add_worktree(home, project)
    commit_files(worktree, {"cart.py": "2\n"})
    write(worktree, {"a.local": "theirs\n"})
    git(worktree, "add", "-f", "a.local")
    git(worktree, "commit", "-m", "Add")
    commit_files(project, {"other.py": "1\n"})
    before = git(project, "rev-parse", "main")
    git(project, "config", "merge.autoStash", "true")
    for name in ("cart.py", "a.local"):
        write(project, {name: "mine\n"})
        with pytest.raises(ToolFailure) as failure:
            await merge(worktree)
        assert name in failure.value.output and (project / name).read_text() == "mine\n"
        assert git(project, "rev-parse", "main") == before
        git(project, "checkout", "cart.py")
    (project / "a.local").unlink()
    write(project, {"README.md": "Mine\n", "staged.py": "1\n"})
    git(project, "add", "staged.py")
    assert await merge(worktree) == "Merged 2 commits into `main`."
    assert (project / "cart.py").read_text() == "2\n"
    assert git(project, "status", "--short").split("\n") == ["M README.md", "A  staged.py"]
    assert git(project, "rev-parse", "main^1", "main^2").split() == [before, git(worktree, "rev-parse", "HEAD")]


@slow
async def test_merge_finds_a_recorded_base_that_is_not_checked_out_and_a_conflict_changes_nothing(home):
    project = make_shop(home)
    worktree = add_worktree(home, project)
    git(project, "config", "branch.agent/basket.gh-merge-base", "main")
    commit_files(project, {"other.py": "1\n"})
    git(project, "switch", "-c", "elsewhere")
    commit_files(worktree, {"cart.py": "1\n"})
    await merge(worktree)
    assert git(project, "show", "main:cart.py") == "1" and not (project / "cart.py").exists()

    git(project, "switch", "main")
    commit_files(project, {"cart.py": "2\n"})
    commit_files(worktree, {"cart.py": "3\n"})
    before = await state_of(worktree), await state_of(project)
    with pytest.raises(ToolFailure, match="conflicts with `main`") as failure:
        await merge(worktree)
    assert "Merge conflict in cart.py" in failure.value.output and failure.value.agent_can_help
    assert (await state_of(worktree), await state_of(project)) == before


@slow
async def test_push_never_forces_and_is_not_offered_for_a_commit_that_adds_a_private_file(home):
    project = make_shop(home)
    remote = add_remote(home, project)
    git(project, "config", "remote.origin.push", "+refs/heads/*:refs/heads/*")
    commit_files(project, {"theirs.py": "1\n"})
    assert await push(project) == "Pushed `main` to `origin`."
    theirs = git(remote, "rev-parse", "main")
    git(project, "reset", "--hard", "HEAD~")
    commit_files(project, {"ours.py": "1\n"})
    state = await state_of(project)
    assert steps(state) == [] and "`origin` has commits on `main` that are not here" in card(state)
    with pytest.raises(ToolFailure, match="Pull them in"):
        await push(project)
    assert git(remote, "rev-parse", "main") == theirs
    commit_files(project, {".env": "A=1\n"})
    commit_files(project, {"later.py": "1\n"})
    state = await state_of(project)
    assert steps(state) == [] and "these commits add or change `.env`" in card(state)


@slow
async def test_a_remote_that_asks_for_a_password_fails_at_once_in_gits_words(home):
    async def refuse(_):
        return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})

    project = make_shop(home)
    git(project, "config", "core.askPass", "sleep")
    async with RawTestServer(refuse) as server:
        git(project, "remote", "add", "origin", str(server.make_url("/shop.git")))
        git(project, "config", "remote.origin.proxy", "")
        with pytest.raises(ToolFailure, match="cannot be typed from here") as failure:
            await push(project)
    assert "terminal prompts disabled" in failure.value.output


@slow
async def test_remove_is_offered_only_when_nothing_would_be_lost_and_names_ignored_files(home):
    project = make_shop(home, {".gitignore": "build/\n"})
    (library := home / "library").mkdir()
    make_repository(library)
    from_disk = ("-c", "protocol.file.allow=always", "submodule")
    git(project, *from_disk, "add", str(library))
    git(project, "commit", "-m", "Add the library")
    add_remote(home, project)
    worktree = add_worktree(home, project)
    git(worktree, *from_disk, "update", "--init")
    commit_files(project, {"unrelated.py": "1\n"})
    assert steps(await state_of(worktree)) == ["remove"]  # the base's own commits are not this chat's to push
    commit_files(worktree, {"cart.py": "1\n"})
    assert steps(await state_of(worktree)) == ["merge", "push"]
    await push(worktree)
    write(worktree, {".env": "A=1\n", "build/out": "1"})
    assert steps(await state_of(worktree)) == ["merge"]
    (worktree / ".env").unlink()
    write(worktree, {"library/README.md": "Stashed\n"})
    git(worktree / "library", "stash")
    assert steps(await state_of(worktree)) == ["merge"]
    git(worktree / "library", "stash", "drop")
    state = await state_of(worktree)
    assert steps(state) == ["merge", "remove"] and "with the ignored `build/`" in card(state)
    assert steps(state, is_busy=True) == [] and steps(state, is_base_busy=True) == ["remove"]
    assert "Removed the worktree and its branch" in await ship_steps.remove(UserGit(str(worktree)), state.branch)
    assert not worktree.exists() and git(project, "branch", "--format=%(refname:short)") == "main"


@slow
async def test_a_card_is_bound_to_the_chats_own_files_and_fits_a_message(home):
    project = make_shop(home)
    own = [f"{'🧺' * 60}{number}.py" for number in range(30)]
    write(project, dict.fromkeys(own, "1\n"))
    view = ShipView(await state_of(project, own))
    assert card_post(view, "🧺" * 999, "x" * 500, "✅ Done").text.endswith("✅ Done")
    write(project, {"someone_elses.py": "1\n"})
    assert ShipView(await state_of(project, own)).fingerprint == view.fingerprint
    write(project, {own[-1]: "2\n"})
    os.utime(project / own[-1], (1, 1))
    assert ShipView(await state_of(project, own)).fingerprint != view.fingerprint


async def test_the_branchs_diff_has_committed_and_uncommitted_work_and_nothing_private_or_of_the_base(home):
    project = make_shop(home, {"cart.py": "a\n", "old.env": "COLOUR=teal\n"})
    worktree = add_worktree(home, project)
    commit_files(project, {"of_the_base.py": "1\n"})
    git(worktree, "mv", "old.env", "moved.txt")
    commit_files(worktree, {"cart.py": f"b = '{TOKEN}'\n", ".env": "SHADE=mauve\n", "payroll/pay.txt": "1\n"})
    write(worktree, {"README.md": "Edited\n", "new.py": "new\n"})
    found = await diff(worktree, exclude=[str(worktree / "payroll")])
    assert found.summary.split("\n") == [
        "🌿 `agent/basket` → `main` · 1 commit · 5 files, +3 −2",
        "- `.env` withheld",
        "- `README.md` +1 −1",
        "- `cart.py` +1 −1",
        "- `moved.txt` withheld",
        "- `new.py` +1 −0",
        "-# Files in excluded folders are left out.",
    ]
    assert all(line in found.patch for line in ("+b = '[REDACTED]'", "+Edited", "+new"))
    assert not any(word in found.patch for word in ("teal", "mauve", "pay", "of_the_base"))


def diverge(home):
    """Return a project and its worktree, each with a commit that the other lacks."""
    project = make_shop(home)
    worktree = add_worktree(home, project)
    commit_files(project, {"other.py": "1\n"})
    commit_files(worktree, {"cart.py": "1\n"})
    return project, worktree


@slow
async def test_a_merge_commit_runs_the_hooks_on_the_merged_files_and_one_that_fails_changes_nothing(home):
    project, worktree = diverge(home)
    write(project, {"mine.txt": "1\n"})
    before = await state_of(worktree), await state_of(project)
    for name in ("pre-merge-commit", "prepare-commit-msg", "commit-msg"):
        hook = add_hook(project, name, f"echo {name} says no; exit 1")
        with pytest.raises(ToolFailure) as failure:
            await merge(worktree)
        assert f"{name} says no" in failure.value.output and failure.value.agent_can_help
        assert (await state_of(worktree), await state_of(project)) == before
        hook.unlink()
    add_hook(project, "pre-merge-commit", '{ ls; git diff --cached --name-only; } > "$HOME/seen"; pwd > "$HOME/where"')
    add_hook(project, "commit-msg", 'printf "\\nChange-Id: 7\\n" >> "$1"')
    await merge(worktree)
    assert (home / "seen").read_text().split() == ["README.md", "cart.py", "other.py", "cart.py"]
    assert git(project, "log", "-1", "--format=%B") == "Merge branch 'agent/basket'\n\nChange-Id: 7"
    assert not os.path.exists((home / "where").read_text().strip())


@slow
async def test_merge_moves_the_base_that_was_shown_or_nothing_whatever_the_checkout_is_set_to(home):
    project, worktree = diverge(home)
    state = await state_of(worktree)
    git(project, "switch", "-c", "elsewhere")
    with pytest.raises(ToolFailure, match="Nothing was merged"):
        await ship_steps.merge(UserGit(str(worktree)), state)
    assert git(project, "rev-parse", "main", "elsewhere").split() == [state.branch.base_commit] * 2
    git(project, "switch", "main")
    git(project, "config", "branch.main.mergeOptions", "--squash")
    await merge(worktree)
    assert git(project, "show", "main:cart.py") == "1" and not git(project, "status", "--short")


@slow
@pytest.mark.parametrize("how", ["in a merge commit", "by a change", "as a key with a plain name"])
async def test_push_is_not_offered_however_a_commit_brings_a_private_file(home, how):
    project = make_shop(home, {"old.env": "A=\n"})
    add_remote(home, project)
    worktree = add_worktree(home, project)
    commit_files(worktree, {"cart.py": "1\n"})
    files = {"old.env": "A=1\n"}
    if how == "in a merge commit":
        commit_files(project, {"other.py": "1\n"})
        git(worktree, "merge", "--no-commit", "main")
        files = {".env": "A=1\n"}
    elif how == "as a key with a plain name":
        files = {"deploy": "-----BEGIN OPENSSH PRIVATE KEY-----\n"}
    commit_files(worktree, files)
    state = await state_of(worktree)
    assert state.outgoing.private == tuple(files) and steps(state, pull_request="") == ["merge"]


@slow
async def test_remove_is_not_offered_over_work_that_git_status_does_not_show(home):
    project = make_shop(home, {".gitignore": "trees/\n"})
    worktree = add_worktree(home, project)
    for flag in ("assume-unchanged", "skip-worktree"):
        git(worktree, "update-index", f"--{flag}", "README.md")
        write(worktree, {"README.md": "Mine\n"})
        assert steps(await state_of(worktree)) == []
        git(worktree, "update-index", f"--no-{flag}", "README.md")
        git(worktree, "checkout", "README.md")
    assert steps(await state_of(worktree)) == ["remove"]
    git(worktree, "worktree", "add", "trees/inner")
    write(worktree, {"trees/inner/new.py": "1\n"})
    assert steps(await state_of(worktree)) == []
