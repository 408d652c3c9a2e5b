"""`cursor-bridge setup`: from a token to a working config. Nobody copies an id, and the rest of the config is kept."""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from pydantic import SecretStr

from bridge.cli.setup.dialogue import Choices, Dialogue, pick_channel, pick_workspaces, warn_of_unmatched_patterns
from bridge.cli.setup.finishing import finish_setup
from bridge.daemon.agents.acp.roster import is_headless_only
from bridge.daemon.discord.account import (
    EXPOSED,
    MAKE_PRIVATE,
    PORTAL,
    Account,
    BadTokenError,
    ChannelInfo,
    look_up_account,
)
from bridge.daemon.settings.draft import ConfigDraft
from bridge.daemon.settings.loading import TOKEN_VARIABLE, list_setting_variables
from bridge.daemon.settings.token import clean_token, store_token, stored_token
from bridge.errors import BridgeError, SetupError

ACCOUNT_TIMEOUT_SECONDS = 900
ACCOUNT_POLL_SECONDS = 2.0

MAKE_A_BOT = f"""You need a Discord bot of your own:
  1. Open {PORTAL} and choose New Application.
  2. On its Bot page, switch on Message Content Intent, and save.
  3. On the same page, choose Reset Token, and copy the token."""
KEYRING_LOCKED = (
    "Warning: The system keyring is locked. If it holds your bot's token, you need no new one: "
    "unlock it, and run this again."
)


def set_up(choices: Choices, dialogue: Dialogue) -> str:
    """Run `setup` from the token to the final checklist, and return what the user should do next."""
    draft = ConfigDraft.read(choices.config)
    user_ids = choices.user_ids or draft.user_ids
    bot = _BotSetup(draft.settings.discord.api_url, user_ids, dialogue, draft.settings.discord.allow_public_channel)
    token, account = bot.sign_in(draft, choices.token)
    account = bot.wait_until_ready(token, account)
    channel = bot.choose_channel(token, account, choices.channel, draft.channel_id)
    if not user_ids:
        dialogue.say(f"✓ Only {account.owner_name}, who owns the bot, may drive your agents.")

    filters = {"include": choices.include, "exclude": choices.exclude}
    if choices.include is None and choices.exclude is None:
        filters |= pick_workspaces(dialogue, draft.settings.cursor, is_first_time=draft.channel_id is None)

    draft = ConfigDraft.read(choices.config)  # the user may have edited it while a question was open
    changes: dict[tuple[str, str], object] = {
        ("discord", "channel_id"): channel.id,
        ("discord", "allowed_user_ids"): list(choices.user_ids or draft.user_ids or [account.owner_id]),
    }
    changes |= {("cursor", key): list(globs) for key, globs in filters.items() if globs is not None}
    if token != draft.settings.discord.token or TOKEN_VARIABLE in list_setting_variables():
        dialogue.say(f"✓ The token is kept in {store_token(token)}.")
        changes["discord", "token"] = ""  # an older one there would win
    saved = draft.save(changes)
    dialogue.say(f"✓ Wrote {draft.file}.")
    warn_of_unmatched_patterns(dialogue, saved.cursor)
    for name in sorted(
        list_setting_variables() & {f"CURSOR_BRIDGE_{section}__{key}".upper() for section, key in changes}
    ):
        dialogue.say(f"Note: wherever {name} is set, it overrides what was just saved.")
    lacking = [check.name for check in finish_setup(choices, dialogue) if check.status in ("warn", "fail")]
    verdict = f"The config is saved, but see above for: {', '.join(lacking)}. Then" if lacking else "Set up. Now"
    first_step = "start an agent with /new in Discord" if is_headless_only(saved) else "send a prompt in Cursor"
    return f"{verdict} {first_step}. Its thread appears in {channel.label}: {channel.url}"


@dataclass(frozen=True, slots=True)
class _BotSetup:
    """The steps that involve Discord."""

    api_url: str
    user_ids: tuple[int, ...]
    dialogue: Dialogue
    allows_public: bool

    def fetch_account(self, token: SecretStr) -> Account:
        """Fetch the bot's account from Discord."""
        return look_up_account(token, self.api_url, self.user_ids)

    def sign_in(self, draft: ConfigDraft, given: str | None) -> tuple[SecretStr, Account]:
        """Return a working token and its account: the given token, a stored one, or one that the user pastes."""
        if given is not None:
            return self._sign_in_with(given)
        works = False
        for known in _list_known_tokens(draft, self.dialogue):
            try:
                account, works = self.fetch_account(known), True
                if not self.dialogue.is_interactive or self.dialogue.confirm(f"Use the bot {account.bot_name}?", True):
                    return known, account
                break
            except BadTokenError:
                if not self.dialogue.is_interactive:
                    raise
                self.dialogue.say("Discord no longer accepts the token that you had.")
        self.dialogue.require(f"the bot's token on standard input with --token-stdin, or in {TOKEN_VARIABLE}")
        self.dialogue.say(MAKE_A_BOT)
        while True:
            pasted = self.dialogue.secret("Bot token (hidden as you paste)")
            try:
                token, account = self._sign_in_with(pasted)
            except SetupError as error:
                self.dialogue.say(f"✗ {error}")
                continue
            except BridgeError:  # the network is at fault, so asking for another token would not help
                if not works:
                    self.dialogue.say(f"The token is kept in {store_token(clean_token(pasted))} for the next `setup`.")
                raise
            if not works:
                store_token(token)  # at once, since Discord shows it only once and the user may stop halfway
            return token, account

    def _sign_in_with(self, pasted: str) -> tuple[SecretStr, Account]:
        try:
            token = clean_token(pasted)
        except ValueError as error:
            raise SetupError(f"The token {error}.") from None
        if not token:
            raise SetupError("The token is empty; copy it from the Bot page of your application.")
        return token, self.fetch_account(token)

    def wait_until_ready(self, token: SecretStr, account: Account) -> Account:
        """Wait until the bot has the Message Content Intent and is in a server, and return its fresh account."""
        self.dialogue.say(f"✓ The token works: the bot is {account.bot_name}.")
        request = (
            f"The bot cannot read your replies yet. Switch on Message Content Intent, and save: {account.bot_page}"
        )
        account = self._wait_until(token, account, lambda now: now.reads_messages, request)
        self.dialogue.say("✓ Message Content Intent is on.")
        request = f"Add the bot to a server of yours:\n  {account.invite_url}"
        account = self._wait_until(token, account, lambda now: bool(now.servers), request)
        self.dialogue.say(f"✓ The bot is in {', '.join(account.servers)}.")
        return account

    def choose_channel(
        self, token: SecretStr, account: Account, wanted: str | None, current: int | None
    ) -> ChannelInfo:
        """Ask for a channel until the user picks one that the bot can use."""
        while True:
            channel = pick_channel(self.dialogue, account, wanted, current)
            if channel and self._vet_channel(channel, account, may_ask=wanted is None):
                self.dialogue.say(f"✓ Threads go to {channel.label}.")
                return channel
            current = channel.id if channel else current
            account = self.fetch_account(token)

    def _vet_channel(self, channel: ChannelInfo, account: Account, *, may_ask: bool) -> bool:
        """Return whether the channel will do, and tell the user of anything wrong with it."""
        may_ask = may_ask and self.dialogue.is_interactive
        if channel.missing:
            fault = f"The bot lacks {', '.join(channel.missing)} in {channel.label}; {account.grant_advice}"
            if not may_ask:
                raise SetupError(fault)
            self.dialogue.say(f"✗ {fault}")
            return False
        if channel.shut_out:
            users = ", ".join(account.owner_name if id == account.owner_id else str(id) for id in channel.shut_out)
            self.dialogue.say(f"Warning: {users} may drive your agents, but cannot see {channel.label}.")
        if channel.is_public and channel.has_strangers and not self.allows_public:
            self.dialogue.say(f"Warning: {EXPOSED.format(channel=channel.label)} {MAKE_PRIVATE}")
            return not may_ask or self.dialogue.confirm("Use it as it is?", True)
        return True

    def _wait_until(
        self, token: SecretStr, account: Account, is_done: Callable[[Account], bool], request: str
    ) -> Account:
        """Ask the user to do something in Discord, and poll the account until it is done."""
        if is_done(account):
            return account
        if not self.dialogue.is_interactive:
            raise SetupError(f"{request}\nThen run this again.")
        self.dialogue.say(f"{request}\nWaiting for that (Ctrl+C stops; `cursor-bridge setup` resumes)…")
        deadline = time.monotonic() + ACCOUNT_TIMEOUT_SECONDS
        while not is_done(account):
            if time.monotonic() > deadline:
                raise SetupError("Gave up waiting; run `cursor-bridge setup` again once it is done.")
            time.sleep(ACCOUNT_POLL_SECONDS)
            try:
                account = self.fetch_account(token)
            except BadTokenError:
                raise
            except BridgeError as error:
                self.dialogue.say(f"{error} Still waiting…")
        return account


def _list_known_tokens(draft: ConfigDraft, dialogue: Dialogue) -> Iterator[SecretStr]:
    """Yield the config's token, and then the stored one, which is newer if a `setup` was stopped halfway."""
    if configured := draft.settings.discord.token:
        yield configured
    try:
        stored = stored_token()
    except SetupError:
        return  # setup is the cure for a damaged one
    except BridgeError:
        dialogue.say(KEYRING_LOCKED)
        return
    if stored and stored != configured:
        yield stored


app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@dataclass(frozen=True, slots=True)
class Terminal:
    """The `Dialogue` that asks the questions of `setup` at the terminal, on standard error."""

    is_interactive: bool

    def say(self, text: str) -> None:
        typer.echo(text, err=True)

    def ask(self, question: str, default: str | None) -> str:
        return str(typer.prompt(question, default=default, err=True))

    def secret(self, question: str) -> str:
        return str(typer.prompt(question, hide_input=True, err=True))

    def confirm(self, question: str, default: bool) -> bool:
        return typer.confirm(question, default=default, err=True)

    def require(self, option: str) -> None:
        if not self.is_interactive:
            self.say(f"error: There is no terminal to ask at, so give {option}.")
            raise typer.Exit(2)


def run_setup(config: Path | None) -> None:
    """Set up for a first `run`, which goes on to be the bridge, so no service is offered."""
    set_up(Choices(config, service=False, runs_next=True), Terminal(is_interactive=True))


@app.command()
def setup(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Write this config file.")] = None,
    token_stdin: Annotated[bool, typer.Option("--token-stdin", help="Read the token from standard input.")] = False,
    channel: Annotated[str | None, typer.Option(metavar="NAME", help="A name, SERVER/NAME, link or id.")] = None,
    user: Annotated[
        list[int] | None, typer.Option(metavar="ID", min=2, help="Allow this user, not the bot's owner. Repeatable.")
    ] = None,
    include: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Mirror only these. Repeatable.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Never mirror these. Repeatable.")] = None,
    all_workspaces: Annotated[bool, typer.Option("--all-workspaces", help="Mirror every workspace.")] = False,
    install: Annotated[bool | None, typer.Option(help="Add the hooks and the companion to Cursor.")] = None,
    service: Annotated[bool | None, typer.Option(help="Run the bridge in the background.")] = None,
    no_input: Annotated[bool, typer.Option("--no-input", help="Ask nothing, even at a terminal.")] = False,
    steering: Annotated[bool, typer.Option("--steering", help="Add the hooks, with steering.")] = False,
    voice: Annotated[bool | None, typer.Option(help="Download the speech model, for voice notes.")] = None,
) -> None:
    """Connect a Discord bot and write the config. Running it again keeps your other settings."""
    if all_workspaces and include:
        raise typer.BadParameter("give --all-workspaces or --include, not both")
    if steering and install is False:
        raise typer.BadParameter("--steering needs the hooks, so leave out --no-install")
    if not all(glob.strip() for glob in (*(include or ()), *(exclude or ()))):
        raise typer.BadParameter("--include and --exclude need a path or a pattern")
    terminal = Terminal(sys.stdin.isatty() and not no_input)
    choices = Choices(
        config=config,
        token=_read_token(terminal) if token_stdin else None,
        channel=channel,
        user_ids=tuple(user or ()),
        include=_globs(include, all_workspaces),
        exclude=_globs(exclude, all_workspaces),
        install=install,
        service=service,
        steering=steering or None,
        voice=voice,
    )
    typer.echo(set_up(choices, terminal))


def _read_token(terminal: Terminal) -> str:
    if sys.stdin.isatty():
        return terminal.secret("Bot token")
    return sys.stdin.buffer.read().decode(errors="replace")  # whatever the locale, so that a BOM is known as one


def _globs(given: list[str] | None, clears: bool) -> tuple[str, ...] | None:
    if not given:
        return () if clears else None
    return tuple(str(Path(glob).resolve()) if glob.split("/")[0] in (".", "..") else glob for glob in given)
