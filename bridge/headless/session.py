"""A chat's live agent: its session, its one prompt at a time, and its end."""

import asyncio
import contextlib
from collections.abc import Mapping

from bridge.clock import Clock
from bridge.cursor.decoding import record, records, string
from bridge.headless import requests
from bridge.headless.calls import Json
from bridge.headless.chat import Ending, HeadlessChat
from bridge.headless.options import Offer, match_choice, read_offers
from bridge.headless.peer import AUTH_REQUIRED, NO_SERVICE, AgentError, Peer
from bridge.headless.process import AgentProcess
from bridge.live import Choice, Setting
from bridge.sync.timings import Timings

HELLO = {"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": {"name": "cursor-bridge", "version": "1"}}
BUILD = "The plan is accepted. Carry it out."
GO_ON = "Write here to go on."
_CUT_SHORT = {
    "refusal": "The model refused to go on.",
    "max_tokens": f"The answer reached the model's limit. {GO_ON}",
    "max_turn_requests": f"The turn reached the agent's limit on requests. {GO_ON}",
}


class LiveSession:
    """A process has one session, since Cursor's model belongs to the process and its requests name no session."""

    def __init__(self, chat: HeadlessChat, process: AgentProcess, clock: Clock, timings: Timings) -> None:
        self._chat, self._clock, self._timings = chat, clock, timings
        self._peer = Peer(process, self._handle)
        self._id = ""  # until it is set, updates are the history of a session that is being loaded
        self._turn: asyncio.Task[None] | None = None
        self._is_cancelled = self._is_replaced = False
        self._listening = asyncio.create_task(self._peer.until_gone())
        self._closing: asyncio.Task[None] | None = None
        self.requests = requests.Requests(chat)
        self.offers: dict[Setting, Offer] = {}
        self.takes_images = False
        self.has_lost_past = False  # the chat has turns that this session knows nothing of
        self.heard_at = clock.monotonic()

    @property
    def is_busy(self) -> bool:
        return self._turn is not None and not self._turn.done()

    def is_silent_since(self, moment: float) -> bool:
        return self.is_busy and not self.requests.list_kinds() and self.heard_at < moment

    @property
    def is_gone(self) -> bool:
        return self._listening.done() or self._closing is not None

    async def open(self) -> None:
        """Load the chat's session, or else begin one. Then bring it to the chat's model and mode."""
        kept = self._chat.record
        abilities = record((await self._peer.ask("initialize", HELLO)).get("agentCapabilities"))
        self.takes_images = bool(record(abilities.get("promptCapabilities")).get("image"))
        place: Json = {"cwd": kept.head.workspace, "mcpServers": []}
        result = await self._load(place) if kept.session_ids and abilities.get("loadSession") else None
        if result is None:
            result = await self._peer.ask("session/new", place)
            kept.session_ids.append(string(result.get("sessionId")))
            self.has_lost_past = bool(kept.length)
        self._id, self.offers = kept.session_ids[-1], read_offers(result)
        for setting, offer in self.offers.items():
            # Cursor remembers only the model that was last chosen in any session.
            own = kept.settings.get(setting)
            if own and own != offer.current and any(choice.value == own for choice in offer.choices):
                await self.choose(setting, own)
            else:
                kept.settings[setting] = offer.current

    async def _load(self, place: Json) -> Json | None:
        """None if the agent no longer has the session."""
        self._peer.process.is_replaying = True
        try:
            return await self._peer.ask("session/load", {"sessionId": self._chat.record.session_ids[-1], **place})
        except AgentError as error:
            if error.code in (None, AUTH_REQUIRED) or str(error) == NO_SERVICE:
                raise
            return None
        finally:
            await self._until_quiet()
            self._peer.process.is_replaying = False

    async def choose(self, setting: Setting, typed: str) -> Choice:
        offer = self.offers.get(setting)
        choice = match_choice(setting, offer.choices if offer else (), typed)
        assert offer
        method, params = offer.write_request(choice.value)
        await self._peer.ask(method, {"sessionId": self._id, **params})
        self._chat.record.settings[setting] = choice.value
        return choice

    def prompt(self, blocks: list[Json]) -> None:
        """Call only while it is not busy, since a second prompt cancels the first."""
        self._is_cancelled = self._is_replaced = self.has_lost_past = False
        self.heard_at = self._clock.monotonic()
        self._turn = asyncio.create_task(self._take_turn(blocks))

    async def cancel(self, is_replaced: bool = False) -> None:
        """End the turn, by force if the agent will not. One that a new prompt replaces is not recorded as stopped."""
        if self._turn is None or self._turn.done():
            return
        self._is_cancelled, self._is_replaced = True, is_replaced
        await self._peer.tell("session/cancel", {"sessionId": self._id})
        self.requests.cancel_all()  # only now, or the agent would ask again
        if not (await asyncio.wait([self._turn], timeout=self._timings.agent_cancel))[0]:
            await self.close()

    async def close(self, reason: str = "") -> None:
        """End the agent and its children. A turn that this cuts off has failed for that reason."""
        self._closing = self._closing or asyncio.create_task(self._close(reason))
        await asyncio.shield(self._closing)

    async def _close(self, reason: str) -> None:
        if self._turn and not self._turn.done():
            self._turn.cancel()
            await asyncio.wait([self._turn])
            self._end(*(("stopped", "") if self._is_cancelled else ("failed", reason)))
        await self._peer.close()

    async def _take_turn(self, blocks: list[Json]) -> None:
        try:
            stop_reason = await self._run_prompt(blocks)
            while self.requests.was_plan_accepted and not self._is_cancelled:  # accepting a plan only ends its turn
                self.requests.was_plan_accepted = False
                if "mode" in self.offers and any(choice.value == "agent" for choice in self.offers["mode"].choices):
                    await self.choose("mode", "agent")
                stop_reason = await self._run_prompt([{"type": "text", "text": BUILD}])
        except AgentError as error:
            self._end(*(("stopped", "") if self._is_cancelled else ("failed", f"{error} {GO_ON}")))
        else:
            reason = _CUT_SHORT.get(stop_reason, "")
            self._end("stopped" if stop_reason == "cancelled" else "failed" if reason else "finished", reason)

    async def _run_prompt(self, blocks: list[Json]) -> str:
        if self._is_cancelled:  # between two prompts, where the agent had nothing to cancel
            return "cancelled"
        result = await self._peer.ask("session/prompt", {"sessionId": self._id, "prompt": blocks})
        self.heard_at = self._clock.monotonic()
        await self._until_quiet()
        return string(result.get("stopReason"))

    async def _until_quiet(self) -> None:
        """Updates can trail an answer, and must not pass for work on the next prompt."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._timings.agent_cancel / 2):
                heard_at = None
                while heard_at != self.heard_at:
                    heard_at = self.heard_at
                    await asyncio.sleep(self._timings.agent_quiet)

    def _end(self, ending: Ending, reason: str) -> None:
        self.requests.was_plan_accepted = False
        self.requests.cancel_all()
        if self._is_replaced:
            self._chat.cancel_calls()
        else:
            self._chat.end(ending, reason)

    async def _handle(self, method: str, params: Json) -> Json | None:
        self.heard_at = self._clock.monotonic()
        if method in requests.METHODS:
            is_wanted = self.is_busy and not self._is_cancelled
            return {"outcome": await self.requests.put(method, params) if is_wanted else requests.CANCELLED}
        if method == "session/update":
            if self._turn and params.get("sessionId") == self._id:
                self._take_update(record(params.get("update")))
        elif method == "cursor/update_todos":
            if self.is_busy:
                self._chat.take_todos(records(params.get("todos")), bool(params.get("merge")))
        elif method not in ("cursor/task", "cursor/generate_image"):  # notifications, which Cursor sends as requests
            return None
        return {}

    def _take_update(self, update: Json) -> None:
        chosen: Mapping[str, str] = {setting: offer.current for setting, offer in read_offers(update).items()}
        if mode := string(update.get("currentModeId")):
            chosen = {"mode": mode}
        if chosen:
            self._chat.record.settings.update(chosen)
            self._chat.touch()
        self._chat.take_update(update)
