"""Windows on ARM has no pyrage."""

import subprocess
import sys

import pytest

from bridge.demo.cursor import ScriptedCursor

WITHOUT = (
    "import sys; sys.modules['pyrage'] = None; import bridge.history.viewer.server, bridge.__main__ as it; it.main()"
)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--encrypt"], ["--recipient", "age1x"]])
def test_only_encryption_is_missing(home, monkeypatch, options):
    monkeypatch.setenv("CURSOR_BRIDGE_PASSPHRASE", "open sesame")
    with ScriptedCursor(home / "User") as cursor:
        chat = cursor.new_chat(name="Fix login")
        chat.turn("Why?", "A stale cookie.")
    command = sys.executable, "-c", WITHOUT, "export", chat.id, "--data-path", home / "User", "--output", home / "out"
    done = subprocess.run([*command, *options], capture_output=True, text=True)
    assert (done.returncode == 0, (home / "out").exists()) == (not options, not options), done.stderr
    assert ("Windows on ARM" in done.stderr, "Traceback" in done.stderr) == (bool(options), False)
