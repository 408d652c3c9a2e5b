import asyncio
import subprocess

import pytest

from bridge.base import paths
from tests.simulators.rig import COMMAND

pytestmark = pytest.mark.slow


async def test_logs_shows_what_the_bridge_did_and_why_it_ended(rig):
    status, _, complaint = await rig.run("logs")
    assert (status, "has not run yet" in complaint) == (1, True)
    await rig.start()
    await rig.stop()
    rig.config["discord"]["allowed_user_ids"] = []
    assert (await rig.run("run", "--config", str(rig.write_config())))[0] == 78
    assert "Connected to Discord" in (await rig.run("logs"))[1]
    (last,) = (await rig.run("logs", "-n", "1"))[1].splitlines()
    assert "ERROR" in last and "allowed_user_ids is empty" in last


async def test_following_goes_on_into_the_next_file():
    paths.private_dir(paths.state_dir())
    file = paths.log_file()
    file.write_text("one\n")
    process = await asyncio.create_subprocess_exec(*COMMAND, "logs", "-f", stdout=subprocess.PIPE)
    try:
        assert await process.stdout.readline() == b"one\n"
        file.write_text("one\ntwo\n")
        file.rename(f"{file}.1")
        file.write_text("three\n")
        assert await process.stdout.readuntil(b"three\n") == b"two\nthree\n"
    finally:
        process.kill()
        await process.wait()
