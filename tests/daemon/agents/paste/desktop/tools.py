"""Stand-ins for system programs, which record how they were run."""

import json
import sys


class Tools:
    """Makes a folder of stand-ins the whole PATH."""

    def __init__(self, folder, monkeypatch):
        self._folder = folder / "tools"
        self._folder.mkdir()
        self._log = self._folder / "log"
        self._log.touch()
        monkeypatch.setenv("PATH", str(self._folder))

    def add(self, name, body=""):
        """`body` is Python, and finds its arguments in `args`."""
        path = self._folder / name
        path.write_text(
            f"#!{sys.executable} -IS\nimport json, os, sys\nargs = sys.argv[1:]\n"
            f"with open({str(self._log)!r}, 'a') as log: print(json.dumps([{name!r}, *args]), file=log)\n{body}\n"
        )
        path.chmod(0o700)

    @property
    def calls(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]
