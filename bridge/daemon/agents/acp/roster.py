"""Which agents there are: those that the config names, and the usual ones that are installed."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from bridge.cursor.locate import default_user_dir
from bridge.daemon.agents.acp.program import find_command, find_cursor_cli, find_program, make_environment
from bridge.daemon.mirror.markdown import inline_code
from bridge.daemon.mirror.posts import shown
from bridge.daemon.settings import CURSOR, MAX_AGENT_NAME, USUAL_AGENTS, Settings
from bridge.errors import BridgeError

SEARCH_VARIABLE = "CURSOR_BRIDGE_AGENT_PATH"  # the only folders in which to look for the usual agents of other makes

UNKNOWN_AGENT = "There is no agent named {name}. {choices} To add one, give it an `[agents.NAME]` table in the config."
NOT_INSTALLED = "The agent `{name}` is not installed: its program `{program}` was not found. Install it, or {fix}."
AGENT_GONE = "This chat's agent, `{name}`, is no longer in the config. Add it again, as `[agents.{name}]`."
AGENT_REPLACED = (
    "`{name}` now starts another program than the one that has this chat, so that was not given it. "
    "Restore its `command` in the config."
)

# Words of a command that only start the agent, and so do not name it.
_LAUNCHER = re.compile(r"-.*|\w+=.*|env|(ba|z)?sh|node|npx|bunx?|deno|pnpm|dlx|uvx?|pipx|python[\d.]*|docker|run|exec")
_FILE_ENDING = re.compile(r"(?<=.)@.*|\.(exe|cmd|bat|sh|py|[cm]?js|ts)$")


@dataclass(frozen=True, slots=True)
class NamedAgent:
    """An agent that a chat can have: its name, and how it is started."""

    name: str
    command: tuple[str, ...]  # empty for Cursor's CLI, which has to be searched for
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    section: str = ""  # of the config, that gives its command

    @property
    def program(self) -> str:
        """The name of its program, which a change of its folder or its flags leaves the same."""
        return name_program(self.command)

    def find_command(self) -> list[str]:
        """Return the command line that starts it, or raise a BridgeError if its program is not installed."""
        if not self.command or self.section == "headless":
            return find_command(self.command)
        if program := find_program(self.command[0], self.env.get("PATH", "")):
            return [program, *self.command[1:]]
        fix = f"set `command` under `[agents.{self.name}]` in the config"
        raise BridgeError(NOT_INSTALLED.format(name=self.name, program=PurePath(self.command[0]).name, fix=fix))

    def make_environment(self) -> dict[str, str]:
        """Return its environment: the user's, with its own `env` and no other agent's."""
        return make_environment(self.env)


@dataclass(frozen=True, slots=True)
class Roster:
    """The agents of one config, and which of them were installed when it was read."""

    agents: Mapping[str, NamedAgent]  # by name, installed or not
    installed: tuple[str, ...]  # the default first
    default: str
    is_default_chosen: bool  # False if it is of another make than Cursor's, and was merely found on the PATH
    original: NamedAgent  # the agent of the chats from before agents had names

    def choose(self, typed: str) -> NamedAgent:
        """Return the agent that a user has named, or the default one for "". Raise a BridgeError if there is none."""
        wanted = typed.strip().casefold() or self.default.casefold()
        for name, agent in self.agents.items():
            if name.casefold() == wanted:
                return agent
        choices = f"Choose one of these: {', '.join(map(inline_code, self.installed))}."
        raise BridgeError(
            UNKNOWN_AGENT.format(
                name=inline_code(shown(typed, 40)), choices=choices if self.installed else "None is installed."
            )
        )


def read_roster(settings: Settings) -> Roster:
    """Return the config's agents and the usual ones. It looks for their programs on the disk, and so blocks."""
    agents = {}
    for name, table in settings.agents.items():
        env = {variable: value.get_secret_value() for variable, value in table.env.items()}
        agents[name] = NamedAgent(name, table.command or USUAL_AGENTS[name], env, f"agents.{name}")
    configured = {name.casefold() for name in agents}
    agents |= {name: NamedAgent(name, command) for name, command in USUAL_AGENTS.items() if name not in configured}
    original, chosen = agents.get(CURSOR, NamedAgent(CURSOR, ())), settings.headless.agent
    if command := settings.headless.command:
        original = NamedAgent(name_program(command), command, section="headless")
        if original.name in configured:
            original = replace(original, name=f"{original.name}-default")
        agents[original.name], chosen = original, original.name
    installed = [name for name, agent in agents.items() if _is_installed(agent)]
    default = chosen or CURSOR
    if not chosen and installed and CURSOR not in installed:
        default = installed[0]
    installed.sort(key=lambda name: name != default)
    return Roster(agents, tuple(installed), default, bool(chosen) or default == CURSOR, original)


def _is_installed(agent: NamedAgent) -> bool:
    if agent.command and not agent.section and (folders := os.environ.get(SEARCH_VARIABLE)):
        return shutil.which(agent.command[0], path=folders) is not None
    with suppress(BridgeError):
        return bool(agent.find_command())
    return False


def name_program(command: Sequence[str]) -> str:
    """Return a short name for the program that a command starts: a usual agent's, or else that of its file."""
    if not command:
        return CURSOR
    words = [word for word in command if not _LAUNCHER.fullmatch(word)]
    paths = [[_FILE_ENDING.sub("", part) for part in re.split(r"[/\\]", word.lower())] for word in words]
    paths = [parts for parts in paths if not _LAUNCHER.fullmatch(parts[-1])]
    usual = {"cursor-agent": CURSOR, "qwen-code": "qwen", "gemini-cli": "gemini"}
    usual |= {each[0]: name for name, each in USUAL_AGENTS.items() if each}
    for parts in paths:
        package = parts[parts.index("node_modules") :] if "node_modules" in parts else parts[-1:]
        if name := next((usual[part] for part in package if part in usual), None):
            return name
    file = paths[0][-1] if paths else ""
    return re.sub(r"[^\w-]+", "-", file).strip("-")[:MAX_AGENT_NAME] or "agent"


def is_headless_only(settings: Settings) -> bool:
    """Whether this machine has an agent to run and never had the editor, whose absence is then no fault."""
    if settings.cursor.data_path is not None or default_user_dir().exists():
        return False
    return bool(settings.headless.command or settings.agents or find_cursor_cli() or read_roster(settings).installed)


def has_only_other_agents(settings: Settings) -> bool:
    """Whether this machine has agents, and neither Cursor's editor nor its CLI, so that Cursor needs no mention."""
    return not settings.hosts and is_headless_only(settings) and find_cursor_cli() is None
