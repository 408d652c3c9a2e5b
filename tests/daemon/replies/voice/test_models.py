"""`setup` fetches the model with the hub's own client, from a hub on loopback, and `doctor` says what is lacking."""

import hashlib
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from bridge.cli.doctor import checks
from bridge.cli.doctor.report import CheckContext
from bridge.daemon.replies.voice import transcriber
from bridge.demo.discord import LoopbackDiscord
from tests.cli.test_setup import setup, terminal  # noqa: F401
from tests.daemon.replies.voice.speech import pretend_model_is_fetched
from tests.needs import voice_model

COMMIT = "a" * 40
REPOSITORY = "Systran/faster-whisper-small"


@pytest.fixture
async def hub(monkeypatch):
    """Serves the test model as the default one. A file in `withheld` is listed, and then refused."""
    files = {path.name: path.read_bytes() for path in Path(voice_model()).iterdir()}
    state = SimpleNamespace(files=files, withheld=set(), is_down=False, requests=0)

    async def respond(request):
        state.requests += 1
        name = request.path.rpartition("/")[2]
        if state.is_down or REPOSITORY not in request.path or name in state.withheld:
            raise web.HTTPForbidden
        if "/tree/" in request.path:
            return web.json_response([describe(name, data) for name, data in files.items()])
        if request.path.startswith("/api/"):
            return web.json_response({"id": REPOSITORY, "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]})
        return web.Response(
            body=files[name], headers={"X-Repo-Commit": COMMIT, "ETag": describe(name, files[name])["oid"]}
        )

    def describe(name, data):
        return {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}

    app = web.Application()
    app.router.add_get("/{path:.*}", respond)
    async with Server(app, host="127.0.0.1") as server:
        monkeypatch.setenv("HF_ENDPOINT", str(server.make_url("")).rstrip("/"))
        yield state


@pytest.fixture
async def discord(monkeypatch, home):
    monkeypatch.setenv("PATH", str(home))
    async with LoopbackDiscord() as server:
        monkeypatch.setenv("CURSOR_BRIDGE_DISCORD__API_URL", server.api_url)
        yield server


@pytest.mark.slow
async def test_setup_asks_downloads_with_progress_and_does_so_once(hub, discord, terminal):  # noqa: F811
    status, output = await setup("--all-workspaces", token=discord.token)
    assert (status, hub.requests, "setup --voice" in output) == (0, 0, True)
    person = terminal("setup", "--channel", "cursor", "--all-workspaces", "--no-install", "--no-service")
    await person.answers("Use the bot")
    await person.answers("Download the speech model")
    await person.sees("100%")
    await person.sees("Voice notes are transcribed on this machine")
    assert await person.leaves() == 0
    assert {path.name: path.read_bytes() for path in transcriber.find_model_folder("small").glob("[!.]*")} == hub.files

    hub.requests = 0
    assert ((await setup("--voice"))[0], hub.requests) == (0, 0)


@pytest.mark.slow
async def test_half_a_download_never_passes_for_a_model_and_can_be_finished(hub, discord):
    hub.withheld = {"vocabulary.json"}
    for hub.is_down in (False, True):
        status, output = await setup("--all-workspaces", "--voice", token=discord.token)
        assert (status, "could not be downloaded" in output, transcriber.needs_fetching("small")) == (1, True, True)
    hub.withheld, hub.is_down = set(), False
    assert (await setup("--voice"))[0] == 0
    assert transcriber.find_voice_obstacle("small") is None


@pytest.mark.slow
async def test_an_unknown_name_is_answered_with_the_known_ones(hub, discord, monkeypatch):
    monkeypatch.setenv("CURSOR_BRIDGE_VOICE__MODEL", "smol")
    status, output = await setup("--all-workspaces", "--voice", token=discord.token)
    assert (status, hub.requests, "`smol`" in output, "small.en, small" in output) == (1, 0, True, True)


@pytest.mark.parametrize(
    ("has_extra", "model", "status", "words"),
    [
        (False, "small", "note", ".[voice]"),
        (True, "small", "ok", "on this machine"),
        (True, "medium", "warn", "setup --voice"),
        (True, "/no/such/folder", "warn", "Correct `voice.model`"),
    ],
)
def test_doctor_says_what_voice_notes_lack(monkeypatch, has_extra, model, status, words):
    for module in (transcriber, checks):
        monkeypatch.setattr(module, "has_extra", lambda: has_extra)
    settings = {"DISCORD__TOKEN": "a.b.c", "DISCORD__CHANNEL_ID": "5", "DISCORD__ALLOWED_USER_IDS": "6"}
    for name, value in (settings | {"VOICE__MODEL": model}).items():
        monkeypatch.setenv(f"CURSOR_BRIDGE_{name}", value)
    pretend_model_is_fetched()
    (check,) = checks.check_voice(CheckContext(None))
    assert (check.status, words in check.lines()) == (status, True)
