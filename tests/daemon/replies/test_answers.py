"""How the answer to a command reaches Discord."""

import io
import random
import zipfile

from bridge.demo.discord.model import Flag
from tests.daemon.discord.using import said, start


async def test_deferred_answer_is_edited_in_place_and_stays_private_with_no_previews(rig):
    await start(rig)
    (answer,) = (await rig.discord.command(rig.discord.channel, "status")).answers
    calls = [(each.method, each.path.rpartition("/")[2]) for each in rig.discord.requests if "/webhooks/" in each.path]
    assert calls == [("PATCH", "@original")]
    assert answer.ephemeral and answer.flags & Flag.NO_PREVIEWS


async def test_file_is_sent_zipped_or_refused_by_the_limit_that_discord_reports(rig):
    project, log = rig.home / "shop", b"a line of the log\n" * 10_000
    project.mkdir()
    (project / "app.log").write_bytes(log)
    (project / "noise.png").write_bytes(b"\x89PNG\r\n\x1a\n\0" + random.Random(0).randbytes(200_000))
    await start(rig)
    _, thread = await rig.idle_chat(workspace=str(project))

    async def fetch(path):
        return (await rig.discord.command(thread, "file", path=path)).answers[0].attachments[0]

    assert (await fetch("app.log")).data == log
    rig.discord.rules.file_size = 2**20 // 10
    assert zipfile.ZipFile(io.BytesIO((await fetch("app.log")).data)).read("app.log") == log
    assert "0.2 MiB even when zipped, and Discord takes 0.1 here" in await said(rig, thread, "file", path="noise.png")
    assert not any(request.status == 413 for request in rig.discord.requests)
