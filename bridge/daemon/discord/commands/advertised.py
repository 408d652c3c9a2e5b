"""Commands that offer what a headless agent advertises: /command for its own commands, /option for its options."""

from typing import TYPE_CHECKING

import aiohttp
import discord
from discord import app_commands

from bridge.base.redact import redact, without_unfinished_secret
from bridge.cursor.layouts.headless import AgentCommand, AgentOption, HeadlessRecord
from bridge.daemon.agents.acp.advertised import MAX_DESCRIPTION
from bridge.daemon.agents.acp.offers import match_choice
from bridge.daemon.discord.commands.answering import NO_MENTIONS, answer, defer, echo_prompt_on_error
from bridge.daemon.discord.commands.naming import MAX_CHOICES, has_words, opaque_key
from bridge.daemon.discord.intake import QUEUE_FULL
from bridge.daemon.discord.poster import make_nonce
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.markdown import escape, inline_code
from bridge.daemon.mirror.posts import shown
from bridge.daemon.protocols import Choice, SetOption
from bridge.daemon.replies.states import MAX_QUEUED_REPLIES, Reply, ReplyContent, ReplyHold
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


MAX_CHOICE_LENGTH = 100  # of its label, and of its value
MAX_SUGGESTIONS = 8
MAX_SHOWN_COMMAND = 1500

NOT_IN_A_THREAD = "Use this in a chat's thread."
NOT_HEADLESS = "Only a headless agent lists its commands and options. `/continue` carries this chat on with one."
SEND_UNLISTED = "To send one that it does not list, write that here as a message."
NO_COMMANDS = f"This agent has listed no commands. {SEND_UNLISTED}"
NO_SUCH_COMMAND = f"This agent lists no command {{typed}}. {{advice}} {SEND_UNLISTED}"
PICK_ONE = "Pick one from the list that appears as you type."
NOT_POSTED = "Discord would not let the bridge post in this thread, so the command was not sent. Try again."
QUEUED = "The agent gets {command} by itself, as soon as it is free. ✅ in the thread shows that it has."
NO_OPTIONS = "This agent has listed no options beyond `/model` and `/mode`."
NO_SUCH_OPTION = "This agent has no option {typed} with its present model. It has {names}."


def register(tree: app_commands.CommandTree, app: "App") -> None:
    """Add this file's commands to the tree."""

    async def complete_command(interaction: discord.Interaction, typed: str) -> list[app_commands.Choice[str]]:
        chat = _find_chat_here(app, interaction)
        matching = rank_commands(chat.commands if chat else (), typed)
        return [_make_choice(describe_command(each), each.name) for each in matching[:MAX_CHOICES]]

    @tree.command(description="Run one of this headless agent's own commands or skills")
    @app_commands.describe(name="Type to search the names and descriptions", arguments="What follows the name")
    @app_commands.autocomplete(name=complete_command)
    async def command(interaction: discord.Interaction, name: str, arguments: str = "") -> None:
        await defer(interaction)
        async with echo_prompt_on_error(interaction, f"/{name.removeprefix('/')} {arguments}".strip()):
            binding, chat = _resolve_chat_here(app, interaction)
            text = write_command(chat.commands, name, arguments)
            await _queue_command(app, interaction, binding, text)
            await answer(interaction, QUEUED.format(command=inline_code(shown(text, 100))))

    async def complete_option(interaction: discord.Interaction, typed: str) -> list[app_commands.Choice[str]]:
        chat = _find_chat_here(app, interaction)
        matching = [each for each in (chat.options if chat else ()) if has_words(f"{each.name} {each.id}", typed)]
        return [_make_choice(f"{each.name} · now {each.current_name}", each.id) for each in matching[:MAX_CHOICES]]

    async def complete_value(interaction: discord.Interaction, typed: str) -> list[app_commands.Choice[str]]:
        chat = _find_chat_here(app, interaction)
        chosen = _find_option(chat.options if chat else (), interaction.namespace.name or "")
        if chosen is None:
            return []
        return [
            _make_choice(f"{name} · now" if value == chosen.current else name, value)
            for value, name in chosen.choices.items()
            if has_words(f"{name} {value}", typed)
        ][:MAX_CHOICES]

    @tree.command(description="Choose this headless agent's other options, such as effort")
    @app_commands.describe(name="Leave it out to see them all", value="Leave it out to see the present one")
    @app_commands.autocomplete(name=complete_option, value=complete_value)
    async def option(interaction: discord.Interaction, name: str = "", value: str = "") -> None:
        await defer(interaction)
        _, chat = _resolve_chat_here(app, interaction)
        await answer(interaction, await _show_or_set_option(app, chat, name, value, interaction.user.id))


def _resolve_chat_here(app: "App", interaction: discord.Interaction) -> tuple[Binding, HeadlessRecord]:
    """Return this thread's binding and its headless chat, or raise a BridgeError that says why there is none."""
    binding = app.store.bindings.of_thread(interaction.channel_id)
    if binding is None:
        raise BridgeError(NOT_IN_A_THREAD)
    app.directory.check_included(binding.chat_id)
    chat = app.headless.library.chats.get(binding.chat_id)
    if chat is None:
        raise BridgeError(NOT_HEADLESS)
    return binding, chat.record


def _find_chat_here(app: "App", interaction: discord.Interaction) -> HeadlessRecord | None:
    try:
        return _resolve_chat_here(app, interaction)[1]
    except BridgeError:
        return None


def _make_choice(label: str, value: str) -> app_commands.Choice[str]:
    """Make a choice for autocomplete. A value that is too long, or looks like a secret, goes as its key."""
    is_plain = len(value) <= MAX_CHOICE_LENGTH and redact(value) == value
    return app_commands.Choice(name=shown(label, MAX_CHOICE_LENGTH), value=value if is_plain else opaque_key(value))


# Commands


def describe_command(command: AgentCommand) -> str:
    """Return a command's label: its name, what it takes, and what it does."""
    usage = f"/{command.name} {shown(_end_safely(command.hint), 30)}".strip()
    return f"{usage} · {_end_safely(command.description)}" if command.description else usage


def _end_safely(text: str) -> str:
    """Return a description without the half of a secret that cutting it for storage may have left."""
    return without_unfinished_secret(text) if len(text) >= MAX_DESCRIPTION else text


def rank_commands(commands: tuple[AgentCommand, ...], typed: str) -> list[AgentCommand]:
    """Return the commands that match: first by the start of the name, then by any of it, then by the description."""
    wanted = typed.strip().removeprefix("/").casefold()

    def rank(command: AgentCommand) -> tuple[bool, bool, str]:
        name = command.name.casefold()
        return not name.startswith(wanted), not has_words(name, wanted), name

    return sorted((each for each in commands if has_words(f"{each.name} {each.description}", wanted)), key=rank)


def write_command(commands: tuple[AgentCommand, ...], typed: str, arguments: str) -> str:
    """Return the prompt that runs a command, or raise a BridgeError. A part of a name never runs one.

    `typed` is a name, perhaps with arguments after it, or a choice's key or label: a phone can submit either.
    """
    if not commands:
        raise BridgeError(NO_COMMANDS)
    name, _, rest = typed.strip().removeprefix("/").partition(" ")
    found = [each for each in commands if name in (each.name, opaque_key(each.name))]
    found = found or [each for each in commands if name.casefold() == each.name.casefold()]
    if len(found) != 1:
        near = [inline_code(shown(f"/{each.name}", 40)) for each in rank_commands(commands, name)[:MAX_SUGGESTIONS]]
        advice = f"The nearest are {', '.join(near)}." if near else PICK_ONE
        raise BridgeError(NO_SUCH_COMMAND.format(typed=inline_code(shown(f"/{name}", 40)), advice=advice))
    if typed.strip() == shown(describe_command(found[0]), MAX_CHOICE_LENGTH):
        rest = ""
    return " ".join(filter(None, [f"/{found[0].name}", rest.strip(), arguments.strip()]))


async def _queue_command(app: "App", interaction: discord.Interaction, binding: Binding, text: str) -> None:
    """Post a command in its thread and store that message as a reply, so that it is delivered as any reply is."""
    chat_id, user_id = binding.chat_id, interaction.user.id
    if hold := app.link.find_hold(binding.channel_id):
        raise BridgeError(hold)
    if len(app.store.inbox.open(chat_id)) >= MAX_QUEUED_REPLIES:
        raise BridgeError(QUEUE_FULL)
    try:
        message = await app.link.place(binding.thread_id or 0).send(
            f"🧑 <@{user_id}>: {inline_code(shown(text, MAX_SHOWN_COMMAND))}",
            nonce=make_nonce(app, "command", interaction.id),
            allowed_mentions=NO_MENTIONS,
            silent=True,
        )
    except (discord.HTTPException, discord.RateLimited, aiohttp.ClientError, OSError):
        raise BridgeError(NOT_POSTED) from None
    latest = app.chats.find_latest(chat_id)
    # Words that are written at a request for approval reject it. A command waits behind it instead.
    hold_state = ReplyHold(question_seen="") if latest and latest[1].needs_approval else ReplyHold()
    content, written_at = ReplyContent(text, is_command=True), message.created_at.timestamp()
    await app.discord.add_posted_reply(
        Reply(message.id, chat_id, content, written_at, author_id=user_id, hold=hold_state)
    )


# Options


def _find_option(options: tuple[AgentOption, ...], typed: str) -> AgentOption | None:
    """Return the one option that the text means: by id or key, else by its whole name, else by words."""
    name = typed.partition(" · ")[0].strip()
    found = (
        [each for each in options if name in (each.id, opaque_key(each.id))]
        or [each for each in options if name.casefold() == each.name.casefold()]
        or [each for each in options if has_words(each.name, name)]
    )
    return found[0] if len(found) == 1 else None


def _describe_option(option: AgentOption) -> str:
    return f"{escape(shown(option.name, 60))} is **{escape(shown(option.current_name, 60))}**."


async def _show_or_set_option(app: "App", chat: HeadlessRecord, name: str, typed: str, user_id: int) -> str:
    """Set an option to the value that is `typed`, or with none only say how it stands. Return the answer."""
    if not chat.options:
        raise BridgeError(NO_OPTIONS)
    if not (name or typed):
        return "\n".join(map(_describe_option, chat.options[:MAX_CHOICES]))
    option = _find_option(chat.options, name)
    if option is None:
        names = ", ".join(escape(shown(each.name, 40)) for each in chat.options[:MAX_CHOICES])
        raise BridgeError(NO_SUCH_OPTION.format(typed=f"“{escape(shown(name, 40))}”", names=names))
    if not typed:
        return _describe_option(option)
    choices = [Choice(value, label) for value, label in option.choices.items()]
    choice = match_choice("value", choices, typed.removesuffix(" · now"))
    route, reach = await app.dispatch.choose(chat.head, SetOption)
    if route is None:
        raise BridgeError(reach.obstacle)
    outcome = await app.dispatch.run(route, chat.head, SetOption(option.id, choice.value))
    if outcome.kind != "sent":
        raise BridgeError(f"{escape(shown(option.name, 60))} was not changed. {outcome.reason}")
    label, chosen = escape(shown(option.name, 60)), f"**{escape(shown(choice.name, 60))}**"
    await app.teammates.announce(chat.head.id, user_id, f"set {label} to {chosen}.")
    return f"✅ {label} is now {chosen}."
