"""Windows: a task that starts at logon. A real service would have no desktop to paste into."""

import getpass
import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import escape

import psutil

from bridge import paths
from bridge.admin.services import supervisor
from bridge.admin.services.starter import NotStartedError, call, write_file
from bridge.cursor.process import UNREADABLE, read_name
from bridge.daemon.control import ask_daemon

START_SECONDS = STOP_SECONDS = 15
# Unless told otherwise, a task does not start on battery, is ended after three days, and runs at a low priority.
TASK = """<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>Cursor agents in Discord</Description></RegistrationInfo>
  <Triggers><LogonTrigger><Enabled>true</Enabled><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Principals>
    <Principal id="Author">
      <UserId>{user}</UserId><LogonType>InteractiveToken</LogonType><RunLevel>LeastPrivilege</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>StopExisting</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>4</Priority>
  </Settings>
  <Actions Context="Author"><Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec></Actions>
</Task>
"""


class LogonTask:
    """A task can neither set variables nor keep output, nor restart what exits with an error. `supervisor` does."""

    @property
    def file(self) -> Path:
        return paths.state_dir() / "service.xml"

    @property
    def own_log(self) -> str:
        return str(paths.state_dir() / supervisor.OUTPUT_FILE)

    def install(self, command: list[str], environment: dict[str, str]) -> None:
        folder = paths.private_dir(paths.state_dir())
        write_file(folder / supervisor.PLAN_FILE, json.dumps({"command": command, "environment": environment}).encode())
        task = TASK.format(
            user=escape("\\".join(filter(None, (os.environ.get("USERDOMAIN"), getpass.getuser())))),
            program=escape(f'"{Path(command[0]).with_name("pythonw.exe")}"'),  # which has no console window
            arguments=escape(subprocess.list2cmdline(["-P", "-m", supervisor.__name__, str(folder)])),
        )
        write_file(self.file, task.encode("utf-16"))
        if refusal := _schtasks("/Create", "/XML", str(self.file), "/F") or self.restart():
            raise NotStartedError(
                f"It is not running yet, because Task Scheduler did not take it ({refusal}). "
                f"Import {self.file} there, or add `cursor-bridge run` to your start-up programs."
            )

    def uninstall(self) -> str | None:
        _stop()
        refusal = _schtasks("/Delete", "/F")
        for name in (self.file.name, supervisor.PLAN_FILE, supervisor.PID_FILE):
            self.file.with_name(name).unlink(missing_ok=True)
        return refusal and f"Task Scheduler did not remove it ({refusal}). If it lists {_name()}, delete that there."

    def restart(self) -> str | None:
        _stop()
        refusal, deadline = _schtasks("/Run"), time.monotonic() + START_SECONDS
        while not (refusal or self.is_running()) and time.monotonic() < deadline:  # it only asks for a start
            time.sleep(0.2)
        return refusal or (None if self.is_running() else f"it did not start, or ended at once; see {self.own_log}")

    def is_running(self) -> bool:
        return bool(_list_processes()[1:])

    def repair_old_service(self) -> None:
        """Do nothing, since a task has always had the user's own environment."""


def _name() -> str:
    return f"{paths.APP} ({getpass.getuser()})"  # all the machine's users share one list of tasks


def _schtasks(action: str, *options: str) -> str | None:
    return call("schtasks", action, "/TN", _name(), *options)


def _list_processes() -> list[psutil.Process]:
    """The supervisor, and then what it has started."""
    with suppress(*UNREADABLE, ValueError):
        pid, started_at = json.loads((paths.state_dir() / supervisor.PID_FILE).read_bytes())
        process = psutil.Process(pid)
        if abs(process.create_time() - started_at) < 2:  # or another program has been given its number
            return [process, *(each for each in process.children(recursive=True) if read_name(each) != "conhost.exe")]
    return []


def _stop() -> None:
    """`schtasks /End` would leave the daemon running, or give it no time to sign off."""
    processes = _list_processes()
    if processes[1:] and (ask_daemon("stop") or {}).get("stopping"):
        psutil.wait_procs(processes[:1], STOP_SECONDS)
    for process in processes:
        with suppress(*UNREADABLE):
            process.kill()
    psutil.wait_procs(processes, STOP_SECONDS)
