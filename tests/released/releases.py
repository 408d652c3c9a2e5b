"""The kept releases, and the command that keeps another:

    .venv/bin/python -m tests.released.releases COMMIT

It installs that commit in a scratch folder, runs `leave_state` there, and writes what that left to
tests/released/COMMIT/. The tests take up every such folder. Never edit one: it stands for what users have stored.
Before a release, also add its new kinds of button to `BUTTONS` in `test_upgrade.py`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
RELEASES = sorted(file.parent for file in HERE.glob("*/store.sql"))


def run_in(checkout, python, module, *arguments):
    """Run a module of this folder on that checkout, with an empty home and no program to be found on the PATH."""
    # Short, because a socket's path is limited to about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="cb-", dir="/tmp") as home:
        keyring = "keyring.backends.fail.Keyring"
        environment = {"HOME": os.path.realpath(home), "PATH": "", "PYTHON_KEYRING_BACKEND": keyring}
        command = [python, "-m", f"tests.released.{module}", *arguments]
        done = subprocess.run(command, cwd=checkout, env=environment, input="", capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{module} failed in {checkout}:\n{done.stderr}")


def keep(revision):
    named = ["git", "rev-parse", "--short=7", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
    commit = subprocess.run(named, cwd=ROOT, stdout=subprocess.PIPE, text=True).stdout.strip()
    if not commit:
        sys.exit(f"{revision} is not a commit of this repository.")
    with tempfile.TemporaryDirectory() as scratch:
        checkout, found = Path(scratch, "checkout"), Path(scratch, "found")
        subprocess.run(["git", "archive", "--output", f"{checkout}.zip", commit], cwd=ROOT, check=True)
        shutil.unpack_archive(f"{checkout}.zip", checkout)
        shutil.copytree(HERE, checkout / HERE.relative_to(ROOT), dirs_exist_ok=True)
        subprocess.run(["make", "setup"], cwd=checkout, check=True)
        python = checkout / ".venv" / "bin" / "python"
        found.mkdir()
        run_in(checkout, python, "leave_state", found)
        shutil.copytree(found, HERE / commit, dirs_exist_ok=True)
    print(f"Wrote {HERE / commit}.")


if __name__ == "__main__":
    keep(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
