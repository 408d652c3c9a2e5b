"""The one rule for a child's environment, and calls to a worker."""

import ast
import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

import bridge
from bridge.base import paths, processes
from bridge.base.async_processes import WorkerCrash, WorkerProcess, call_once, spawn
from bridge.daemon.settings.loading import load_settings
from bridge.errors import SetupError

TOKEN = "the.bots.own-token"
PRINT_ENVIRONMENT = (sys.executable, "-Sc", "import os; print(os.environ)")
WORKER = (
    sys.executable,
    "-c",
    "import os, time, bridge.errors, bridge.base.processes as p\n"
    "p.serve_calls(lambda code: exec(code) or os.environ.copy())",
)
STARTERS = {
    "subprocess": ("run", "call", "check_call", "check_output", "Popen", "getoutput", "getstatusoutput"),
    "asyncio": ("create_subprocess_exec", "create_subprocess_shell"),
    "os": ("system", "popen", "posix_spawn", "execv", "execvp"),
}


async def test_no_kind_of_child_gets_our_settings_or_the_token_under_any_name(monkeypatch):
    monkeypatch.setattr(processes, "_secrets", set())
    config = paths.private_dir(paths.config_dir()) / "config.toml"
    config.touch(mode=0o600)
    config.write_text(f'[discord]\ntoken = "{TOKEN}"\nchannel_id = 1\nallowed_user_ids = [2]\n')
    load_settings()
    for name, value in {"COPY": f"Bot {TOKEN}", "cursor_bridge_passphrase": "sesame", "MINE": "the user's"}.items():
        monkeypatch.setenv(name, value)
    printed = [
        processes.run_process(PRINT_ENVIRONMENT, timeout=60).stdout,
        processes.run_process(PRINT_ENVIRONMENT, timeout=60, env={"MINE": "given", "COPY": TOKEN}).stdout,
        processes.start_process(PRINT_ENVIRONMENT, stdout=subprocess.PIPE).communicate()[0],
        (await (await spawn(PRINT_ENVIRONMENT)).communicate())[0],
        await call_once(WORKER, "pass"),
    ]
    for environment in map(str, printed):
        assert ("MINE" in environment, TOKEN in environment, "sesame" in environment) == (True, False, False)


def test_every_child_is_started_under_the_rule_but_the_daemon_itself():
    root = Path(bridge.__file__).parent
    calls = {f"{module}.{name}" for module, names in STARTERS.items() for name in names}
    starters = set()
    for file in root.rglob("*.py"):
        source = file.read_text(encoding="utf-8")
        if file.relative_to(root).parts[0] != "demo" and any(call in source for call in calls):
            used = {ast.unparse(node.func) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)}
            if used & calls:
                starters.add(file.relative_to(root).as_posix())
    assert starters == {"base/processes.py", "base/async_processes.py", "cli/service/windows.py"}


async def test_a_worker_outlives_noise_and_a_refusal_and_its_crash_names_the_cause():
    worker = await WorkerProcess.start(WORKER)
    assert "PATH" in await worker.call("print('noise', flush=True); os.write(2, b'x' * 2**20 + b'\\n')")
    with pytest.raises(SetupError, match="Refused"):
        await worker.call("raise bridge.errors.SetupError('Refused')")
    with pytest.raises(WorkerCrash) as crash:
        await worker.call("raise KeyError('bug')")
    assert (crash.value.cause, worker.is_running) == ("KeyError: 'bug'", False)


async def test_a_late_answer_never_passes_for_the_next_calls():
    worker = await WorkerProcess.start(WORKER)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(worker.call("time.sleep(60)"), 0.01)
    with pytest.raises(WorkerCrash, match="earlier call"):
        await worker.call("pass")
    await worker.close()
    assert not worker.is_running


@pytest.mark.slow
def test_a_loop_that_closes_while_a_process_starts_does_not_hang():
    program = """
import asyncio
from bridge.base.async_processes import spawn

async def main(steps):
    starting = asyncio.create_task(spawn(["cat"]))
    for _ in range(steps):
        await asyncio.sleep(0)

for steps in range(6):
    asyncio.run(main(steps))
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60, check=False).returncode == 0
