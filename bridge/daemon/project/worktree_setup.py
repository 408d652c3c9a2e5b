"""Sets a new worktree up: its submodules, git's hook, and the commands of `.cursor/worktrees.json`."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bridge.base.redact import redact, without_unfinished_secret
from bridge.cursor.context.config import to_plain_json
from bridge.daemon.project.git import find_hook
from bridge.daemon.project.run_process import MAX_OUTPUT_BYTES, ShellProcess
from bridge.daemon.project.worktrees import NewWorktree
from bridge.daemon.wording import duration
from bridge.errors import BridgeError

SETUP_FILE = ".cursor/worktrees.json"
ROOT_VARIABLE = "ROOT_WORKTREE_PATH"
STEP_TIMEOUT_SECONDS = 540  # less than a turn may be silent before it counts as stalled
POLL_SECONDS = 0.05
MAX_KEPT_CHARACTERS = 4000  # of the end of a step's output
FILL_SUBMODULES = "git submodule update --init --recursive"

BAD_SETUP_FILE = f"None of `{SETUP_FILE}` was run, since {{cause}}. Mend that file."


@dataclass(frozen=True, slots=True)
class SetupStep:
    """One shell command that sets a worktree up."""

    command: str
    folder: Path  # in the worktree, where it runs
    source: Path  # the same folder in the checkout that the worktree was made from


@dataclass(frozen=True, slots=True)
class StepResult:
    """How a step ended."""

    output: str  # its redacted end
    failure: str = ""  # the words that follow "it", such as "exited with code 1"


def list_git_steps(worktree: NewWorktree) -> list[SetupStep]:
    """Return the steps that complete a checkout: filling in submodules, and the `post-checkout` hook. It blocks."""
    commands = []
    if (worktree.root / ".gitmodules").is_file():
        commands.append(FILL_SUBMODULES)
    if hook := find_hook(str(worktree.source), "post-checkout"):
        no_commit = "0" * len(worktree.commit)  # as `git worktree add` calls it
        commands.append(_call_script(Path(hook), no_commit, worktree.commit, "1"))
    return [SetupStep(command, worktree.root, worktree.source) for command in commands]


def list_project_steps(worktree: NewWorktree) -> list[SetupStep]:
    """Return the steps in `.cursor/worktrees.json`, or raise a BridgeError that says what is wrong with it. It blocks.

    The file is looked for in the project and then at the repository's top, and in the worktree before the checkout.
    """
    for inner in (worktree.inner, ""):
        folder, source = worktree.root / inner, worktree.source / inner
        for file in (folder / SETUP_FILE, source / SETUP_FILE):
            if os.path.isfile(file):
                return [SetupStep(command, folder, source) for command in _read_commands(file)]
    return []


def _read_commands(file: Path) -> list[str]:
    try:
        config = json.loads(to_plain_json(file.read_text("utf-8-sig")))
    except OSError as error:
        raise BridgeError(BAD_SETUP_FILE.format(cause=f"it cannot be read ({error.strerror})")) from None
    except (ValueError, RecursionError) as error:
        raise BridgeError(BAD_SETUP_FILE.format(cause=f"it is not valid JSON ({error})")) from None
    if not isinstance(config, dict):
        raise BridgeError(BAD_SETUP_FILE.format(cause="it is not a JSON object"))
    own_key = "setup-worktree-windows" if sys.platform == "win32" else "setup-worktree-unix"
    key = own_key if own_key in config else "setup-worktree"
    value = config.get(key) or []
    if isinstance(value, str):
        script = file.parent / value
        return [_call_script(script) if os.path.isfile(script) else value]  # some write a command there
    if not isinstance(value, list) or not all(isinstance(command, str) for command in value):
        raise BridgeError(BAD_SETUP_FILE.format(cause=f"`{key}` is neither a list of commands nor a script's path"))
    return [command for command in value if command.strip()]


def _call_script(script: Path, *arguments: str) -> str:
    """Return the shell command that runs a script."""
    if sys.platform == "win32":
        runners = {".ps1": ["powershell", "-ExecutionPolicy", "Bypass", "-File"], ".cmd": [], ".bat": []}
        return subprocess.list2cmdline([*runners.get(script.suffix.lower(), ["sh"]), str(script), *arguments])
    runner = [] if os.access(script, os.X_OK) else ["bash"]
    return shlex.join([*runner, str(script), *arguments])


async def run_step(step: SetupStep) -> StepResult:
    """Run a step to its end or its time limit, without the bot's token. Cancelling this ends all that it started."""
    try:
        process = await ShellProcess.start(_wrap_command(step), str(step.folder))
    except BridgeError as error:
        return StepResult(str(error), "could not be started")
    failure = ""
    try:
        async with asyncio.timeout(STEP_TIMEOUT_SECONDS):
            while process.exit_code is None and not process.is_flooding:
                await asyncio.sleep(POLL_SECONDS)
    except TimeoutError:
        failure = f"was ended after {duration(STEP_TIMEOUT_SECONDS).removesuffix(' 0s')}"
    finally:
        await process.close()
    if process.is_flooding:
        failure = f"was ended for printing over {MAX_OUTPUT_BYTES // 2**20} MiB"
    output = without_unfinished_secret(process.output) if failure else process.output
    if process.exit_code and not failure:
        failure = f"exited with code {process.exit_code}"
    redacted = await asyncio.to_thread(redact, output)  # before it is cut, which could disguise a secret
    return StepResult(redacted[-MAX_KEPT_CHARACTERS:], failure)


def _wrap_command(step: SetupStep) -> str:
    """Return a step's command with its variable set. A team shares the file, so it runs in bash whatever the shell."""
    assignment = f"{ROOT_VARIABLE}={step.source}"
    if sys.platform == "win32":
        return f'set "{assignment}" && cmd /d /s /c "{step.command}"'
    return shlex.join(["env", assignment, "bash", "-c", step.command])
