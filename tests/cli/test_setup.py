"""`setup` as its own process, against the loopback Discord."""

import asyncio
import io
import os
import re
import stat
import sys
import tomllib

import pexpect
import pytest

from bridge.cli.service.command import service_file
from bridge.cursor.locate import default_user_dir
from bridge.daemon.agents.editor.hooks.config_file import hooks_installed
from bridge.daemon.settings.loading import default_config_path, load_settings
from bridge.daemon.settings.token import token_file
from bridge.demo.cursor import ScriptedCursor
from bridge.demo.cursor.cli import ScriptedCli
from bridge.demo.discord.model import Permission
from bridge.demo.discord.server import LoopbackDiscord
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.agents.paste.desktop.tools import Tools
from tests.daemon.replies.voice.speech import pretend_model_is_fetched

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "bridge"]
SEARCH_PATH = os.environ["PATH"]
# For sitecustomize: the process that touches the desktop, and no other, finds itself on a Mac.
ON_A_MAC = """import sys
if "bridge.daemon.agents.paste.desktop.worker" in sys.orig_argv:
    import os, psutil, subprocess, types
    def ask():
        with open(os.path.expanduser("~/asked"), "a") as file:
            print(os.getppid(), file=file)
    sys.platform, sys.modules["Quartz"] = "darwin", types.SimpleNamespace(CGRequestPostEventAccess=ask)
    sys.modules["AppKit"] = types.SimpleNamespace()
"""


@pytest.fixture
async def discord(monkeypatch, home):
    monkeypatch.setenv("PATH", str(home))  # so that no real `cursor` or `systemctl` is run
    pretend_model_is_fetched()
    async with LoopbackDiscord() as server:
        monkeypatch.setenv("CURSOR_BRIDGE_DISCORD__API_URL", server.api_url)
        monkeypatch.setenv("CURSOR_BRIDGE_DISCORD__GATEWAY_URL", server.gateway_url)
        yield server


@pytest.fixture
def cursor():
    with ScriptedCursor(default_user_dir()) as scripted:
        with scripted.back_at(1_700_000_000):
            for workspace in ("/code/secret", "/code/shop", "/code/shop"):
                chat = scripted.new_chat(workspace, "An old chat")
                chat.prompt("Hello")
                chat.finish()
        yield scripted


class Person:
    """Sits at a pseudo-terminal."""

    def __init__(self, *arguments):
        self.child = pexpect.spawn(COMMAND[0], [*COMMAND[1:], *arguments], encoding="utf-8", timeout=90)
        self.screen = self.child.logfile_read = io.StringIO()

    async def sees(self, text):
        await asyncio.to_thread(self.child.expect_exact, text)

    async def answers(self, question, answer=""):
        await self.sees(question)
        self.child.sendline(answer)

    async def leaves(self):
        await self.sees(pexpect.EOF)
        return self.child.wait()


@pytest.fixture
def terminal():
    people = []
    yield lambda *arguments: people.append(Person(*arguments)) or people[-1]
    for person in people:
        person.child.close(force=True)


async def setup(*arguments, token=""):
    pipe = asyncio.subprocess.PIPE
    flags = [*map(str, arguments), *(["--token-stdin"] if token else [])]
    process = await asyncio.create_subprocess_exec(*COMMAND, "setup", *flags, stdin=pipe, stdout=pipe, stderr=pipe)
    out, err = await process.communicate(token.encode())
    assert b"Traceback" not in err
    return process.returncode, (err + out).decode()


async def test_from_nothing_to_a_first_thread(discord, cursor, terminal):
    discord.joined = discord.message_content = False
    person = terminal("setup")
    await person.answers("Bot token", "a-wrong-token")
    await person.sees("Discord does not accept the token")
    await person.answers("Bot token", f" {discord.token} ")
    await person.sees("cannot read your replies yet")
    discord.message_content = True
    await person.sees(f"client_id={discord.bot_id}&scope=bot+applications.commands&permissions=2252126231301312")
    discord.invite_bot()
    await person.sees("1. #cursor")
    channel = discord.add_channel("laptop")
    discord.show_to_everyone()
    await person.answers("r to look again", "r")
    await person.answers("r to look again", "9")
    await person.answers("r to look again", "2")
    await person.sees("Everyone on the server can read #laptop")
    await person.answers("Use it as it is?")
    discord.show_to_everyone(False)
    await person.sees("1. /code/shop (2 chats)")
    await person.answers("a path like", "all but 7")
    await person.answers("a path like", "1")
    await person.answers("Add the hooks")
    await person.answers("Add steering? [y/N]")
    await person.answers("in the background", "y")
    assert await person.leaves() == 0

    settings = load_settings()
    assert (settings.channel_ids, settings.discord.allowed_user_ids) == ((channel.id,), (discord.owner_id,))
    assert settings.cursor.include == ("/code/shop",)
    assert discord.token not in person.screen.getvalue() + default_config_path().read_text()
    assert stat.S_IMODE(token_file().stat().st_mode) == 0o600
    assert hooks_installed() and not hooks_installed(steering=True)
    assert service_file().exists()
    assert discord.identifies == 0

    terminal("run")
    await discord.until(lambda: discord.identifies, timeout=90)
    for workspace, name in (("/code/secret", "Keep out"), ("/code/shop", "Fix login")):
        cursor.new_chat(workspace, name).prompt("Why does login fail?")
    thread = await discord.until(lambda: discord.thread("Fix login"))
    assert thread.parent is channel
    assert not discord.thread("Keep out")


async def test_a_token_outlives_an_interrupted_setup_and_a_missing_permission_can_be_mended(discord, terminal):
    discord.remove_permission(Permission.ADD_REACTIONS)
    person = terminal("setup")
    await person.answers("Bot token", discord.token)
    await person.sees("r to look again")
    person.child.sendintr()
    assert await person.leaves() != 0
    assert not default_config_path().exists()

    person = terminal("setup", "--no-install", "--no-service")
    await person.answers("Use the bot bridge?")
    await person.answers("r to look again")
    await person.sees("The bot lacks Add Reactions in #cursor")
    await person.sees("r to look again")
    discord.grant_permission(Permission.ADD_REACTIONS)
    person.child.sendline("r")
    await person.answers("r to look again")
    await person.answers("a path like", "all but ~/private")
    assert await person.leaves() == 0
    assert tomllib.loads(default_config_path().read_text())["cursor"] == {"exclude": ["~/private"]}


@pytest.mark.parametrize("gap", [" ", ", ", ",", " and "])
async def test_several_paths_are_each_excluded_and_one_that_matches_nothing_is_named(discord, cursor, terminal, gap):
    person = terminal("setup", "--channel", "cursor", "--no-install", "--no-service")
    await person.answers("Bot token", discord.token)
    await person.answers("a path like", f"all but /code/my typo{gap}/code/secret")
    assert await person.leaves() == 0
    assert load_settings().cursor.exclude == ("/code/my typo", "/code/secret")
    assert re.findall("`(.*)` excludes none", person.screen.getvalue()) == ["/code/my typo"]


async def test_steering_is_offered_with_the_hooks_until_it_is_there_and_is_then_kept(discord, terminal):
    await setup("--all-workspaces", "--install", token=discord.token)
    assert not hooks_installed(steering=True)
    for is_asked in (True, False):
        person = terminal("setup", "--channel", "cursor", "--all-workspaces", "--install", "--no-service")
        await person.answers("Use the bot")
        if is_asked:
            await person.answers("could block your agent", "y")
        assert await person.leaves() == 0
        assert hooks_installed(steering=True)


async def test_steering_can_be_chosen_by_a_flag_but_not_without_the_hooks(discord):
    assert (await setup("--steering", "--no-install"))[0] == 2
    assert (await setup("--all-workspaces", "--steering", token=discord.token))[0] == 0
    assert hooks_installed(steering=True)


async def test_flags_set_up_a_forum_for_a_teams_bot_without_a_question(discord, home):
    discord.team_id = 4242
    forum = discord.add_channel("agents", forum=True)
    discord.overwrite(forum, discord.bot_id, allow=Permission.VIEW_CHANNEL, deny=Permission.CREATE_PUBLIC_THREADS)
    discord.overwrite(forum, discord.guild_id, deny=Permission.VIEW_CHANNEL)
    config = home / "new folder" / "bridge.toml"
    status, output = await setup("--config", config, "--channel", "#Agents", "--exclude", "a-*", token=discord.token)
    assert status == 0
    assert "Warning" not in output
    assert f"cursor-bridge run --config '{config}'" in output
    settings = load_settings(config)
    assert (settings.channel_ids, settings.owner_id) == ((forum.id,), discord.owner_id)
    assert settings.cursor.exclude == ("a-*",)
    assert not hooks_installed()
    assert not service_file().exists()


async def test_running_it_again_keeps_the_other_settings_and_comments(discord, home):
    other = discord.add_channel("other")
    before = (
        f'# mine\n[discord]\ntoken = "stale"\nchannel_id = {discord.channel_id}  # here\n'
        f"allowed_user_ids = [{discord.stranger_id}]\n\n[cursor]\nexclude = ['/secret']\n\n"
        '[sync]\nverbosity = "full"\n\n[[projects]]\npath = "/a"\nchannel_id = 5\n'
    )
    (home / "kept.toml").write_text(before)
    (home / "link.toml").symlink_to(home / "kept.toml")
    assert (await setup("--config", home / "link.toml", "--channel", "other", token=discord.token))[0] == 0
    after = before.replace("stale", "").replace(str(discord.channel_id), str(other.id))
    assert (home / "kept.toml").read_text() == after
    assert (await setup("--config", home / "link.toml"))[0] == 0
    assert (home / "kept.toml").read_text() == after
    assert load_settings(home / "link.toml").discord.token.get_secret_value() == discord.token


@pytest.mark.parametrize(
    ("change", "arguments", "words"),
    [
        (lambda discord: setattr(discord, "token", "reset"), [], "does not accept the token"),
        (lambda discord: setattr(discord, "message_content", False), [], "Switch on Message Content Intent"),
        (lambda discord: discord.kick_bot(), [], "oauth2/authorize"),
        (lambda discord: discord.add_channel("second"), [], "give --channel (the bot sees #cursor"),
        (lambda discord: discord.add_channel("cursor"), ["--channel", "cursor"], "Several channels"),
        (lambda discord: None, ["--channel", "nowhere"], "no such text or forum channel"),
        (lambda discord: discord.remove_permission(Permission.ATTACH_FILES), [], "lacks Attach Files"),
        (lambda discord: None, [], "give --all-workspaces"),
    ],
    ids=["token", "intent", "server", "which channel", "ambiguous", "unknown channel", "permission", "workspaces"],
)
async def test_with_nobody_to_ask_it_says_what_is_missing_and_writes_no_config(discord, change, arguments, words):
    token = discord.token
    change(discord)
    status, output = await setup(*arguments, token=token)
    assert status != 0
    assert words in output
    assert token not in output
    assert not default_config_path().exists()


async def test_a_broken_config_is_named_and_left_alone(discord, home):
    (home / "c.toml").write_text("[sync]\nverbosity = full\n")
    status, output = await setup("--config", home / "c.toml", token=discord.token)
    assert (status != 0, "line 2" in output) == (True, True)
    assert (home / "c.toml").read_text() == "[sync]\nverbosity = full\n"


async def test_a_token_file_with_a_bom_is_read_in_a_legacy_locale(discord, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert (await setup("--all-workspaces", token=f"\ufeff{discord.token}\r\n"))[0] == 0
    assert load_settings().discord.token.get_secret_value() == discord.token


async def test_an_empty_pattern_as_from_an_unset_variable_is_wrong_usage(discord):
    status, output = await setup("--exclude", "", token=discord.token)
    assert (status, "need a path or a pattern" in output, token_file().exists()) == (2, True, False)


async def test_with_no_companion_and_a_service_that_did_not_start_it_does_not_say_set_up(discord, cursor):
    status, output = await setup("--all-workspaces", "--install", "--service", token=discord.token)
    assert (status, "Set up" in output) == (0, False)
    marks = {name: mark for mark, name in re.findall(r"^([-✓!✗]) (\w+)  ", output, re.MULTILINE)}
    assert marks.pop("voice") in "✓-"
    assert marks == {
        "cursor": "✓",
        "daemon": "✗",
        "service": "✗",
        "hooks": "✓",
        "companion": "!",
        "headless": "!",
        "lid": "-",
    }
    for meaning in (
        "Nothing is mirrored",
        "for up to 12 hours after each",
        "Stop and Approve need the desk",
        "cursor.com/cli",
    ):
        assert meaning in output
    written = default_config_path().read_text()
    assert ("docs/" in written, "hook_wait_minutes = 720" in written) == (False, True)


async def test_when_all_of_it_works_it_says_set_up(discord, cursor, terminal, home, monkeypatch):
    monkeypatch.setenv("CURSOR_BRIDGE_DELIVERY__ROUTES", "desktop,hook")
    ScriptedCli(home).install()
    await setup("--all-workspaces", token=discord.token)
    monkeypatch.setenv("PATH", SEARCH_PATH)
    async with node_window("/code/shop"):
        Tools(home, monkeypatch).add("systemctl")
        terminal("run")  # as systemd would
        status, output = await setup("--install", "--service")
    assert (status, "Set up. Now send a prompt" in output) == (0, True), output


async def test_on_a_mac_the_daemon_itself_asks_for_permissions_until_they_are_given(
    discord, terminal, home, monkeypatch
):
    await setup("--all-workspaces", token=discord.token)
    (home / "sitecustomize.py").write_text(ON_A_MAC)
    monkeypatch.setenv("PYTHONPATH", f"{home}{os.pathsep}{os.environ.get('PYTHONPATH', '')}")
    monkeypatch.setenv("DISPLAY", "none")  # the daemon itself is still on Linux, where it looks for one
    monkeypatch.delenv("TERM_PROGRAM", raising=False)
    tools = Tools(home, monkeypatch)
    tools.add("osascript", "print('false')")
    daemon = terminal("run")
    await daemon.sees("Connected to Discord")
    assert "! permissions   No reply can be pasted" in (await setup())[1]

    person = terminal("setup", "--channel", "cursor", "--all-workspaces", "--no-install", "--no-service")
    await person.answers("Use the bot")
    await person.sees(f"Accessibility, allow {os.path.realpath(sys.executable)}")
    await person.sees("Look again")
    tools.add("osascript", "print('true')")
    person.child.sendline()
    assert await person.leaves() == 0
    assert "No reply can be pasted" not in person.screen.getvalue()
    assert (home / "asked").read_text().split() == [str(daemon.child.pid)] * 3


async def test_a_fault_of_the_network_ends_the_token_prompt_and_keeps_the_token(discord, terminal):
    await discord.outage()
    person = terminal("setup")
    await person.answers("Bot token", discord.token)
    await person.sees("Discord cannot be reached")
    assert (await person.leaves(), token_file().read_text().strip()) == (1, discord.token)
