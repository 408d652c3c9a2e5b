"""Snapshots are screened off the event loop, and a folder that hangs shows less, not more."""

import json
import os
import threading

from bridge.daemon import directory
from bridge.daemon.mirror import screening
from bridge.daemon.project import privacy
from bridge.daemon.project.withholding import withhold_groups
from tests.daemon.project.projects import make_project, write


def shown(thread):
    return "\n".join(thread.texts)


async def begin_unseen_turn(rig, **options):
    """A mirrored chat whose next turn begins while the daemon is off, so that one snapshot will hold all of it."""
    await rig.start()
    chat, thread = await rig.idle_chat(**options)
    await rig.stop()
    chat.prompt("Look")
    return chat, thread


async def test_a_project_is_never_looked_at_on_the_event_loop(rig, tmp_path, monkeypatch):
    home = tmp_path  # the rig itself looks through the real one
    project, looks = make_project(home, {"a.py": ""}), []
    workspace = write(home / "code", {"all.code-workspace": '{"folders": [{"path": "shop"}]}'}) / "all.code-workspace"

    def watch(real):
        def look(path, *arguments, **options):
            if str(path).startswith(str(home / "code")):
                looks.append(threading.current_thread() is threading.main_thread())
            return real(path, *arguments, **options)

        return look

    for name in ("stat", "lstat"):
        monkeypatch.setattr(os, name, watch(getattr(os, name)))
    rig.config["cursor"]["exclude"] = ["payroll"]
    for _ in range(2):  # the second start has a stored thread
        await rig.start()
        chat, thread = await rig.idle_chat(f"Chat {len(looks)}", workspace=str(workspace))
        await rig.reaction(rig.discord.say(thread, "Read it"), "✅")
        chat.shell(f"cat {project}/a.py", "Text")
        await rig.post(thread, "a.py")
        await rig.stop()
    assert looks and not any(looks)


async def test_a_workspace_that_gains_an_excluded_folder_shows_nothing_more(rig, home):
    def set_folders(*names):
        write(home, {"all.code-workspace": json.dumps({"folders": [{"path": name} for name in names]})})

    set_folders("shop")
    rig.config["cursor"]["exclude"] = ["payroll"]
    await rig.start()
    chat, thread = await rig.idle_chat(workspace=str(home / "all.code-workspace"))
    set_folders("shop", "payroll")
    chat.turn("And now?", "Salaries")
    await rig.idle_chat("Another")
    assert "Salaries" not in shown(thread)


async def test_while_a_folder_hangs_prose_goes_on_and_output_waits(rig, monkeypatch):
    answered = threading.Event()
    monkeypatch.setattr(directory, "FOLDER_TIMEOUT", 0.5)
    monkeypatch.setattr(privacy, "_find_filtered", lambda paths: answered.wait(60) and set())
    rig.config["sync"]["verbosity"] = "full"
    await rig.start()
    chat, thread = await rig.idle_chat()
    try:
        chat.prompt("Look")
        chat.shell("cat a.py", "Its text")
        chat.shell("cat .env", "Its secrets")
        chat.say("Seen.")
        chat.finish()
        await rig.post(thread, "Seen.")
        assert "Its " not in shown(thread)
    finally:
        answered.set()
    await rig.post(thread, "Its text")
    assert "Its secrets" not in shown(thread)


async def test_a_long_turn_is_judged_in_batches_from_its_request_backwards_and_nothing_twice(rig, monkeypatch):
    batches = []

    def record(rule, steps):
        if type(rule) is privacy.FileRule:
            batches.append([call.subject for calls, _ in steps for call in calls])
        return withhold_groups(rule, steps)

    monkeypatch.setattr(screening, "withhold_groups", record)
    monkeypatch.setattr(screening, "MAX_BATCH", 2)
    monkeypatch.setattr(screening, "MAX_SCREENING_SECONDS", 0)
    rig.config["sync"]["verbosity"] = "full"
    chat, thread = await begin_unseen_turn(rig)
    for number in range(5):
        chat.shell(f"cat {number}.py", f"Text {number}")
    chat.ask_approval("make test")
    await rig.start()
    await rig.post(thread, "make test")
    await rig.post(thread, "Text 0")
    assert batches == [["make test"], ["cat 4.py", "cat 3.py"], ["cat 2.py", "cat 1.py"], ["cat 0.py"]]


async def test_a_long_turn_that_has_been_followed_by_another_loses_no_output(rig, monkeypatch):
    monkeypatch.setattr(screening, "MAX_BATCH", 1)
    monkeypatch.setattr(screening, "MAX_SCREENING_SECONDS", 0)
    rig.config["sync"]["verbosity"] = "full"
    chat, thread = await begin_unseen_turn(rig)
    for number in range(3):
        chat.shell(f"cat {number}.py", f"Text {number}")
    chat.finish()
    chat.turn("And now?", "Nothing.")
    await rig.start()
    await rig.post(thread, "Nothing.")
    assert shown(thread).count("Text ") == 3


async def test_git_is_asked_once_about_a_snapshots_files(rig, home, monkeypatch):
    questions = []
    rig.config["sync"]["verbosity"] = "full"
    monkeypatch.setattr(privacy, "find_filters", lambda folder, names: questions.append(names) or {})
    project = make_project(home, {".git/HEAD": "", **{f"{number}.py": "" for number in range(20)}})
    chat, thread = await begin_unseen_turn(rig, workspace=str(project))
    for number in range(20):
        chat.shell(f"cat {number}.py", "Text")
    chat.say("Seen.")
    chat.finish()
    await rig.start()
    await rig.post(thread, "Seen.")
    assert list(map(len, questions)) == [20]


async def test_output_is_judged_only_once_its_thread_shows_output(rig, home, monkeypatch):
    questions = []
    monkeypatch.setattr(privacy, "find_filters", lambda folder, names: questions.extend(names) or {})
    project = make_project(home, {".git/HEAD": "", "a.py": "", ".env": ""})
    await rig.start()
    chat, thread = await rig.idle_chat(workspace=str(project))
    chat.prompt("Look")
    chat.shell("cat .env", "Its secrets")
    chat.shell("cat a.py", "Its text")
    await rig.post(thread, "cat a.py")
    assert questions == []

    await rig.discord.command(thread, "verbosity", level="full")

    await rig.post(thread, "Its text")
    assert "a.py" in questions and "Its secrets" not in shown(thread)


async def test_a_failed_commands_output_is_judged_at_the_usual_verbosity(rig, home):
    project = make_project(home, {".env": ""})
    await rig.start()
    chat, thread = await rig.idle_chat(workspace=str(project))
    chat.prompt("Look")
    chat.shell("cat .env; false", "Its secrets", exit_code=1)
    chat.shell("make", "No rule to make it", exit_code=2)
    await rig.post(thread, "No rule to make it")
    assert "Its secrets" not in shown(thread)


async def test_a_shell_that_was_left_in_an_excluded_folder_is_still_there_in_the_next_turn(rig, home):
    project = make_project(home, {"payroll/pay.csv": ""})
    rig.config["cursor"]["exclude"] = ["payroll"]
    rig.config["sync"]["verbosity"] = "full"
    await rig.start()
    chat, thread = await rig.idle_chat(workspace=str(project))
    for number, command in enumerate(["cd payroll", "cat pay.csv"]):
        chat.prompt("Go on")
        chat.shell(command, "Salaries" * number)
        chat.say(f"Step {number}.")
        chat.finish()
        await rig.post(thread, f"Step {number}.")
    assert "Salaries" not in shown(thread) and "pay.csv" not in shown(thread)
