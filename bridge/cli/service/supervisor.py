"""`cursor-bridge supervise FOLDER`, which Windows' logon task runs."""

import json
import os
import subprocess
import time
from pathlib import Path

import psutil

from bridge.cli.service.manager import RESTART_SECONDS

PLAN_FILE, PID_FILE, OUTPUT_FILE = "service.json", "service.pid", "service.log"
FINAL_STATUSES = (0, 78)  # it was asked to stop, or only the user can fix it


def supervise(state_dir: str) -> int:
    """Run the daemon with no window, and again after each crash. Return its last exit code."""
    folder = Path(state_dir)
    plan = json.loads((folder / PLAN_FILE).read_bytes())
    (folder / PID_FILE).write_text(json.dumps([os.getpid(), psutil.Process().create_time()]))
    while True:
        with (folder / OUTPUT_FILE).open("wb") as output:
            status = subprocess.call(
                plan["command"],
                env=os.environ | plan["environment"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # which the daemon's own children inherit
            )
        if status in FINAL_STATUSES:
            return status
        time.sleep(RESTART_SECONDS)
