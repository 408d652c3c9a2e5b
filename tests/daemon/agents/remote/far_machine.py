"""A home folder that plays a remote host. It has nothing on its PATH but `python3`, and the oldest that is at hand."""

import json
import sys
from pathlib import Path

from bridge.daemon.agents.editor.hooks.hook import find_host_state_dir
from tests.needs import ROOT

OLD_PYTHON = "old-python/bin/python3"  # under .tools


class FarMachine:
    def __init__(self, home, name="gpu-box"):
        self.home, self.name = home, name
        self.workspace = f"vscode-remote://ssh-remote%2B{name}/srv/shop"
        self.hooks_file, self.folder = home / ".cursor" / "hooks.json", home / ".cursor-bridge" / "host"
        self.state_dir = Path(find_host_state_dir(str(self.folder)))
        self.python = home / "bin" / "python3"
        self.python.parent.mkdir(parents=True)
        old = ROOT / ".tools" / OLD_PYTHON
        self.python.symlink_to((old if old.exists() else Path(sys.executable)).resolve())
        # It runs a program as `docker exec` does, with no shell to read the arguments again.
        self.command = ["/usr/bin/env", "-i", f"HOME={home}", f"PATH={self.python.parent}"]

    def write_hooks(self, text):
        self.hooks_file.parent.mkdir(exist_ok=True)
        self.hooks_file.write_text(text)

    def read_hooks(self):
        return json.loads(self.hooks_file.read_text())["hooks"]
