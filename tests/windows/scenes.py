"""What a Windows user does in the first hour: python -m tests.windows.scenes SCENE FOLDER. All of it runs in Wine."""

import asyncio
import json
import os
import re
import struct
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil

from bridge.base import paths
from bridge.cursor.locate import default_user_dir
from bridge.daemon.agents.editor.hooks.config_file import hooks_file
from bridge.demo.cursor import ScriptedCursor
from tests.simulators.rig import COMMAND, open_rig

WORDS = "Don’t 答え 🎉"
WORKSPACE = r"C:\code\shop"


def run(*arguments, status=0, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], input=b"", **{"capture_output": True} | options)
    assert (done.returncode, b"Traceback" in done.stderr) == (status, False), (arguments, done.stdout, done.stderr)
    return (done.stdout or b"").decode()


async def demo(home):
    shown = run("demo")
    assert "Yes, tidy up  ✅" in shown and "The thread is archived" in shown, shown
    assert list(home.glob("Temp/cb-demo-*")) == []


async def history(home):
    with ScriptedCursor(default_user_dir()) as cursor:
        chat = cursor.new_chat(WORKSPACE, "Fix login")
        chat.turn("Why does login fail?", WORDS)
        with open(home / "shown.txt", "wb") as file:
            run("show", chat.id, capture_output=False, stdout=file, stderr=subprocess.PIPE)
        assert WORDS in (home / "shown.txt").read_text("utf-8")
        for command, words in ((["list"], "Fix login"), (["search", "答え"], WORDS), (["find", "login"], "Fix login")):
            assert words in (shown := run(*command)), shown
        run("analyze")
        run("export", chat.id, "--format", "html", "--output", home / "chat.html")
        assert "答え 🎉" in (home / "chat.html").read_text("utf-8")
        os.environ["CURSOR_BRIDGE_PASSPHRASE"] = "open sesame"
        run("export", chat.id, "--encrypt", "--output", home / "chat.age")
        assert (home / "chat.age").read_bytes().startswith(b"age-encryption.org")


async def install(home):
    cursor = Path(os.environ["LOCALAPPDATA"], "Programs/cursor/resources/app/bin/cursor.cmd")
    cursor.parent.mkdir(parents=True)
    cursor.write_text("@echo off\nif exist %2 echo successfully installed\n")
    assert "Installed the companion" in run("install")
    checks = {check["name"]: check for check in json.loads(run("doctor", "--json", status=1))["checks"]}
    assert checks["hooks"]["status"] == "ok", checks
    assert "Removed our hooks" in run("uninstall")


def read_hook_command():
    """Wine has no PowerShell, so its call operator and quotes are read here."""
    line = json.loads(hooks_file().read_bytes())["hooks"]["stop"][0]["command"].removeprefix("& ")
    return [quoted.replace("''", "'") or bare for quoted, bare in re.findall(r"'((?:''|[^'])*)'|(\S+)", line)]


async def start_hook(chat, event, command=None, **fields):
    """With its input as Windows PowerShell passes it on."""
    payload = json.dumps({"conversation_id": chat.id, "hook_event_name": event, **fields}, ensure_ascii=False)
    pipe = subprocess.PIPE
    hook = await asyncio.create_subprocess_exec(*command or read_hook_command(), stdin=pipe, stdout=pipe, stderr=pipe)
    hook.stdin.write(payload.encode().decode("mbcs").encode("utf-8-sig"))
    hook.stdin.close()
    return hook


async def hook_reply(home):
    async with open_rig(home, desktop=False) as rig:
        run("install")
        rig.wait(debounce=60)  # so that the hook announces the turn's end, however slowly Wine starts it
        await rig.start()
        chat = rig.cursor.new_chat(WORKSPACE, "Fix login")
        await (await start_hook(chat, "beforeSubmitPrompt", prompt=WORDS)).wait()
        chat.turn(WORDS, "Done.")
        await (await start_hook(chat, "afterAgentResponse", text="Done.")).wait()  # or a reply waits out the debounce
        hook = await start_hook(chat, "stop", status="completed")
        thread = await rig.thread("Fix login")
        await rig.post(thread, "should get through")
        reply = rig.discord.say(thread, f"{WORDS} again")
        followup = json.loads(await hook.stdout.read())["followup_message"]
        await (await start_hook(chat, "beforeSubmitPrompt", prompt=followup)).wait()
        chat.turn(followup, "Done again.")
        await rig.reaction(reply, "✅")
        status = await rig.status()
        assert status["learnt"]["followUps"] == {"completed": {"handed": 1, "honoured": 1, "ignored": 0}}, status
        assert status["problems"] == [], status

        async def is_in_reach():
            return not (await rig.status())["outOfReach"]

        async def is_out_of_reach():
            return not await is_in_reach()

        # A stand-in for Cursor, whose end leaves the hook and the shell between them running.
        program = Path(sys.executable).with_name("Cursor.exe")
        program.write_bytes(Path(sys.executable).read_bytes())
        starter = "import subprocess, sys; subprocess.run(sys.argv[1:], input=sys.stdin.buffer.read())"
        command = program, "-c", starter, sys.executable, "-c", starter, *read_hook_command()
        await rig.discord.until(is_out_of_reach)
        cursor = await start_hook(chat, "stop", command, status="completed")
        await rig.discord.until(is_in_reach)
        cursor.kill()
        await rig.discord.until(is_out_of_reach)
        assert "Traceback" not in rig.log, rig.log


async def service(home):
    """Wine's schtasks runs nothing, so a stand-in starts what the task names."""
    from bridge.cli.service import command as service
    from bridge.cli.service import windows

    calls, terminal = [], dict(os.environ)

    def schtasks(_, action, *options):
        calls.append(action)
        if action == "/Run":
            task = ElementTree.parse(service.service_file())
            program, arguments = (task.findtext(f".//{{*}}{name}") for name in ("Command", "Arguments"))
            assert program.endswith('pythonw.exe"') and task.find(".//{*}LogonTrigger") is not None
            subprocess.Popen(f"{program} {arguments}", env=terminal, creationflags=subprocess.DETACHED_PROCESS)

    windows.run_manager = schtasks
    async with open_rig(home, rate_limits=False) as rig:
        os.environ["CURSOR_BRIDGE_SYNC__VERBOSITY"] = "full"  # which the task itself does not have
        messages = await asyncio.to_thread(service.install_service, rig.write_config())
        assert "It is started" in messages[-1], messages
        await rig.discord.until(lambda: rig.discord.identifies, 60)
        chat, thread = await rig.idle_chat()
        assert "The service is running" in await asyncio.to_thread(run, "service", "status")
        checks = json.loads(await asyncio.to_thread(run, "doctor", "--json", "--config", rig.config_path))
        assert checks["ok"], checks  # so the daemon has this terminal's settings
        await asyncio.to_thread(service.restart)
        await rig.reaction(rig.discord.say(thread, WORDS), "✅")
        assert (chat.prompts[-1], rig.discord.identifies) == (WORDS, 2)
        await asyncio.to_thread(service.uninstall)
        assert (await rig.status(), calls) == ({}, ["/Create", "/Run", "/Run", "/Delete"])
        log = run("logs")
        assert (log.count("Connected to Discord"), log.count("Stopped."), "Traceback" in log) == (2, 2, False), log
        assert list(paths.state_dir().glob("service.[jpx]*")) == []


async def clipboard(home):
    from bridge.daemon.agents.paste.desktop.protocol import CANNOT_RESTORE, DesktopError
    from bridge.daemon.agents.paste.desktop.windows import Windows, load_dll

    desktop, user = Windows(), load_dll("user32")
    cf_bitmap, cf_dib, cf_unicodetext, cf_hdrop = 2, "8", "13", "15"
    html, streamed = (str(user.RegisterClipboardFormatW(name)) for name in ("HTML Format", "FileContents"))
    picture = {cf_dib: struct.pack("<IiiHHIIiiII", 40, 1, 1, 1, 32, 0, 4, 0, 0, 0, 0) + b"\x10\x20\x30\0"}
    files = {cf_hdrop: struct.pack("<IiiII", 20, 0, 0, 0, 1) + "C:\\a.txt\0C:\\b.txt\0\0".encode("utf-16-le")}
    formatted = {cf_unicodetext: f"{WORDS}\0".encode("utf-16-le"), html: b"<b>bold</b>\0"}
    for copied in ({}, picture, files, formatted):
        desktop.restore_clipboard([copied])
        desktop.check_clipboard()
        saved = desktop.save_clipboard()
        desktop.set_clipboard("a reply")
        assert desktop.clipboard() == "a reply"
        desktop.restore_clipboard(saved)
        assert copied.items() <= desktop.save_clipboard()[0].items(), copied
        assert desktop.clipboard() == (WORDS if copied is formatted else "")
        assert bool(user.IsClipboardFormatAvailable(cf_bitmap)) == (copied is picture)

    desktop.restore_clipboard([{**files, streamed: b"the same files"}])
    assert desktop.save_clipboard() == [files]

    desktop.restore_clipboard([{streamed: b"a mail's attachment"}])
    try:
        desktop.check_clipboard()
    except DesktopError as error:
        assert str(error) == CANNOT_RESTORE
    else:
        raise AssertionError("a streamed file would have been lost")


def move_home(home):
    local = home / "AppData" / "Local"
    folders = {
        "USERPROFILE": home,
        "APPDATA": home / "AppData" / "Roaming",
        "TEMP": home / "Temp",
        "TMP": home / "Temp",
    }
    for name, folder in (folders | {"LOCALAPPDATA": local, "WIN_PD_OVERRIDE_LOCAL_APPDATA": local}).items():
        folder.mkdir(parents=True, exist_ok=True)
        os.environ[name] = str(folder)
    os.environ.pop("CURSOR_BRIDGE_EDITOR", None)


if __name__ == "__main__":
    scene, home = sys.argv[1], Path(sys.argv[2], "Zoë O'Neil")
    move_home(home)
    try:
        asyncio.run(asyncio.wait_for(globals()[scene](home), 150))
        print(f"{scene} has passed")
    except Exception:
        traceback.print_exc()
        sys.exit(1)
    finally:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError):
                process.kill()
        print("The end.", flush=True)
