"""Windows: a task that starts at logon. A real service would have no desktop to paste into."""

import getpass
import json
import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import escape

import psutil

from bridge.base import paths
from bridge.base.processes import NO_WINDOW
from bridge.cli.service.manager import RESTART_SECONDS, STOP_SECONDS, NotStartedError, run_manager, write_file
from bridge.daemon.agents.editor.installation import UNREADABLE, read_name
from bridge.errors import BridgeError

PLAN_FILE, PID_FILE, OUTPUT_FILE = "service.json", "service.pid", "service.log"
FINAL_STATUSES = (0, 78)  # it was asked to stop, or only the user can fix it
START_SECONDS = 15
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
    """The `ServiceManager` that runs the daemon from Task Scheduler, through `supervise`.

    A task by itself can neither set variables nor keep output, nor restart what exits with an error.
    """

    @property
    def file(self) -> Path:
        return paths.state_dir() / "service.xml"

    @property
    def own_log(self) -> str:
        return str(paths.state_dir() / OUTPUT_FILE)

    def install(self, command: list[str], environment: dict[str, str]) -> None:
        folder = paths.private_dir(paths.state_dir())
        write_file(folder / PLAN_FILE, json.dumps({"command": command, "environment": environment}).encode())
        task = TASK.format(
            user=escape("\\".join(filter(None, (os.environ.get("USERDOMAIN"), getpass.getuser())))),
            program=escape(f'"{Path(command[0]).with_name("pythonw.exe")}"'),  # which has no console window
            arguments=_format_task_arguments(),
        )
        write_file(self.file, task.encode("utf-16"))
        if refusal := _schtasks("/Create", "/XML", str(self.file), "/F") or self.restart():
            raise NotStartedError(
                f"It is not running yet, because Task Scheduler did not take it ({refusal}). "
                f"Import {self.file} there, or add `cursor-bridge run` to your start-up programs."
            )

    def uninstall(self) -> str | None:
        _stop_task()
        refusal = _schtasks("/Delete", "/F")
        for name in (self.file.name, PLAN_FILE, PID_FILE):
            self.file.with_name(name).unlink(missing_ok=True)
        return (
            refusal and f"Task Scheduler did not remove it ({refusal}). If it lists {_task_name()}, delete that there."
        )

    def restart(self) -> str | None:
        _stop_task()
        if refusal := _schtasks("/Run"):
            return refusal
        deadline = time.monotonic() + START_SECONDS
        while not self.is_running():  # `/Run` only asks for a start
            if time.monotonic() >= deadline:
                return f"it did not start, or ended at once; see {self.own_log}"
            time.sleep(0.2)
        return None

    def is_running(self) -> bool:
        return bool(_list_processes()[1:])

    def repair_old_service(self) -> None:
        """Do nothing, since a task has always had the user's own environment."""


def supervise(state_dir: str) -> int:
    """Run the daemon with no window, and again after each crash. Return its last exit code."""
    folder = Path(state_dir)
    plan = json.loads((folder / PLAN_FILE).read_bytes())
    (folder / PID_FILE).write_text(json.dumps([os.getpid(), psutil.Process().create_time()]))
    while True:
        with (folder / OUTPUT_FILE).open("wb") as output:
            status = subprocess.call(  # not `start_process`, since the daemon needs its settings
                plan["command"],
                env=os.environ | plan["environment"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                creationflags=NO_WINDOW,  # which the daemon's own children inherit
            )
        if status in FINAL_STATUSES:
            return status
        time.sleep(RESTART_SECONDS)


def upgrade_logon_task() -> None:
    """Point a task from an earlier release at `supervise`, since the module that it runs is gone.

    A task that the user has deleted stays so, and nothing is started or stopped. Raises BridgeError or OSError.
    """
    file = LogonTask().file
    if not file.exists():
        return
    before = file.read_bytes()
    old_task = before.decode("utf-16", "replace")
    task = re.sub(r"(?<=<Arguments>)-P -m bridge\.[^<]*", lambda _: _format_task_arguments(), old_task)
    if task == old_task or _schtasks("/Query"):
        return
    write_file(file, task.encode("utf-16"))
    if refusal := _schtasks("/Create", "/XML", str(file), "/F"):
        write_file(file, before)  # so that the next command tries again
        raise BridgeError(f"Task Scheduler did not take it: {refusal}")


def _format_task_arguments() -> str:
    """Return the arguments of the task's Python, escaped for XML."""
    return escape(subprocess.list2cmdline(["-P", "-m", "bridge", "supervise", str(paths.state_dir())]))


def _task_name() -> str:
    return f"{paths.APP} ({getpass.getuser()})"  # all the machine's users share one list of tasks


def _schtasks(action: str, *options: str) -> str | None:
    return run_manager("schtasks", action, "/TN", _task_name(), *options)


def _list_processes() -> list[psutil.Process]:
    """Return the running supervisor, followed by what it has started."""
    with suppress(*UNREADABLE, ValueError):
        pid, started_at = json.loads((paths.state_dir() / PID_FILE).read_bytes())
        process = psutil.Process(pid)
        if abs(process.create_time() - started_at) < 2:  # or another program has been given its number
            return [process, *(each for each in process.children(recursive=True) if read_name(each) != "conhost.exe")]
    return []


def _stop_task() -> None:
    """Ask the daemon to stop, and kill what remains.

    `schtasks /End` would leave the daemon running, or give it no time to sign off.
    """
    from bridge.daemon.control import ask_daemon  # which the supervisor would hold in memory all day

    processes = _list_processes()
    if processes[1:] and (ask_daemon("stop") or {}).get("stopping"):
        psutil.wait_procs(processes[:1], STOP_SECONDS)
    for process in processes:
        with suppress(*UNREADABLE):
            process.kill()
    psutil.wait_procs(processes, STOP_SECONDS)
