"""What `setup`, `install --host` and `service restart` keep when there is already a config, a token or a service."""

import asyncio
from dataclasses import dataclass, field
from types import SimpleNamespace

import keyring
import pytest
import typer
from keyring.errors import KeyringLocked
from typer.testing import CliRunner

from bridge.cli import install
from bridge.cli.service import command as service
from bridge.cli.setup import command as setup
from bridge.cli.setup import finishing
from bridge.cli.setup.dialogue import Choices
from bridge.daemon.keeper import MARK_VARIABLE
from bridge.daemon.settings.draft import ConfigDraft
from bridge.daemon.settings.loading import default_config_path, load_settings
from bridge.demo.discord.server import LoopbackDiscord
from bridge.errors import BridgeError

pytestmark = pytest.mark.slow

IDS = "[discord]\nchannel_id = 5\nallowed_user_ids = [7, 8]\n"


@dataclass
class Person:
    """A dialogue that takes each default. `before` maps a question's words to what happens while it is open."""

    before: dict = field(default_factory=dict)
    tokens: list[str] = field(default_factory=list)
    heard: list[str] = field(default_factory=list)
    is_interactive: bool = True

    def say(self, text):
        self.heard.append(text)

    def ask(self, question, default):
        for words, act in self.before.items():
            if words in question:
                act()
        return default

    confirm = ask

    def secret(self, question):
        assert self.tokens, "It asked for a token."
        return self.tokens.pop(0)

    def require(self, option):
        pass


@pytest.fixture
def config():
    default_config_path().parent.mkdir(parents=True)
    return default_config_path()


@pytest.fixture
async def discord(monkeypatch):
    monkeypatch.setattr(setup, "finish_setup", lambda *_: [])
    async with LoopbackDiscord() as server:
        monkeypatch.setenv("CURSOR_BRIDGE_DISCORD__API_URL", server.api_url)
        yield server


async def set_up(person, **choices):
    await asyncio.to_thread(setup.set_up, Choices(**choices), person)


async def test_an_edit_made_while_setup_asks_is_kept(discord, config):
    config.write_text(IDS + "[cursor]\nexclude = ['/a']\n")
    edited = IDS.replace("7, 8", "7") + "[cursor]\nexclude = ['/a', '/secret']\n"
    await set_up(Person({"a path like": lambda: config.write_text(edited)}), token=discord.token)
    settings = load_settings()
    assert (settings.cursor.exclude, settings.discord.allowed_user_ids) == (("/a", "/secret"), (7,))
    assert settings.discord.channel_id == discord.channel_id


def test_an_edit_made_while_a_host_is_reached_is_kept(config, monkeypatch):
    async def install_on(*_):
        config.write_text(IDS + "[[hosts]]\nname = 'other'\n")
        return "Installed."

    config.write_text(IDS)
    monkeypatch.setattr(install, "install_on", install_on)
    CliRunner().invoke(install.app, ["install", "--host", "box"], catch_exceptions=False)
    assert [host.name for host in ConfigDraft.read(None).settings.hosts] == ["other", "box"]


@pytest.fixture
def daemon(home, config, monkeypatch):
    """A running service. It gives its `turns` in order, and `cut_off` is what was left of them at the restart."""
    daemon = SimpleNamespace(turns=[], cut_off=None)

    def restart(*_):
        daemon.cut_off = daemon.turns

    def ask_daemon(name, **_):
        if name == "turns":
            return {"turns": {"a": daemon.turns.pop(0)} if daemon.turns else {}}
        return {"config": {"path": str(config)}}

    manager = SimpleNamespace(file=home, is_running=lambda: True, restart=restart, install=restart)
    monkeypatch.setattr(service, "_find_manager", lambda: manager)
    monkeypatch.setattr(service, "ask_daemon", ask_daemon)
    monkeypatch.setattr(service, "TURN_POLL_SECONDS", 0)
    monkeypatch.setattr(finishing, "CHECKLIST", ())
    monkeypatch.setattr(finishing, "_obtain_permissions", lambda *_: [])
    monkeypatch.delenv(MARK_VARIABLE, raising=False)
    config.write_text(IDS + 'token = "a-token"\n')
    return daemon


def test_setup_waits_for_running_turns_before_it_restarts_the_service(daemon, capsys):
    daemon.turns = ["Paint (shop) is working"] * 2
    finishing.finish_setup(Choices(service=True), Person(is_interactive=False))
    assert daemon.cut_off == []
    output = capsys.readouterr().out
    assert "Paint (shop) is working" in output
    assert "--no-wait" not in output  # which `setup` lacks


def test_an_agent_cannot_install_the_service_through_setup(daemon, monkeypatch):
    monkeypatch.setenv(MARK_VARIABLE, "mark")
    person = Person(is_interactive=False)
    with pytest.raises(BridgeError, match="a step above failed"):
        finishing.finish_setup(Choices(service=True), person)
    assert daemon.cut_off is None
    assert f"✗ {service.OWN_AGENT_INSTALLS}" in person.heard


def restart():
    CliRunner().invoke(service.app, ["restart"], catch_exceptions=False)


def test_a_faulty_discord_value_leaves_the_bridge_running(daemon, config):
    for text in (IDS.replace("8", '"@bob"'), IDS.replace("5", '"#cursor"'), IDS + 'allow_public_channel = "sure"'):
        config.write_text(text)
        with pytest.raises(BridgeError, match=r"left running.*line \d: discord\."):
            restart()
        assert daemon.cut_off is None
    config.write_text("[discord]\n")  # the service may have the ids in its variables
    restart()
    assert daemon.cut_off == []


def test_a_config_that_breaks_during_the_wait_leaves_the_bridge_running(daemon, config, monkeypatch):
    monkeypatch.setattr(service, "_prepare_restart", lambda _: config.write_text("[sync"))
    with pytest.raises(BridgeError, match="left running"):
        restart()
    assert daemon.cut_off is None


async def test_a_new_token_outlives_a_stopped_setup_though_the_config_holds_a_stale_one(discord, config):
    def stop():
        raise typer.Abort

    config.write_text(IDS + 'token = "stale"\n')
    with pytest.raises(typer.Abort):
        await set_up(Person({"r to look again": stop}, tokens=[discord.token]))
    with pytest.raises(BridgeError, match="does not accept the token"):  # the stored one may be another bot's
        await set_up(Person(is_interactive=False))
    await set_up(Person())
    assert load_settings().discord.token.get_secret_value() == discord.token


async def test_a_locked_keyring_is_named_before_setup_asks_for_a_new_token(discord, monkeypatch):
    def locked(*_):
        raise KeyringLocked

    monkeypatch.setattr(keyring, "get_password", locked)
    person = Person(tokens=[discord.token])
    await set_up(person)
    assert "keyring is locked" in person.heard[0]
    assert load_settings().discord.token.get_secret_value() == discord.token


async def test_the_comments_in_the_list_of_users_are_kept(discord, config):
    text = f'[discord]\nchannel_id = {discord.channel_id}\nallowed_user_ids = [\n  7,  # me\n  "8",  # Bob\n]\n'
    config.write_text(text)
    await set_up(Person(), token=discord.token)
    assert config.read_text() == text


def test_a_host_is_added_to_a_config_with_no_final_newline(config):
    config.write_text(IDS + "[[hosts]]\nname = 'other'")
    ConfigDraft.read(None).save_host("box", ["ssh", "box"])
    assert [host.name for host in ConfigDraft.read(None).settings.hosts] == ["other", "box"]
