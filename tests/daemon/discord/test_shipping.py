"""/run, /ship and Send to agent from a thread, with a real shell and real git, through restarts and kills."""

import asyncio
import os

import psutil
import pytest

from bridge.daemon.control import ask_daemon
from bridge.daemon.discord.commands.shipping import FOR_THE_AGENT
from bridge.daemon.project import runs, ship, ship_checks
from bridge.daemon.project.run_output import OUTPUT_WITHHELD
from bridge.daemon.project.ship_card import BUSY
from tests.daemon.agents.acp import rigging
from tests.daemon.agents.acp.rigging import git
from tests.daemon.discord.using import TOKEN, checked, restart, said, start, with_button
from tests.daemon.project.projects import make_project, write
from tests.daemon.project.shipping import (
    PULL_REQUEST,
    FakeGh,
    add_hook,
    add_remote,
    add_worktree,
    check_run,
    commit_files,
    make_shop,
    set_identity,
    show_card,
    take_step,
)
from tests.daemon.reading import apply_edit
from tests.needs import program
from tests.simulators.cursor_terminal import ScriptedTerminal
from tests.simulators.memory.rig import open_memory_rig

pytestmark = pytest.mark.slow

UNTIL_GO = 'until [ -e "$HOME/go" ]; do sleep 0.05; done'


@pytest.fixture
async def quick(home):
    """The daemon in this process, on a clock that the test can move."""
    async with open_memory_rig(home) as rig:
        yield rig


async def chat_in(rig, folder):
    await start(rig)
    return await rig.idle_chat(workspace=str(folder))


async def run(rig, thread, command, text):
    """Run a command, and return its message once that shows `text`."""
    before = {post.id for post in thread.posts}
    assert "Started" in await said(rig, thread, "run", command=command)
    return await rig.discord.until(
        lambda: next((post for post in thread.posts if text in post.text and post.id not in before), None)
    )


async def until_ended(rig, pid_file):
    pid = int(pid_file.read_text())

    def is_over():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    await rig.discord.until(is_over)


async def test_a_run_grows_redacted_in_one_message_and_its_failure_reaches_the_agent_once(quick, monkeypatch):
    rig = quick
    monkeypatch.setenv("COPY", f"Bot {rig.config['discord']['token']}")
    script = f"echo in $PWD, [$COPY]; printf 'got {TOKEN[:20]}'; {UNTIL_GO}; echo {TOKEN[20:]}; seq 40; exit 3"
    project = make_project(rig.home, {"check.sh": script})
    chat, thread = await chat_in(rig, project)
    message = await run(rig, thread, "sh check.sh", "got")
    assert f"in {project}, []\ngot …" in message.text and "30 minutes" in message.text and "Stop" in message.buttons
    assert "still running" in await said(rig, thread, "run", command="touch second")
    (rig.home / "go").touch()
    await rig.discord.until(lambda: "exit code 3" in message.text)
    assert b"got [REDACTED]\n1\n" in message.attachments[0].data and "39\n40\n```" in message.text

    for _ in range(2):
        await rig.discord.press(message, "Send to agent", wait=False)
    await rig.reaction(await rig.post(thread, FOR_THE_AGENT), "✅")
    await rig.discord.until(lambda: not message.buttons)
    await rig.polls()
    (prompt,) = chat.prompts[1:]
    assert "`sh check.sh` · exit code 3" in prompt and "got [REDACTED]" in prompt
    assert thread.texts.count(FOR_THE_AGENT) == 1 and not (project / "second").exists()


async def test_a_restart_would_wait_for_a_running_command_which_knows_itself_in_that_list(quick):
    async def list_waited_for():
        return (await asyncio.to_thread(ask_daemon, "turns"))["turns"]

    rig = quick
    project = make_project(rig.home, {"check.sh": f"echo $BRIDGE_OWN_WORK > key; echo begun; {UNTIL_GO}"})
    _, thread = await chat_in(rig, project)
    message = await run(rig, thread, "sh check.sh", "begun")
    assert await list_waited_for() == {(project / "key").read_text().strip(): "The command `sh check.sh` is running"}
    (rig.home / "go").touch()
    await rig.discord.until(lambda: "exit code 0" in message.text)
    assert await list_waited_for() == {}


async def test_private_files_stay_private_and_a_remote_chat_is_told_so(quick):
    rig = quick
    _, thread = await chat_in(rig, make_project(rig.home, {".env": "COLOUR=teal\n"}))
    await run(rig, thread, "cat .env", "exit code 0")
    message = await run(rig, thread, "grep -rn COLOUR .; sleep 600", OUTPUT_WITHHELD)
    await rig.discord.press(message, "Stop")
    await rig.discord.until(lambda: "was stopped" in message.text)
    await run(rig, thread, "echo SHADE=teal >> .env", "exit code 0")
    assert sum(OUTPUT_WITHHELD in text for text in thread.texts) == 3 and "teal" not in "".join(thread.texts)
    _, far = await rig.idle_chat("Far away", workspace="vscode-remote://ssh-remote+box/shop")
    answers = [await said(rig, far, "run", command="ls"), await said(rig, far, "ship")]
    assert [*answers, await said(rig, far, "diff", of="branch")] == [runs.NOT_LOCAL] * 3


async def test_a_command_that_floods_never_ends_or_leaves_a_server_behind_comes_to_an_end(quick, monkeypatch):
    rig = quick
    project = make_project(rig.home)
    _, thread = await chat_in(rig, project)
    assert (await run(rig, thread, "yes a line of the flood", "over 2 MiB")).attachments
    await run(rig, thread, "read answer", "exit code 1")
    await run(rig, thread, f"({UNTIL_GO}; touch served) &", "exit code 0")
    (rig.home / "go").touch()
    await rig.discord.until((project / "served").exists)
    message = await run(rig, thread, "trap '' TERM; sleep 600 & echo $! > pid; seq 7; wait", "6\n7")
    rig.clock.ahead += runs.TIME_LIMIT_SECONDS
    await rig.discord.until(lambda: "at the time limit of 30 minutes" in message.text)
    await until_ended(rig, project / "pid")
    assert (await rig.post(thread, "> ⏹️")).mentions
    monkeypatch.setenv("SHELL", str(rig.home / "no shell"))
    await run(rig, thread, "ls", "cannot be started")


async def test_a_kill_ends_a_run_which_says_so_and_is_not_run_again(rig):
    project = make_project(rig.home)
    _, thread = await chat_in(rig, project)
    message = await run(rig, thread, "echo ran >> count; sleep 600 & echo $! > pid; seq 7; wait", "6\n7")
    await restart(rig)
    await rig.discord.until(lambda: runs.INTERRUPTED in message.text)
    await until_ended(rig, project / "pid")
    assert "6\n7" in message.text and not message.buttons and (project / "count").read_text() == "ran\n"


async def test_an_editor_chat_commits_its_own_files_by_a_form_and_a_stale_press_does_nothing(rig):
    project = make_shop(rig.home)
    remote = add_remote(rig.home, project)
    write(project, {"notes.txt": "Mine\n"})
    chat, thread = await chat_in(rig, project)
    chat.prompt("Add a cart")
    await rig.post(thread, "**Working**")
    write(project, {"cart.py": "1\n"})
    chat.edit_file(str(project / "cart.py"), "", "1\n")
    card = await show_card(rig, thread)
    assert BUSY in card.text and not card.buttons
    chat.say("Added.")
    chat.finish()
    await rig.discord.until(lambda: sum("🏁" in text for text in thread.texts) == 2)
    await run(rig, thread, "true", "exit code 0")
    card = await show_card(rig, thread)
    assert list(card.buttons) == ["Commit"] and "**Commit** takes `cart.py`" in card.text
    assert "so not committed: `notes.txt`" in card.text and "✅ `true`" in card.text

    form = await rig.discord.press(card, "Commit")
    assert "Fix login" in str(form.modal)
    write(project, {"cart.py": "22\n"})
    stale = await rig.discord.submit(form, {"Message": "Add a cart"})
    await rig.discord.until(lambda: stale.answers and "“Add a cart”" in card.text)
    assert checked(stale) == ship.CHANGED and git(project, "log", "--format=%s") == "Begin"

    hook = add_hook(project, "pre-commit", "echo cart.py is untidy; exit 1")
    await take_step(rig, card, "Commit", "**Commit** failed")
    await with_button(rig, thread, "Send to agent", "cart.py is untidy")
    hook.unlink()
    await restart(rig)
    await take_step(rig, card, "Commit", "Committed 1 file")
    assert "+22" in await said(rig, thread, "diff", of="branch")
    await take_step(rig, card, "Push", "Pushed `main`")
    assert git(remote, "log", "--format=%s").split("\n") == ["Add a cart", "Begin"]
    assert not card.buttons and sum(text.startswith("🚢") for text in thread.texts) == 1


async def test_a_terminal_chat_runs_and_commits_from_the_channel(hooked):
    rig, hooks = hooked
    rig.env["PATH"] = os.path.dirname(program("git"))
    worktree = add_worktree(rig.home, make_shop(rig.home))
    await start(rig)
    async with ScriptedTerminal(rig.cursor, hooks) as terminal:
        chat = terminal.new_chat(name="Fix login", workspace=str(worktree))
        await chat.prompt("Why does login fail?")
        chat.finish("The cookie has expired.")
        thread = await rig.thread("Fix login")
        await rig.post(thread, "🏁")
        assert f"<#{thread.id}>" in await said(rig, rig.discord.channel, "run", command="echo 1 > a.py", chat="login")
        await rig.post(thread, "exit code 0")
        await take_step(rig, await show_card(rig, thread, message="Add a"), "Commit", "Committed 1 file")
    assert git(worktree, "show", "HEAD:a.py") == "1"


async def test_a_kill_in_the_middle_of_each_step_leaves_the_repository_whole_and_the_card_true(rig):
    project = make_shop(rig.home)
    remote = add_remote(rig.home, project)
    worktree = add_worktree(rig.home, project)
    commit_files(project, {"other.py": "1\n"})
    write(worktree, {"cart.py": "1\n"})
    write(project, {"README.md": "Mine\n"})
    _, thread = await chat_in(rig, worktree)
    card = await show_card(rig, thread, message="Add a cart")
    reached, go = rig.home / "reached", rig.home / "go"
    pause = f'touch "$HOME/reached"; {UNTIL_GO}; echo resumed'
    for label, repository, hook_name, script, shown in [
        ("Commit", project, "pre-commit", f"{pause}; exit 1", "1 file uncommitted"),
        ("Commit", project, "pre-commit", pause, "1 ahead, 1 behind"),
        ("Merge", project, "reference-transaction", f"grep -q heads/main || exit 0; {pause}", "merged into `main`"),
        ("Push", remote, "pre-receive", pause, "nothing unpushed"),
        ("Remove", project, "reference-transaction", pause, "Removed the worktree and its branch"),
    ]:
        hook = add_hook(repository, hook_name, script)
        for _ in range(2):
            await rig.discord.press(card, label, wait=False)
        await rig.discord.until(lambda: reached.exists() and "under way" in card.text)
        await restart(rig)
        assert "still under way" in await said(rig, thread, "ship") or label == "Remove"
        go.touch()
        await rig.discord.until(lambda shown=shown: shown in card.text)
        assert f"restarted during **{label}**" in card.text or label == "Remove"
        assert git(project, "status", "--short") == "M README.md" and not list(project.glob(".git/**/*.lock"))
        if "exit 1" in script:
            assert git(worktree, "status", "--short") == "?? cart.py"
        for file in (hook, reached, go):
            file.unlink()
    git(project, "fsck", "--strict")
    assert git(remote, "log", "--format=%s").count("Add a cart") == 1 and (project / "cart.py").exists()
    assert not worktree.exists() and git(project, "branch", "--format=%(refname:short)") == "main"


async def test_a_pull_requests_checks_ping_once_across_a_restart_and_a_failure_goes_to_the_agent(quick, monkeypatch):
    rig, gh = quick, FakeGh(quick.home, monkeypatch)
    monkeypatch.setattr(ship_checks, "MIN_POLL_SECONDS", 0.2)
    project = make_shop(rig.home)
    remote = add_remote(rig.home, project)
    worktree = add_worktree(rig.home, project)
    commit_files(worktree, {"cart.py": "1\n"})
    chat, thread = await chat_in(rig, worktree)
    gh.set(is_signed_in=False)
    assert list((await show_card(rig, thread)).buttons) == ["Merge", "Push"]
    gh.set(is_signed_in=True)
    status = {"__typename": "StatusContext", "context": "deploy", "state": "SUCCESS", "targetUrl": ""}
    gh.set_checks(git(worktree, "rev-parse", "HEAD"), [check_run(""), status])
    card = await show_card(rig, thread)
    await take_step(rig, card, "Open PR", "Opened a pull request")
    assert PULL_REQUEST in card.text and "Open PR" not in card.buttons and gh.state["base"] == "main"
    await rig.stop()
    await start(rig)
    gh.set_checks(git(remote, "rev-parse", "agent/basket"), [check_run("FAILURE"), status])
    failure = await with_button(rig, thread, "Send to agent", "1 of 2 checks failed")
    assert failure.mentions and "```\nFAILED test_total\n```" in failure.text
    await rig.discord.press(failure, "Send to agent")
    await rig.reaction(await rig.post(thread, FOR_THE_AGENT), "✅")
    assert "FAILED test_total" in chat.prompts[-1]

    commit_files(worktree, {"cart.py": "2\n"})
    await take_step(rig, await show_card(rig, thread), "Push", "You will be pinged")
    await rig.polls()
    gh.set_checks(git(worktree, "rev-parse", "HEAD"), [check_run("SUCCESS"), status])
    assert (await rig.post(thread, "2 checks passed")).mentions
    await rig.stop()
    await start(rig)
    await rig.polls()
    assert sum(" checks " in text and "🚢" not in text for text in thread.texts) == 2


async def test_a_run_goes_on_through_an_edit_of_the_config_and_obeys_the_new_one(rig):
    project = make_project(rig.home, {"payroll/pay.txt": "Ada 5\n"})
    write(project, {"check.sh": f"echo ran >> count; seq 7; {UNTIL_GO}; grep -r Ada payroll"})
    _, thread = await chat_in(rig, project)
    message = await run(rig, thread, "sh check.sh", "6\n7")
    rig.config["cursor"]["exclude"] = [str(project / "payroll")]
    await apply_edit(rig)
    assert "still running" in await said(rig, thread, "run", command="true")
    (rig.home / "go").touch()
    await rig.discord.until(lambda: "exit code 0" in message.text)
    assert "Ada" not in message.text and (project / "count").read_text() == "ran\n"


async def test_another_chats_run_in_the_folder_holds_remove_back(quick):
    rig = quick
    worktree = add_worktree(rig.home, make_shop(rig.home))
    _, thread = await chat_in(rig, worktree)
    _, other = await rig.idle_chat("Other", workspace=str(worktree))
    await run(rig, other, "sleep 600", "▶️")
    card = await show_card(rig, thread)
    assert BUSY in card.text and not card.buttons


async def test_in_a_team_whoever_asked_is_named_and_pinged(quick, monkeypatch):
    rig, gh, mate = quick, FakeGh(quick.home, monkeypatch), quick.discord.stranger_id
    rig.config["discord"]["allowed_user_ids"].append(mate)
    for module in (runs, ship):
        monkeypatch.setattr(module, "PING_AFTER_SECONDS", 0)
    monkeypatch.setattr(ship_checks, "MIN_POLL_SECONDS", 0.2)
    project = make_shop(rig.home)
    add_remote(rig.home, project)
    worktree = add_worktree(rig.home, project)
    _, thread = await chat_in(rig, worktree)
    await rig.discord.command(thread, "run", command="echo 1 > cart.py", by=mate)
    assert (await rig.post(thread, f"<@{mate}> ✅ `echo")).pinged
    await rig.post(thread, f"<@{mate}> used `/run`")
    card = await show_card(rig, thread)
    await rig.discord.submit(await rig.discord.press(card, "Commit", by=mate), {"Message": "--amend"})
    await rig.post(thread, f"<@{mate}> pressed **Commit**")
    await rig.post(thread, f"<@{mate}> ✅ Committed")
    assert git(worktree, "log", "--format=%s").split() == ["--amend", "Begin"]
    gh.set_checks(git(worktree, "rev-parse", "HEAD"), [check_run("SUCCESS")])
    await rig.discord.press(await with_button(rig, thread, "Open PR"), "Open PR", by=mate)
    await rig.post(thread, f"<@{mate}> pressed **Open PR**")
    assert (await rig.post(thread, f"<@{mate}> ✅ 1 check passed")).pinged


async def card_with_open_pr(rig):
    """Return a card that offers Open PR, and the commit that it would push."""
    project = make_shop(rig.home)
    add_remote(rig.home, project)
    worktree = add_worktree(rig.home, project)
    commit_files(worktree, {"cart.py": "1\n"})
    _, thread = await chat_in(rig, worktree)
    return await show_card(rig, thread), git(worktree, "rev-parse", "HEAD")


FOREIGN_CHECK = check_run("FAILURE") | {"detailsUrl": "https://ci.example/dev/shop/actions/runs/11/job/22"}


@pytest.mark.parametrize(
    ("checks", "mergeable", "words", "needs_fixing"),
    [
        ([], "CONFLICTING", "conflicts with its base", True),
        ([], "MERGEABLE", "No checks have started", False),
        ([FOREIGN_CHECK], "MERGEABLE", "1 of 1 check failed", True),
    ],
)
async def test_a_pull_request_with_no_log_to_fetch_says_why(quick, monkeypatch, checks, mergeable, words, needs_fixing):
    rig, gh = quick, FakeGh(quick.home, monkeypatch)
    monkeypatch.setattr(ship_checks, "MIN_POLL_SECONDS", 0.2)
    card, commit = await card_with_open_pr(rig)
    gh.set_checks(commit, checks, mergeable=mergeable)
    await take_step(rig, card, "Open PR", "Opened a pull request")
    if not needs_fixing:
        monkeypatch.setattr(ship_checks, "START_SECONDS", 0)
    outcome = await rig.post(card.channel, words)
    assert (bool(outcome.pinged), "Send to agent" in outcome.buttons) == (needs_fixing, needs_fixing)
    assert not (rig.home / "gh.json.logs").exists()


async def test_a_kill_during_open_pr_waits_for_gh_and_then_follows_the_checks(rig, monkeypatch):
    gh = FakeGh(rig.home, monkeypatch)
    rig.env["PATH"] = os.environ["PATH"]
    card, commit = await card_with_open_pr(rig)
    gh.set(create_waits_for=str(rig.home / "go"))
    gh.set_checks(commit, [check_run("SUCCESS")])
    try:
        await rig.discord.press(card, "Open PR")
        await rig.discord.until((rig.home / "go.reached").exists)
        await restart(rig)
        await rig.polls()
        assert "still under way" in await said(rig, card.channel, "ship")
    finally:
        (rig.home / "go").touch()
    await rig.discord.until(lambda: "restarted during **Open PR**" in card.text)
    assert PULL_REQUEST in card.text and "Open PR" not in card.buttons and "pinged with the outcome" in card.text


async def test_after_remove_a_headless_chat_carries_on_in_the_parent_repository(home):
    async with rigging.open_headless_rig(home) as rig:
        set_identity(home)
        rigging.make_repository(rig.project)
        await start(rig)
        thread = await rigging.idle_chat(rig, worktree=True)
        await run(rig, thread, "echo 1 > cart.py", "exit code 0")
        card = await show_card(rig, thread, message="Add a cart")
        for label, news in [("Commit", "Committed"), ("Merge", "Merged"), ("Remove", "Removed the worktree")]:
            await take_step(rig, card, label, news)
        await rig.post(thread, "carries on in")
        assert f"{rig.project}\n" in (await run(rig, thread, "pwd", "exit code 0")).text
        await rigging.deliver(rig, thread, "Go on")
        await rigging.ended(rig, thread, 2)
        assert "You now work in the main checkout" in rig.cli.prompts[-1]
        assert (await show_card(rig, thread)).text.startswith("🚢 `main`\nNothing uncommitted")
        print(rig.discord.describe())
