"""What the logon task runs: it starts the daemon with no window, and again after a crash. Its argument is a folder."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from bridge.admin.services.starter import RESTART_SECONDS

PLAN_FILE, PID_FILE, OUTPUT_FILE = "service.json", "service.pid", "service.log"
FINAL_STATUSES = (0, 78)  # it was asked to stop, or only the user can fix it


def supervise(folder: Path) -> int:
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


if __name__ == "__main__":
    sys.exit(supervise(Path(sys.argv[1])))
