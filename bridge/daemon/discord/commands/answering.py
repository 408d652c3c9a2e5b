"""Every answer to a command or a press goes through here: private, redacted, and mentioning nobody."""

import asyncio
import contextlib
import io
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import discord
from discord.http import handle_message_parameters
from discord.webhook.async_ import async_context

from bridge.base.redact import redact
from bridge.daemon.discord.history.runner import Upload
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.markdown import code_block, split
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)

TOO_LARGE_ZIPPED = (
    "The file is {size:.1f} MiB even when zipped, and Discord takes {limit:g} here. Fetch it at the desk."
)
MAX_QUOTED_PROMPT = 1500

FAILED = "That failed because of a fault in the bridge. Its log has the details."
REFUSED = "Discord refused the answer: {reason}"
THREAD_NOT_OPEN_YET = (
    "Discord has not opened the thread yet. It will appear in <#{channel}>, and `/status` says what holds it up."
)
UNANSWERABLE_CODES = (10015, 10062, 40060, 50027)  # it expired, or another daemon answered it

NO_MENTIONS = discord.AllowedMentions.none()


def make_view(items: Iterable[discord.ui.Item[Any]]) -> discord.ui.View:
    """Build a view that only displays the items. Their ids decide what handles them."""
    view = discord.ui.View(timeout=None)
    for item in items:
        view.add_item(item)
    view.stop()  # or discord.py would keep every view for ever; `dispatch_component` handles its items
    return view


def make_page_buttons(
    back_label: str, next_label: str, page: int, last_page: int, make_id: Callable[[int], str]
) -> list[discord.ui.Item[Any]]:
    """Build the buttons to the previous and the next page, or none if there is only one page."""
    if not last_page:
        return []
    return [
        discord.ui.Button(label=back_label, custom_id=make_id(page - 1), disabled=page == 0),
        discord.ui.Button(label=next_label, custom_id=make_id(page + 1), disabled=page == last_page),
    ]


def read_menu_choice(interaction: discord.Interaction) -> str:
    """Return the value that was chosen in a menu, or "" if the interaction is not a menu's."""
    data: Mapping[str, Any] = interaction.data or {}
    values: list[str] = data.get("values") or [""]
    return values[0]


def read_form_text(interaction: discord.Interaction) -> str:
    """Return what was typed into a submitted form that has one text field."""
    data: Mapping[str, Any] = interaction.data or {}
    return str(data["components"][0]["component"]["value"])


async def defer(interaction: discord.Interaction) -> None:
    """Acknowledge an interaction with a private "thinking" message.

    Call it before acting: it fails for an interaction that is too old, or that someone else has taken.
    """
    await interaction.response.defer(ephemeral=True, thinking=True)


async def answer(
    interaction: discord.Interaction, text: str, view: discord.ui.View | None = None, file: Upload | None = None
) -> None:
    """Answer privately, in as many messages as the text needs. The text is redacted here; `file` must be already."""
    if file:
        file = await fit_to_limit(file, interaction.filesize_limit)
    parts = split(redact(text))
    for number, part in enumerate(parts, 1):
        extras: dict[str, Any] = {}
        if number == len(parts) and view and view.children:
            extras["view"] = view
        if number == len(parts) and file:
            extras["file"] = discord.File(io.BytesIO(file.data), file.name)
        if _is_thinking(interaction):
            await _replace_thinking(interaction, part, extras)
            continue
        send = interaction.followup.send if interaction.response.is_done() else interaction.response.send_message
        await send(part, ephemeral=True, suppress_embeds=True, allowed_mentions=NO_MENTIONS, **extras)


def _is_thinking(interaction: discord.Interaction) -> bool:
    """Return whether the interaction still shows the "thinking" message of `defer`."""
    was_deferred = interaction.response.type is discord.InteractionResponseType.deferred_channel_message
    return was_deferred and not interaction.extras.get("is_answered")


async def _replace_thinking(interaction: discord.Interaction, text: str, extras: dict[str, Any]) -> None:
    """Edit a deferred answer in place. discord.py's `edit_original_response` cannot turn link previews off."""
    http, flags = interaction.client.http, discord.MessageFlags(ephemeral=True, suppress_embeds=True)
    with handle_message_parameters(text, flags=flags, allowed_mentions=NO_MENTIONS, **extras) as body:
        await async_context.get().edit_original_interaction_response(
            interaction.application_id,
            interaction.token,
            session=interaction._session,
            proxy=http.proxy,
            payload=body.payload,
            multipart=body.multipart,
            files=body.files,
        )
    interaction.extras["is_answered"] = True


@contextlib.asynccontextmanager
async def echo_prompt_on_error(interaction: discord.Interaction, prompt: str | None) -> AsyncIterator[None]:
    """Hand a prompt back with any error in the block, since Discord keeps nothing of a form or a command."""
    try:
        yield
    except BridgeError as error:
        if not prompt:
            raise
        prompt = redact(prompt)
        if len(prompt) > MAX_QUOTED_PROMPT:
            await answer(interaction, f"{error}\nYour prompt is attached.", file=Upload("prompt.txt", prompt.encode()))
        else:
            await answer(interaction, f"{error}\nYour prompt:\n{code_block(prompt)}")


async def answer_failure(interaction: discord.Interaction, error: BaseException) -> None:
    """Tell the user why a command or a button failed, and log any failure that is not a BridgeError."""
    if isinstance(error, discord.HTTPException) and error.code in UNANSWERABLE_CODES:
        log.warning("An interaction had expired or was answered already. Does a second daemon use this channel?")
        return
    if isinstance(error, BridgeError):
        text = str(error)
    else:
        log.error("A command or a button failed", exc_info=error)
        text = REFUSED.format(reason=error.text[:300]) if isinstance(error, discord.HTTPException) else FAILED
    try:
        await answer(interaction, text)
    except discord.HTTPException as refusal:
        log.warning("The failure cannot be reported in Discord: %s", refusal)


async def wait_for_thread_link(app: "App", chat_id: str) -> str:
    """Wait for the chat's thread to be open, and return a link to it, or else why there is none yet."""
    bindings, timings = app.store.bindings, app.timings

    def is_settled(binding: Binding | None) -> bool:
        return bool(binding and binding.thread_id and (binding.state.is_locked or not binding.state.intent))

    def find_hold() -> str | None:
        binding = bindings.get(chat_id)
        return app.link.find_hold(binding.channel_id) if binding else None

    def is_known() -> bool:
        return is_settled(bindings.get(chat_id)) or find_hold() is not None

    await _wait_for_store(app, is_known, timings.name_wait + timings.gap_wait)
    if hold := find_hold():
        return f"⚠️ {hold}"
    binding = bindings.get(chat_id)
    if binding is None or not is_settled(binding):
        return THREAD_NOT_OPEN_YET.format(channel=binding.channel_id if binding else app.settings.discord.channel_id)
    if binding.state.is_locked:
        return f"<#{binding.thread_id}> is locked. Unlock it to go on there."
    return f"<#{binding.thread_id}>"


async def _wait_for_store(app: "App", condition: Callable[[], bool], seconds: float) -> None:
    """Wait up to `seconds` for a condition, checking it whenever the store changes."""
    changed = asyncio.Event()

    def listener(_: str) -> None:
        changed.set()

    app.store.listeners.append(listener)
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await changed.wait()
                    changed.clear()
    finally:
        app.store.listeners.remove(listener)


async def fit_to_limit(file: Upload, limit: int) -> Upload:
    """Return the file, zipped if it has more than `limit` bytes. A BridgeError says that it is too large even so."""
    if len(file.data) <= limit:
        return file
    packed = await asyncio.to_thread(file.to_zip)
    if len(packed.data) > limit:
        raise BridgeError(TOO_LARGE_ZIPPED.format(size=len(packed.data) / 2**20, limit=round(limit / 2**20, 1)))
    return packed
