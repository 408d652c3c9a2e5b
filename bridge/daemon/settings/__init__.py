"""Every key of the config, its default and its limits. A validator's message continues a sentence after the key."""

import ipaddress
import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from bridge.base.model import Verbosity
from bridge.base.processes import ENV_PREFIX, hide_from_children
from bridge.base.redact import hide_value
from bridge.base.workspace import Workspace
from bridge.daemon.settings.token import clean_token

RouteName = Literal["desktop", "hook", "paste"]  # those that the user can switch off and put in order

CURSOR = "cursor"  # the name of its CLI as an agent
# The agents that need no table, with their commands. Cursor's CLI has to be searched for.
USUAL_AGENTS: dict[str, tuple[str, ...]] = {
    CURSOR: (),
    "claude": ("claude-agent-acp",),
    "codex": ("codex-acp",),
    "opencode": ("opencode", "acp"),
    "gemini": ("gemini", "--acp"),
    "qwen": ("qwen", "--acp"),
    "copilot": ("copilot", "--acp", "--stdio"),
}
MAX_AGENT_NAME = 32
# Variables whose values a thread has to show, in a model's name or a file's path.
_PUBLIC_VARIABLE = re.compile(r"(?:\w*_)?(?:MODEL|PATH|HOME|DIR|LANG)|NODE_ENV", re.IGNORECASE)


def _parse_id(value: Any) -> int:
    digits = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,20}", digits):
        raise ValueError("must be a Discord id, which is all digits; `cursor-bridge setup` finds it for you")
    if not int(digits):
        raise ValueError("is not set; run `cursor-bridge setup`, or fill in the id that Discord's Copy ID gives")
    return int(digits)


def _parse_list(value: Any) -> Any:
    """Read a list from JSON or comma-separated text, as the environment gives it. A lone value is a list of one."""
    if not isinstance(value, str):
        return [value] if isinstance(value, int) else value
    if not value.lstrip().startswith("["):
        return [item for item in value.split(",") if item.strip()]
    try:
        return json.loads(value)
    except ValueError:
        raise ValueError('is not a valid list; write it as ["one", "two"]') from None


def _parse_globs(value: Any) -> Any:
    """Read a list of globs. A comma can be part of a folder's name, so it separates nothing here."""
    return [value] if isinstance(value, str) and value.strip()[:1] not in ("", "[") else _parse_list(value)


def _parse_command(value: Any) -> Any:
    """Read a command as a list. One text is refused, since no shell splits it into a program and its arguments."""
    if isinstance(value, str) and value.strip()[:1] not in ("", "["):
        raise ValueError('must be a list of the program and its arguments, like ["program", "argument"]')
    return _parse_list(value)


def _parse_tables(value: Any) -> Any:
    """Read named tables from JSON, as the environment gives them."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except ValueError:
        raise ValueError('is not valid JSON; write it as {"name": {"command": ["program"]}}') from None


def _normalize_word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _parse_path(value: Any) -> str:
    if not isinstance(value, str | Path) or not str(value).strip():
        raise ValueError("must be a path in quotes")
    if re.search(r"[\x00-\x1f]", str(value).strip(" ")):
        raise ValueError("has a backslash that was read as an escape; put the path in 'single quotes'")
    return os.path.expanduser(re.sub(r"^\$(?:HOME\b|\{HOME\})", "~", str(value).strip()))


def _parse_full_path(value: Any) -> str:
    path = _parse_path(value)
    if not Workspace(path).is_absolute:
        raise ValueError("must be a full path; start it with / or ~")
    return path


def _parse_glob(value: Any) -> str:
    pattern = _parse_path(value)
    if re.match(r"\.\.?(?:[/\\]|$)", pattern):
        raise ValueError("must not be relative to the current folder; start it with / or ~")
    return pattern


def _parse_host_name(name: str) -> str:
    """Trim a host's name, and refuse one that begins with a dash, which would be an option to `ssh`."""
    if not name.strip() or name.strip().startswith("-") or not name.isprintable():
        raise ValueError("must be a host's name as Cursor shows it, like gpu-box")
    return name.strip()


def _parse_loopback_url(schemes: tuple[str, ...], url: str) -> str:
    """Trim a URL, and refuse it unless it is empty, or on this machine with one of these schemes."""
    url = url.strip()
    if url and not _is_loopback(url, schemes):
        raise ValueError(
            f"must be on this machine, like {schemes[0]}://127.0.0.1:8080, because the token is sent to it;"
            " leave it empty for the real Discord"
        )
    return url


def _is_loopback(url: str, schemes: tuple[str, ...]) -> bool:
    try:
        parts = urlsplit(url)
        if parts.scheme not in schemes or parts.port == 0 or re.search(r"[@\\\s]", url):
            return False
        return parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return False


Id = Annotated[int, BeforeValidator(_parse_id)]
Globs = Annotated[tuple[Annotated[str, BeforeValidator(_parse_glob)], ...], BeforeValidator(_parse_globs)]
Folders = Annotated[tuple[Annotated[str, BeforeValidator(_parse_full_path)], ...], BeforeValidator(_parse_globs)]
Routes = Annotated[tuple[Annotated[RouteName, BeforeValidator(_normalize_word)], ...], BeforeValidator(_parse_list)]
Command = Annotated[tuple[str, ...], BeforeValidator(_parse_command)]
Count = Annotated[int, BeforeValidator(_refuse_bool)]
Amount = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_bool)]


class _Section(BaseModel):
    """A table of the config. It is read-only, refuses unknown keys, and never quotes a value in an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class DiscordSettings(_Section):
    """`[discord]`: the bot, its main channel, and who may use it."""

    token: SecretStr = SecretStr("")
    channel_id: Id = Field(default=0, validate_default=True)
    allowed_user_ids: Annotated[tuple[Id, ...], BeforeValidator(_parse_list)] = Field(default=(), validate_default=True)
    allow_public_channel: bool = False
    api_url: Annotated[str, AfterValidator(lambda url: _parse_loopback_url(("http", "https"), url))] = ""
    gateway_url: Annotated[str, AfterValidator(lambda url: _parse_loopback_url(("ws", "wss"), url))] = ""

    @field_validator("token")
    @classmethod
    def _clean_token(cls, token: SecretStr) -> SecretStr:
        hide_from_children(token.get_secret_value().strip())
        return clean_token(token.get_secret_value())

    @field_validator("allowed_user_ids")
    @classmethod
    def _require_a_user(cls, ids: tuple[int, ...]) -> tuple[int, ...]:
        if not ids:
            raise ValueError(
                "is empty, so nobody could use the bridge; run `cursor-bridge setup`, or add your Discord user id"
            )
        return tuple(dict.fromkeys(ids))


class CursorSettings(_Section):
    """`[cursor]`: where Cursor's data is, and which projects may leave this machine."""

    data_path: Path | None = None
    include: Globs = ()
    exclude: Globs = ()

    @field_validator("data_path", mode="before")
    @classmethod
    def _parse_data_path(cls, value: Any) -> str | None:
        return None if value is None or not str(value).strip() else _parse_full_path(value)


class SyncSettings(_Section):
    """`[sync]`: how often chats are read, how much is posted, and which threads stay open."""

    poll_interval: Amount = Field(default=1.0, gt=0)
    archive_check_every: Count = Field(default=30, ge=1)
    keep_active_count: Count = Field(default=10, ge=0)
    keep_active_hours: Amount = Field(default=48, ge=0)
    verbosity: Annotated[Verbosity, BeforeValidator(_normalize_word)] = "normal"
    send_images: bool = True


class DeliverySettings(_Section):
    """`[delivery]`: how replies reach their chats."""

    routes: Routes = ("desktop", "hook", "paste")
    submit_key: Annotated[Literal["enter", "mod+enter"], BeforeValidator(_normalize_word)] = "enter"
    max_age_minutes: Amount = Field(default=60, gt=0)
    hook_wait_minutes: Amount = Field(default=720, ge=0, le=1440)
    when_unreachable: Annotated[Literal["ask", "continue"], BeforeValidator(_normalize_word)] = "ask"
    gather_seconds: Amount = Field(default=2, ge=0, le=30)
    tell_agent: bool = True

    @field_validator("routes")
    @classmethod
    def _drop_repeats(cls, routes: tuple[RouteName, ...]) -> tuple[RouteName, ...]:
        return tuple(dict.fromkeys(routes))

    def order_routes(self, registered: Collection[str]) -> list[str]:
        """Return the routes to try: those switched on, in the user's order, and then any that has no switch."""
        unswitched = [name for name in registered if name not in get_args(RouteName)]
        return [*(name for name in self.routes if name in registered), *unswitched]


class HeadlessSettings(_Section):
    """`[headless]`: the agents that the bridge runs itself."""

    agent: Annotated[str, AfterValidator(str.strip)] = ""  # when empty, Cursor's, or else the first that is installed
    command: Command = ()  # when set, this is the default agent instead
    by_default: bool = False
    most_running: Count = Field(default=4, ge=1)
    idle_minutes: Amount = Field(default=30, gt=0)
    roots: Folders = ()


class AgentSettings(_Section):
    """An `[agents.NAME]` table: how one agent is started."""

    command: Command = ()  # when empty, the usual one for that name
    env: dict[str, SecretStr] = {}

    @field_validator("env")
    @classmethod
    def _check_and_hide(cls, env: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in env.items():
            if not name or "=" in name or "\0" in name + value.get_secret_value():
                raise ValueError('has a variable that no program can be given; write it as { NAME = "value" }')
            if not _PUBLIC_VARIABLE.fullmatch(name):
                hide_value(value.get_secret_value().strip())
        return env


class VoiceSettings(_Section):
    """`[voice]`: the model that transcribes voice notes."""

    model: Annotated[str, BeforeValidator(_parse_path)] = "small"


class HistorySettings(_Section):
    """`[history]`: what the daemon does for the history commands."""

    backup: bool = False


class HostSettings(_Section):
    """A `[[hosts]]` entry: a remote machine, and the command that reaches it."""

    name: Annotated[str, AfterValidator(_parse_host_name)]
    command: Command = ()  # when empty, the usual one for such a name


class ProjectSettings(_Section):
    """A `[[projects]]` entry: a folder, and the channel for its chats' threads."""

    path: Annotated[str, BeforeValidator(_parse_full_path)]
    channel_id: Id


class Settings(BaseSettings):
    """The whole config, with the environment's overrides."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        enable_decoding=False,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    discord: DiscordSettings
    cursor: CursorSettings = CursorSettings()
    sync: SyncSettings = SyncSettings()
    delivery: DeliverySettings = DeliverySettings()
    agents: Annotated[dict[str, AgentSettings], BeforeValidator(_parse_tables)] = {}
    headless: HeadlessSettings = HeadlessSettings()
    voice: VoiceSettings = VoiceSettings()
    history: HistorySettings = HistorySettings()
    projects: Annotated[tuple[ProjectSettings, ...], BeforeValidator(_parse_list)] = ()
    hosts: Annotated[tuple[HostSettings, ...], BeforeValidator(_parse_list)] = ()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Read only the environment and the file's values, and let the environment win."""
        return env_settings, init_settings

    @field_validator("agents")
    @classmethod
    def _check_agents(cls, agents: dict[str, AgentSettings]) -> dict[str, AgentSettings]:
        for name, agent in agents.items():
            if not re.fullmatch(r"[\w-]+", name) or len(name) > MAX_AGENT_NAME:
                raise ValueError(f"has a name that will not do; use up to {MAX_AGENT_NAME} letters, digits, - and _")
            if not agent.command and name not in USUAL_AGENTS:
                raise ValueError(f'has no command for `{name}`; add command = ["program", "argument"] to its table')
        if len({name.casefold() for name in agents}) < len(agents):
            raise ValueError("has two names that differ only in case; rename one")
        return agents

    @field_validator("headless")
    @classmethod
    def _require_known_agent(cls, headless: HeadlessSettings, info: ValidationInfo) -> HeadlessSettings:
        known = {name.casefold(): name for name in (*USUAL_AGENTS, *info.data.get("agents", ()))}
        if not headless.agent:
            return headless
        if headless.agent.casefold() not in known:
            names = ", ".join(known.values())
            raise ValueError(f"has an `agent` that is unknown; add an [agents.NAME] table, or use one of {names}")
        return headless.model_copy(update={"agent": known[headless.agent.casefold()]})

    @field_validator("projects")
    @classmethod
    def _one_channel_each(cls, projects: tuple[ProjectSettings, ...]) -> tuple[ProjectSettings, ...]:
        channels: dict[Workspace, int] = {}
        for project in projects:
            if channels.setdefault(Workspace(project.path), project.channel_id) != project.channel_id:
                raise ValueError(f"gives {project.path} two channels; remove one")
        return projects

    @field_validator("hosts")
    @classmethod
    def _one_entry_each(cls, hosts: tuple[HostSettings, ...]) -> tuple[HostSettings, ...]:
        if len({host.name.casefold() for host in hosts}) < len(hosts):
            raise ValueError("has one name twice; remove one of the two entries")
        return hosts

    @property
    def owner_id(self) -> int:
        """The id of the first allowed user, who owns the bridge."""
        return self.discord.allowed_user_ids[0]

    @property
    def channel_ids(self) -> tuple[int, ...]:
        """Every channel of this machine, the main one first."""
        return tuple(dict.fromkeys([self.discord.channel_id, *(project.channel_id for project in self.projects)]))

    def channel_for(self, workspace: str | None, repository: str | None = None) -> int:
        """Return the channel of the innermost project that holds `workspace`, or else the main one.

        A worktree goes with its `repository`, unless a project holds the worktree alone.
        """
        own, inherited = self._list_projects_holding(workspace), self._list_projects_holding(repository)
        holders = [each for each in own if each not in inherited] or inherited
        return max(holders, key=lambda project: len(project.path)).channel_id if holders else self.discord.channel_id

    def _list_projects_holding(self, folder: str | None) -> list[ProjectSettings]:
        return [project for project in self.projects if folder and Workspace(project.path).holds(Workspace(folder))]
