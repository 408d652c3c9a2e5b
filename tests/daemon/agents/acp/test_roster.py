"""Which agents a config gives, which of them a chat may have, and what is kept of their `env`."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bridge.base import redact as redaction
from bridge.base.head import ChatHead
from bridge.base.model import Bubble
from bridge.daemon.agents.acp.agents import HeadlessAgents
from bridge.daemon.agents.acp.roster import AGENT_GONE, AGENT_REPLACED, has_only_other_agents, name_program, read_roster
from bridge.daemon.agents.acp.transcripts import ChatLibrary
from bridge.daemon.mirror.takeover import has_provider_failed
from bridge.daemon.protocols import Turn
from bridge.daemon.replies.briefing import make_recap, write_briefing
from bridge.daemon.settings.loading import load_settings
from bridge.daemon.workers import Clock, Timings
from bridge.errors import BridgeError, SetupError

DISCORD = f'[discord]\ntoken = "{"A" * 24}.{"B" * 6}.{"C" * 27}"\nchannel_id = 5\nallowed_user_ids = [7]\n'
VALUE = "walnut-orchard-ledger"


@pytest.fixture
def load(home, monkeypatch):
    monkeypatch.setattr(redaction, "_hidden", frozenset())

    def load(text=""):
        (home / "config.toml").write_text(DISCORD + text)
        return load_settings(home / "config.toml")

    return load


def install(home, *programs):
    (home / ".local/bin").mkdir(parents=True, exist_ok=True)
    for program in programs:
        (home / ".local/bin" / program).touch(mode=0o700)


def test_the_usual_agents_need_no_config_and_cursors_is_the_default_once_installed(home, load):
    assert read_roster(load()).installed == () and not has_only_other_agents(load())
    install(home, "qwen", "claude-agent-acp")
    roster = read_roster(load())
    assert (roster.installed, roster.is_default_chosen) == (("claude", "qwen"), False)
    assert roster.choose(" Qwen ").find_command()[1:] == ["--acp"] and has_only_other_agents(load())
    install(home, "cursor-agent")
    assert read_roster(load()).choose("").name == "cursor" and not has_only_other_agents(load())
    assert read_roster(load('[headless]\nagent = "Qwen"')).installed == ("qwen", "cursor", "claude")


def test_a_headless_command_is_the_default_and_leaves_a_table_of_its_name_alone(home, load):
    headless = '[headless]\nagent = "qwen"\ncommand = ["opencode", "acp", "--pure"]\n'
    assert read_roster(load(headless)).choose("").command == ("opencode", "acp", "--pure")
    roster = read_roster(load(f'{headless}[agents.opencode]\nenv = {{ A = "b" }}'))
    assert (roster.choose("").env, roster.choose("opencode").command) == ({}, ("opencode", "acp"))


def test_an_unknown_name_and_a_missing_program_are_told_with_the_fix(home, load):
    install(home, "qwen")
    roster = read_roster(load('[agents.mine]\ncommand = ["/nowhere/bot"]'))
    with pytest.raises(BridgeError, match=r"no agent named `qewn`\. Choose one of these: `qwen`\."):
        roster.choose("qewn")
    with pytest.raises(BridgeError, match=r"`bot` was not found. Install it, or set `command` under `\[agents.mine\]`"):
        roster.choose("mine").find_command()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("npx -y @agentclientprotocol/claude-agent-acp@0.1", "claude"),
        ("/usr/bin/env KEY=1 /opt/node /lib/node_modules/@qwen-code/qwen-code/cli.js --acp", "qwen"),
        (r"C:\tools\opencode.exe acp", "opencode"),
        ("python3 -I /home/qwen/my.bot.py acp", "my-bot"),
        ("~/bin/goose acp", "goose"),
        ("sh", "agent"),
    ],
)
def test_a_command_is_named_for_its_agent_and_not_for_what_launches_it(command, name):
    assert name_program(command.split()) == name


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("[agents.mine]", "has no command for `mine`"),
        ('[agents]\ncommand = ["a"]', r"line 5: give each agent a heading like \[agents.claude\]"),
        ('[agents.mine]\ncomand = ["a"]', "line 6: `comand` is not a setting here; did you mean `command`"),
        ('[agents."a`b"]\ncommand = ["a"]', "use up to 32 letters"),
        ('[agents.claude]\n[agents.Claude]\ncommand = ["a"]', "differ only in case"),
        (f'[agents.claude]\nenv = "{VALUE}"', "line 6: agents.claude.env must be a table"),
        ("[agents.claude]\nenv = { PORT = 80 }", "agents.claude.env.PORT must be text in quotes"),
        (f'[agents.claude]\nenv = {{ "A=B" = "{VALUE}" }}', "no program can be given"),
        ('[headless]\nagent = "clod"', "an `agent` that is unknown.*claude"),
    ],
)
def test_a_bad_table_is_refused_with_its_place_and_fix_and_no_value(load, text, fault):
    with pytest.raises(SetupError, match=fault) as refusal:
        load(text)
    assert VALUE not in str(refusal.value)


def test_an_agents_env_is_its_own_and_is_hidden_wherever_it_is_repeated(home, load):
    settings = load(f'[agents.claude]\nenv = {{ TENANT = "{VALUE}", MY_MODEL = "sonnet-five", DEBUG = "1" }}')
    roster = read_roster(settings)
    assert roster.choose("claude").make_environment()["TENANT"] == VALUE
    assert VALUE not in f"{roster.choose('qwen').make_environment()} {roster} {settings}"
    assert redaction.redact(f"1 sonnet-five in {VALUE}.") == "1 sonnet-five in [REDACTED]."
    assert redaction.without_unfinished_secret(f"It is in {VALUE[:-3]}") == "It is in "
    past = make_recap([Bubble("0", "user", "Look"), Bubble("1", "assistant", f"It is {VALUE}")])
    assert "> It is [REDACTED]" in write_briefing("Chat", past, "Go on")
    assert (home / "config.toml").stat().st_mode & 0o077 == 0


async def test_chats_from_before_names_keep_the_agent_they_had_through_any_later_edit(home, load):
    install(home, "qwen", "claude-agent-acp")
    with closing(sqlite3.connect(home / "headless.db")) as old:
        old.executescript(Path(__file__).with_name("transcripts-ca10dad.sql").read_text(encoding="utf-8"))

    async def find_obstacle(config):
        agents = HeadlessAgents(ChatLibrary(home / "headless.db", lambda: 0), load(config), Timings(), Clock())
        await agents.library.load(agents.roster.original)
        (chat,) = agents.library.chats.values()
        assert chat.record.head.agent == "goose" and agents.library.list_offers("goose", "model")
        assert not agents.library.list_offers("qwen", "model")
        obstacle = await agents.find_obstacle(ChatHead(chat.id))
        await agents.aclose()
        return obstacle

    install(home, "goose")
    assert await find_obstacle('[headless]\ncommand = ["goose", "acp"]') is None
    assert await find_obstacle('[headless]\ncommand = ["qwen", "--acp"]') == AGENT_GONE.format(name="goose")
    assert await find_obstacle('[agents.goose]\ncommand = ["qwen"]') == AGENT_REPLACED.format(name="goose")
    assert await find_obstacle('[agents.goose]\ncommand = ["~/.local/bin/goose", "-v"]') is None


@pytest.mark.parametrize(
    ("reason", "is_providers"),
    [
        ("Upgrade your plan to continue", True),
        ("Add a payment method to continue", True),
        ("Internal error: Credit balance is too low", True),
        ("You've hit your limit · resets 3pm", True),
        ("You exceeded your current quota", True),
        ("API Error: 529 {}", True),
        ("You've hit your team's shared budget", True),
        ("Your org is out of usage · contact your admin", True),
        ("Your seat type doesn't include extra usage", True),
        ("Your usage allocation has been disabled by your admin", True),
        ("You hit your spend cap for this month", True),
        ("stream disconnected before completion: stream closed before response.completed", True),
        ("exceeded retry limit, last status: 502 Bad Gateway", True),
        ("We're currently experiencing high demand, which may cause temporary errors.", True),
        ("You have exhausted your capacity on this model.", True),
        ("Resource has been exhausted", True),
        ("exceeded retry limit, last status: 401 Unauthorized", False),
        ("Something went wrong communicating with the server", True),
        ("NonRetriableError: bad request", False),
        ("The answer reached the model's limit. Write here to go on.", False),
        ("The agent's program ended with status 3. Its last words: line 503", False),
        ("Please sign in to continue", False),
    ],
)
def test_quota_payment_and_outages_are_told_from_other_failures(reason, is_providers):
    assert has_provider_failed(Turn("1", "failed", 0, reason=reason)) == is_providers
