"""A real VS Code in Chromium, with the real companion and a stand-in for Cursor's chat pane."""

import asyncio
import json
import os
import re
import subprocess
import tempfile
import zipfile
from contextlib import asynccontextmanager
from pathlib import Path

from bridge.daemon.agents.editor.companion import Companion, EditorWindow, build_vsix
from tests.daemon.agents.paste.desktop.page import served_page
from tests.daemon.agents.paste.desktop.processes import WAIT_TIMEOUT, running, until
from tests.daemon.agents.paste.desktop.screens import chromium
from tests.needs import program

SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.enableExperiments": False,
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "telemetry.telemetryLevel": "off",
    "update.mode": "none",
    "extensions.autoUpdate": False,
    "extensions.autoCheckUpdates": False,
    "chat.disableAIFeatures": True,
    "git.enabled": False,
    "files.autoSave": "off",
    "window.title": "${dirty}${activeEditorShort}${separator}${rootName}${separator}Cursor",
}
SERVE = (
    "--auth none --bind-addr 127.0.0.1:0 --disable-telemetry --disable-update-check --disable-workspace-trust "
    "--disable-getting-started-override --disable-proxy"
)


def command_line(folder):
    """code-server, keeping all its state in `folder`, and the environment to run it in."""
    path = Path(program("code-server"))
    state = ["--config", folder / "config.yaml", "--user-data-dir", folder / "data", "--extensions-dir", folder / "ext"]
    return [path, *state], os.environ | {"EXTENSIONS_GALLERY": "{}", "PATH": f"{path.parent}:{os.environ['PATH']}"}


def file_edits(project):
    """Every state that the open text file has been through."""
    log = project / "notes.txt.edits"
    return [json.loads(line) for line in log.read_text("utf-8").splitlines()] if log.exists() else []


@asynccontextmanager
async def editor_window(project, file_text="Nothing may land here.\n"):
    """Opens `project` on the desktop that the environment names, and yields the chat pane's page."""
    project.mkdir(parents=True, exist_ok=True)
    (project / "notes.txt").write_text(file_text)
    with tempfile.TemporaryDirectory(prefix="cs-", dir="/tmp", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        command, environment = command_line(folder)
        (folder / "data" / "User").mkdir(parents=True)
        (folder / "data" / "User" / "settings.json").write_text(json.dumps(SETTINGS))
        async with served_page() as page:
            install = ["--install-extension", build_vsix(folder), "--install-extension", _stand_in(folder, page)]
            await asyncio.to_thread(
                subprocess.run,
                command + install,
                env=environment,
                check=True,
                capture_output=True,
                timeout=WAIT_TIMEOUT,
            )
            log = folder / "log"
            with log.open("wb") as sink, running(*command, *SERVE.split(), env=environment, stdout=sink):
                address = await until(lambda: re.search(r"listening on (http://127\.0\.0\.1:\d+/)", log.read_text()))
                with chromium(f"{address[1]}?folder={project}"):
                    companion = Companion()

                    async def can_open_chats():
                        return isinstance(await companion.window_for(str(project), "open"), EditorWindow)

                    await until(can_open_chats)
                    yield page


def _stand_in(folder, page):
    path = folder / "stand-in.vsix"
    with zipfile.ZipFile(path, "w") as archive:
        for source in Path(__file__).with_name("stand_in").iterdir():
            archive.write(source, f"extension/{source.name}")
        archive.writestr("extension/chat.html", page.html)
    return path
