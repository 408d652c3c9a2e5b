"""A marker that is planted in private and excluded places is in no request to Discord, by any way out."""

import json
import random

import pytest

from bridge import LibraryConfig, export_session
from bridge.cli import client as cli_client
from bridge.daemon.discord.history.jobs import HistoryJobs
from bridge.daemon.settings import CursorSettings
from bridge.demo.cursor import ScriptedCursor
from tests.daemon.agents.acp.rigging import git, make_repository
from tests.daemon.discord.using import said, start
from tests.daemon.project.projects import PNG, cursors_folder, write

MARKER, CONTROL = "planted7x", "ordinary7x"
TEXT = f"wallet {MARKER} ribbon walnut\n"  # no redaction would know it
PRIVATE = [".env", "api/.env.local", ".env~", "tls/server.key.bak", "#prod.env#", "vault/prod.yml", "notes.txt"]
EXCLUDED = [f"payroll/{MARKER}.csv", f"staff/{MARKER}.csv", f"../client/{MARKER}.py"]  # their names count too


def list_calls(chat, path):
    """Return ways for an agent to touch a file. Each records its contents, and none retells them."""
    patch = f"*** Begin Patch\n*** Update File: a.py\n+b\n*** Update File: {path}\n+{TEXT}*** End Patch"
    mcp = {"tools": [{"serverName": "files", "name": "read", "parameters": json.dumps({"path": path})}]}
    return [
        lambda: chat.read_file(path, TEXT),
        lambda: chat.edit_file(path, TEXT, TEXT * 2),
        lambda: chat.tool("search_replace", {"file_path": path, "old_string": TEXT}, status="error", error=TEXT),
        lambda: chat.tool("apply_patch", {"patch": patch}, {"success": True}),
        lambda: chat.tool("delete_file", {"targetFile": path}, {"prevContent": TEXT}),
        lambda: chat.shell(f"cat '{path}'", TEXT),
        lambda: chat.shell(f"cat >> '{path}' <<EOF\n{TEXT}EOF"),
        lambda: chat.shell("grep -rn wallet .", f"./{path}:1:{TEXT}"),
        lambda: chat.shell("git diff", f"--- a/{path}\n+++ b/{path}\n+{TEXT}"),
        lambda: chat.tool("grep", {"pattern": "wallet"}, {"matches": [{"file": path, "content": TEXT}]}),
        lambda: chat.tool("call_mcp_tool", mcp, {"result": TEXT}),
    ]


def make_projects(home):
    shop = write(home / "code/shop", {".gitattributes": "vault/** filter=crypt\n", "a.py": ""})
    files = [name for name in PRIVATE + EXCLUDED if not name.startswith(("notes", "staff"))]
    write(shop, dict.fromkeys([*files, "payroll/pay.csv"], TEXT) | {"payroll/chart.png": PNG + TEXT.encode()})
    (shop / "notes.txt").symlink_to(".env")
    (shop / "staff").symlink_to("payroll")
    make_repository(shop)
    git(shop, "worktree", "add", str(home / "branch"))
    write(home / "code", {"all.code-workspace": json.dumps({"folders": [{"path": "shop"}, {"path": "client"}]})})
    (home / "client").symlink_to("code/client")
    for folder in (shop, home / "branch"):
        write(folder, dict.fromkeys(files, TEXT * 2) | {"a.py": CONTROL})
        write(cursors_folder(home / ".cursor", folder), {"terminals/1.txt": TEXT})
    return shop


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.first_case_quick
def test_a_planted_marker_is_in_nothing_that_a_history_command_returns(home, seed):
    rng, shop = random.Random(seed), make_projects(home)
    with ScriptedCursor(home / "Cursor/User") as cursor:
        chat = cursor.new_chat(str(rng.choice([shop, home / "branch"])), "Wallet")
        chat.prompt("Look around", files=PRIVATE + EXCLUDED)
        for call in rng.sample([call for path in PRIVATE + EXCLUDED for call in list_calls(chat, path)], 30):
            call()
            chat.prompt("More")
        chat.edit_file("a.py", "", CONTROL)
        chat.finish()
        jobs = HistoryJobs(CursorSettings(data_path=cursor.user_dir, exclude=[shop / "payroll", home / "code/client"]))
        for answer in (jobs.export(chat.id, "json"), jobs.export(chat.id, "markdown"), jobs.changes(chat.id, "chat")):
            assert MARKER not in repr(answer) and CONTROL in repr(answer)
        assert jobs.search(MARKER, None, 5) == jobs.find(MARKER, None, 5) == []
        assert jobs.search("a.py", None, 5) and jobs.find("a.py", None, 5)
        assert MARKER not in repr((jobs.stats(None, None), jobs.recall(chat.id)))
        # At the desk nothing is withheld.
        assert MARKER in export_session(chat.id, LibraryConfig(cursor.user_dir))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "verbosity", "folder"),
    [(1, "full", "code/shop"), (2, "full", "branch"), (3, "normal", "code/shop"), (4, "final", "branch")],
)
async def test_a_planted_marker_is_in_no_request_to_discord(rig, home, seed, verbosity, folder):
    rng, shop = random.Random(seed), make_projects(home)
    rig.config["cursor"]["exclude"] = [str(shop / "payroll"), str(home / "code/client")]
    rig.config["sync"]["verbosity"] = verbosity
    rig.wait(desk_wait=0)
    await start(rig)
    container = f"vscode-remote://dev-container+{json.dumps({'hostPath': str(home / 'client')}).encode().hex()}/app"
    for place in (home / "client", home / "branch/payroll", home / "code/all.code-workspace", container):
        rig.cursor.new_chat(str(place), f"Wallet {MARKER}").turn(TEXT, TEXT)

    chat = rig.cursor.new_chat(str(home / folder), "Wallet")
    chat.prompt("Look around", files=PRIVATE + EXCLUDED, gitDiffs=[{"diff": f"+++ b/.env\n+{TEXT}"}])
    thread = await rig.thread("Wallet")
    # Each kind of call meets a private and an excluded file.
    kinds = range(len(list_calls(chat, "")))
    calls = [list_calls(chat, rng.choice(paths))[kind] for kind in kinds for paths in (PRIVATE, EXCLUDED)]
    with rig.cursor.batch():
        for call in rng.sample(calls, len(calls)):
            call()
        chat.edit_file("a.py", "", CONTROL)
        chat.say("See ![the chart](payroll/chart.png).")
        chat.ask_approval(f"echo {MARKER} >> .env")
    await rig.post(thread, "needs your approval")
    chat.approve(TEXT)
    helper = chat.subagent("Count", "Count them")
    helper.ask_approval(f"wc '{rng.choice(EXCLUDED)}'")
    await rig.post(thread, "A subagent")
    helper.stop()
    chat.say("See ![the chart](staff/chart.png).")
    chat.finish()
    await rig.post(thread, "is not uploaded")

    for of in ("turn", "git"):
        answer = (await rig.discord.command(thread, "diff", of=of)).answers[-1]
        assert CONTROL in answer.text or CONTROL.encode() in answer.attachments[0].data
    for name in (".env~", "vault/prod.yml"):
        await rig.discord.select(answer, name)
    for format in ("json", rng.choice(["markdown", "html"])):
        (answer,) = (await rig.discord.command(thread, "export", format=format)).answers
        assert CONTROL.encode() in answer.attachments[0].data
    for exact in (False, True):
        assert "No chat" in await said(rig, thread, "search", query=MARKER[:-1], exact=exact)
    assert "in 1 chat" in await said(rig, rig.discord.channel, "stats")
    await said(rig, thread, "chats")
    for path in [*rng.sample(PRIVATE, 3), "staff/pay.csv", "terminals/1.txt"]:
        assert "was not sent" in await said(rig, thread, "file", path=path)
    for command, option, typed in (("file", "path", ""), ("file", "path", "payroll/"), ("stop", "chat", "")):
        await rig.discord.autocomplete(thread, command, option, typed)
    rig.env[cli_client.CHAT_VARIABLE] = chat.id
    assert (await rig.run("send", str(home / folder / rng.choice(PRIVATE))))[0] == 1

    sent = [
        str((request.body, [(file.filename, file.data) for file in request.files])) for request in rig.discord.requests
    ]
    assert [text[max(0, text.find(MARKER) - 200) :][:400] for text in sent if MARKER in text] == []
    assert any("(withheld)" in text for text in thread.texts) or verbosity == "final"


def test_history_commands_follow_a_shell_into_an_excluded_folder(home):
    shop = make_projects(home)
    with ScriptedCursor(home / "Cursor/User") as cursor:
        chat = cursor.new_chat(str(shop), "Wallet")
        for command, output in (("cd payroll", ""), (f"cat {MARKER}.csv", TEXT), ("cd .. && cat a.py", CONTROL)):
            chat.prompt("Go on")
            chat.shell(command, output)
            chat.finish()
        jobs = HistoryJobs(CursorSettings(data_path=cursor.user_dir, exclude=[shop / "payroll"]))
        exported = repr(jobs.export(chat.id, "json"))
        assert MARKER not in exported and CONTROL in exported
        assert jobs.search(MARKER, None, 5) == jobs.find(MARKER, None, 5) == []
