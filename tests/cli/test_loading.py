"""Commands that share a module still load only what they need."""

import subprocess
import sys

import pytest

CODE = "import atexit, sys; from bridge.cli import main; atexit.register(lambda: print(*sys.modules)); main.run()"


@pytest.mark.parametrize(
    ("arguments", "module", "unneeded"),
    [
        (["status"], "bridge.cli.client", {"discord"}),
        (["send", "a.txt"], "bridge.cli.client", {"discord", "pydantic", "bridge.daemon.control"}),
        (["demo", "--help"], "bridge.cli.run", {"discord", "pydantic"}),
    ],
)
def test_a_command_loads_no_library_of_its_neighbours(arguments, module, unneeded):
    done = subprocess.run([sys.executable, "-c", CODE, *arguments], capture_output=True, text=True, check=False)
    loaded = set(done.stdout.split())
    assert (module in loaded, loaded & unneeded) == (True, set())
