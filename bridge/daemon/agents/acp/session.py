"""A chat's ACP session with a running agent: opening it, its turns, and the agent's messages."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine

from bridge.cursor.decoding import record, records, string
from bridge.daemon.agents.acp import requests
from bridge.daemon.agents.acp.chat import Ending, HeadlessChat
from bridge.daemon.agents.acp.content import AgentMake, Json, ends_own_turn, is_watch, save_image
from bridge.daemon.agents.acp.offers import SettingOffer, match_choice, read_offers
from bridge.daemon.agents.acp.process import AUTH_REQUIRED, AgentConnection, AgentError, AgentProcess
from bridge.daemon.agents.acp.requests import OpenRequests
from bridge.daemon.protocols import Choice, Setting
from bridge.daemon.workers import Clock, Timings
from bridge.errors import BridgeError

log = logging.getLogger(__name__)

PROTOCOL_VERSION = 1
INITIALIZE_PARAMS = {
    "protocolVersion": PROTOCOL_VERSION,
    "clientCapabilities": {"elicitation": {"form": {}}},
    "clientInfo": {"name": "cursor-bridge", "version": "1"},
}
NO_SUCH_SESSION = (-32002, -32602)  # ACP's code, and Cursor's
MARKED_END_TIMEOUT_FACTOR = 15  # times `agent_settle`, for an agent that usually says when it has stopped working

OTHER_VERSION = (
    "The agent speaks version {version} of the Agent Client Protocol, and the bridge speaks version "
    f"{PROTOCOL_VERSION}. Upgrade cursor-bridge, or use a release of the agent that speaks that."
)
CARRY_OUT_PLAN = "The plan is accepted. Carry it out."
GO_ON = "Write here to go on."
NOT_GIVEN = "The agent was not given that message."
UNREADABLE_REQUEST = "The agent made a request that the bridge cannot read, so it was refused."
SESSION_LEFT_BEHIND = "That session belongs to the worktree."
STILL_WATCHING = "It is still watching a background command."
_FAILING_STOP_REASONS = {
    "refusal": "The model refused to go on.",
    "max_tokens": f"The answer reached the model's limit. {GO_ON}",
    "max_turn_requests": f"The turn reached the agent's limit on requests. {GO_ON}",
}
_WATCHING = "watching"  # as a stop reason of our own


class LiveSession:
    """One chat's session with a running agent, which takes one turn at a time.

    A process has one session, since Cursor's model belongs to the process and its requests name no session.

    A turn usually lasts as long as its prompt. But an agent can also take up work after it has answered the prompt,
    which is then a turn of its own, and Cursor leaves a prompt open while it only watches a background command.
    """

    def __init__(
        self,
        chat: HeadlessChat,
        process: AgentProcess,
        clock: Clock,
        timings: Timings,
        on_unprompted: Callable[[], None],
    ) -> None:
        self._chat, self._clock, self._timings, self._on_unprompted = chat, clock, timings, on_unprompted
        self._connection = AgentConnection(process, self._handle)
        self._id = ""  # until it is set, updates are the history of a session that is being loaded
        self._turn: asyncio.Task[None] | None = None
        self._open_prompt: asyncio.Task[Json] | None = None
        self._ended_at = 0.0
        self._is_cancelled = self._is_replaced = False
        self._cut_off_reason = ""  # why the bridge, and not the user, has cancelled the turn
        self._was_answered = False  # the agent had ended the turn before that
        self._has_marked_end = False  # the agent has said that it has stopped working, and has done nothing since
        self._closing: asyncio.Task[None] | None = None
        self._preparing: asyncio.Task[None] | None = None
        self.preparation: Callable[[], Coroutine[None, None, None]] | None = None  # opens the next turn, once
        self.requests = OpenRequests(chat)
        self.offers: dict[Setting, SettingOffer] = {}
        self.takes_images = False
        self.load_error = ""  # why, in the agent's words
        self.last_activity_at = clock.monotonic()

    @property
    def is_busy(self) -> bool:
        """Whether a turn is under way."""
        return self._turn is not None and not self._turn.done()

    @property
    def is_watching(self) -> bool:
        """Whether the turn is over, but the agent keeps its prompt open for a background command."""
        return not self.is_busy and self._open_prompt is not None and not self._open_prompt.done()

    @property
    def has_background_work(self) -> bool:
        """Whether ending the idle agent could cut off a command that it has left running."""
        return self.is_watching or self._chat.background_commands > 0

    def is_silent_since(self, moment: float) -> bool:
        """Whether a turn is under way, waits for no answer, and has shown no activity since that monotonic time."""
        return self.is_busy and not self.requests.is_waiting and self.last_activity_at < moment

    def describe_turn(self, stalled_since: float) -> str:
        """Say what the turn under way is doing, in words that follow the chat's name."""
        if self.requests.is_waiting:
            return "waits for your answer in Discord"
        return "shows no sign of life" if self.is_silent_since(stalled_since) else "is working"

    @property
    def is_gone(self) -> bool:
        """Whether the agent has exited or is being ended."""
        return self._connection.is_closed or self._closing is not None

    # Opening

    async def open(self, is_last_try: bool, check_make: Callable[[], None]) -> None:
        """Load the chat's session, or else begin one. Then bring it to the chat's model and mode.

        A load that fails for no clear reason raises, so that a fresh process can try, unless this is the last try.
        `check_make` raises if this agent must not have the chat.
        """
        chat_record = self._chat.record
        capabilities = await self._initialize()
        check_make()
        self.takes_images = bool(record(capabilities.get("promptCapabilities")).get("image"))
        params: Json = {"cwd": chat_record.head.workspace, "mcpServers": []}
        result = None
        if chat_record.has_moved and not self._chat.make.can_move_session:
            self.load_error = SESSION_LEFT_BEHIND
        elif chat_record.session_ids and capabilities.get("loadSession") and not chat_record.has_lost_history:
            result = await self._load(params, is_last_try)
        if result is None:
            result = await self._request_with_retry("session/new", params)
            chat_record.session_ids.append(string(result.get("sessionId")))
            chat_record.has_lost_history = bool(chat_record.length)
            chat_record.reported_cost = 0
        chat_record.has_moved = False
        self._id, self.offers = chat_record.session_ids[-1], read_offers(result)
        self._chat.take_options(result)
        for setting, offer in self.offers.items():
            # Cursor remembers only the model that was last chosen in any session.
            own = chat_record.settings.get(setting)
            if own and own != offer.current and any(choice.value == own for choice in offer.choices):
                await self.choose(setting, own)
            else:
                chat_record.settings[setting] = offer.current
        await self._restore_options()

    async def _initialize(self) -> Json:
        """Agree on the protocol, learn the agent's make, and return its capabilities."""
        hello = await self._connection.request("initialize", INITIALIZE_PARAMS)
        if (version := hello.get("protocolVersion")) != PROTOCOL_VERSION:
            raise BridgeError(OTHER_VERSION.format(version=str(version)[:20]))
        self._chat.make = self._connection.make = AgentMake.from_initialize(hello)
        return record(hello.get("agentCapabilities"))

    async def _load(self, params: Json, is_last_try: bool) -> Json | None:
        """Return the loaded session, or None if a new one has to take its place."""
        self._connection.process.is_replaying = True
        try:
            session_id = self._chat.record.session_ids[-1]
            return await self._request_with_retry("session/load", {"sessionId": session_id, **params})
        except AgentError as error:
            would_new_one_fail = error.code in (None, AUTH_REQUIRED) or error.is_offline
            if would_new_one_fail or not (is_last_try or error.code in NO_SUCH_SESSION):
                raise
            self.load_error = str(error)
            return None
        finally:
            await self._wait_until_quiet()
            self._connection.process.is_replaying = False

    async def _request_with_retry(self, method: str, params: Json) -> Json:
        """Make a request, and again after a pause if the agent refuses it for what may be a passing reason."""
        try:
            return await self._connection.request(method, params)
        except AgentError as error:
            if error.code in (None, AUTH_REQUIRED):
                raise
        await asyncio.sleep(self._timings.agent_retry)
        return await self._connection.request(method, params)

    async def choose(self, setting: Setting, typed: str) -> Choice:
        """Switch the agent to the model or mode that `typed` names, and return that choice."""
        offer = self.offers.get(setting)
        choice = match_choice(setting, offer.choices if offer else (), typed)
        assert offer
        method, params = offer.encode_request(choice.value)
        self._chat.take_options(await self._connection.request(method, {"sessionId": self._id, **params}))
        self._chat.record.settings[setting] = choice.value
        return choice

    async def set_option(self, option_id: str, value: str) -> None:
        """Give one of the agent's other options, such as effort, that value."""
        params = {"sessionId": self._id, "configId": option_id, "value": value}
        result = await self._connection.request("session/set_config_option", params)
        self._chat.choose_option(option_id, value)
        self._chat.take_options(result)

    async def _restore_options(self) -> None:
        """Choose again what the user had chosen, where the agent still offers it."""
        for option in self._chat.record.options:
            value = self._chat.record.chosen_options.get(option.id, option.current)
            if value != option.current and value in option.choices:
                try:
                    await self.set_option(option.id, value)
                except AgentError as error:  # which must not keep the chat from ever starting
                    log.warning("The agent of chat %s refuses its option %s: %s", self._chat.id, option.id, error)

    # Turns

    def prompt(self, blocks: list[Json], saving: Awaitable[object], no_checkpoint: str, includes_summary: bool) -> None:
        """Begin a turn, while none is under way. The agent gets the prompt once `saving` is done.

        If `no_checkpoint` gives a reason why the folder could not be saved, the user is asked first.
        """
        self._begin_turn(self._prompt_when_ready(blocks, saving, no_checkpoint, includes_summary))

    async def cancel(self, is_replaced: bool = False) -> None:
        """End the turn, by force if the agent will not. One that a new prompt replaces is not recorded as stopped."""
        work = self._turn if self.is_busy else self._open_prompt
        if work is None or work.done():
            return
        self._is_cancelled, self._is_replaced = True, is_replaced
        self.last_activity_at = self._clock.monotonic()
        if self._preparing:
            self._preparing.cancel()
        self._connection.notify("session/cancel", {"sessionId": self._id})
        self.requests.cancel_all()  # only now, or the agent would ask again
        try:
            await asyncio.wait([work], timeout=self._timings.agent_cancel)
            if not work.done():
                await self.close()
        except asyncio.CancelledError:
            self._is_replaced = False  # no prompt will follow, so the turn must record its own end
            raise
        self._ended_at = self._clock.monotonic()

    async def cut_off(self, reason: str) -> None:
        """Cancel the turn, and record it as cut off for that reason, unless the user has already stopped it."""
        if self._is_replaced or not self._is_cancelled:
            self._cut_off_reason = reason
            is_prompt_over = self._open_prompt is not None and self._open_prompt.done()
            self._was_answered = is_prompt_over and not self.requests.was_plan_accepted
        await self.cancel()

    async def close(self, reason: str = "") -> None:
        """End the agent and its children. A turn that is under way is recorded as cut off for that reason."""
        self._closing = self._closing or asyncio.create_task(self._close(reason))
        await asyncio.shield(self._closing)

    async def _close(self, reason: str) -> None:
        if self._turn and not self._turn.done():
            self._turn.cancel()
            await asyncio.wait([self._turn])
            self._end_turn("failed", reason, is_cut_off=True)
        self._chat.background_commands = 0
        await self._connection.close()

    def _begin_turn(self, work: Coroutine[None, None, str]) -> None:
        self._is_cancelled = self._is_replaced = self._has_marked_end = False
        self.last_activity_at = self._clock.monotonic()
        self._turn = asyncio.create_task(self._run_turn(work))

    async def _run_turn(self, work: Awaitable[str]) -> None:
        """Wait for `work`, which returns a stop reason, and record how the turn ended."""
        try:
            stop_reason = await work
            while self.requests.was_plan_accepted and not self._is_cancelled:
                stop_reason = await self._build_plan()
        except AgentError as error:
            self._chat.was_refused = error.code == AUTH_REQUIRED
            if error.code not in (None, AUTH_REQUIRED):  # its model has failed, and the session keeps the prompt
                self._chat.show_prompt()
            self._end_turn("failed", f"{error} {GO_ON}", is_cut_off=error.code is None)
        except BridgeError as error:
            self._end_turn("failed", str(error))
        else:
            if stop_reason == "cancelled":
                self._end_turn("stopped", "")
            elif stop_reason in _FAILING_STOP_REASONS:
                self._chat.show_prompt()
                self._end_turn("failed", _FAILING_STOP_REASONS[stop_reason])
            else:
                self._end_turn("finished", STILL_WATCHING if stop_reason == _WATCHING else "")

    async def _prompt_when_ready(
        self, blocks: list[Json], saving: Awaitable[object], no_checkpoint: str, includes_summary: bool
    ) -> str:
        await saving
        await self._run_preparation()
        if no_checkpoint and not self._is_cancelled and not await self._ask_to_start(no_checkpoint):
            self._chat.remark(NOT_GIVEN)
            self._chat.was_refused = True
            return "cancelled"
        if includes_summary and not self._is_cancelled:
            self._chat.record.has_lost_history = False
            self._chat.touch()
        return await self._run_prompt_with_note(blocks)

    async def _run_preparation(self) -> None:
        """Do what must come before the agent gets its prompt, such as setting up a worktree. A stop ends it."""
        prepare, self.preparation = self.preparation, None
        if prepare and not self._is_cancelled:
            self._preparing = asyncio.create_task(prepare())
            try:
                await self._preparing
            except asyncio.CancelledError:
                if self._closing or not self._is_cancelled:
                    raise

    async def _run_prompt_with_note(self, blocks: list[Json]) -> str:
        """Run a prompt, followed by any note that waits for the agent. A slash command must go alone."""
        note, words = self._chat.record.note_for_agent, string(blocks[0].get("text"))
        if not note or self._is_cancelled or self._chat.is_command(words):
            return await self._run_prompt(blocks)
        stop_reason = await self._run_prompt([{"type": "text", "text": f"{words}\n\n{note}"}, *blocks[1:]])
        self._chat.record.note_for_agent = ""
        return stop_reason

    async def _ask_to_start(self, cause: str) -> bool:
        async def read() -> requests.AgentRequest:
            return requests.NoCheckpoint(cause)

        self._chat.is_asking_to_start = True
        try:
            result = await self.requests.put(read()) or {}
        finally:
            self._chat.is_asking_to_start = False
        self._chat.may_skip_checkpoint = result.get("place") == requests.NoCheckpoint.ALWAYS_START
        return result.get("place") in (requests.NoCheckpoint.START, requests.NoCheckpoint.ALWAYS_START)

    async def _build_plan(self) -> str:
        """Have Cursor carry out a plan, since accepting one only ends its turn."""
        self.requests.was_plan_accepted = False
        if "mode" in self.offers and any(choice.value == "agent" for choice in self.offers["mode"].choices):
            await self.choose("mode", "agent")
        return await self._run_prompt([{"type": "text", "text": CARRY_OUT_PLAN}])

    async def _run_prompt(self, blocks: list[Json]) -> str:
        if self._is_cancelled:  # before the agent had anything to cancel
            return "cancelled"
        self._open_prompt = asyncio.create_task(
            self._connection.request("session/prompt", {"sessionId": self._id, "prompt": blocks})
        )
        # Nothing awaits a prompt that fails while its agent only watches.
        self._open_prompt.add_done_callback(lambda prompt: prompt.cancelled() or prompt.exception())
        return await self._follow_prompt(self._open_prompt)

    async def _follow_prompt(self, prompt: asyncio.Task[Json]) -> str:
        """Return the stop reason, once the agent has answered the prompt or only watches a background command."""
        while True:
            await asyncio.wait([prompt], timeout=self._timings.agent_trailing)
            if prompt.done():
                break
            has_only_watches = all(map(is_watch, self._chat.list_running_calls()))
            is_only_watching = self._chat.open_watches and has_only_watches and not self._is_cancelled
            if is_only_watching and not self.requests.is_waiting and self._has_been_silent(self._timings.agent_settle):
                return _WATCHING
        stop_reason, answered_at = string(prompt.result().get("stopReason")), self._chat.record.length
        self.last_activity_at = self._clock.monotonic()
        await self._wait_until_quiet()
        has_gone_on = self.requests.is_waiting or self._chat.list_running_calls(since=answered_at)
        if has_gone_on and stop_reason != "cancelled":
            return await self._follow_own_work(answered_at)
        return stop_reason

    async def _follow_own_work(self, since: int) -> str:
        """Return a stop reason once work that no prompt began is over. Its calls are those from position `since` on."""
        while not self._connection.is_closed:
            await asyncio.sleep(self._timings.agent_quiet)
            has_only_watches = all(map(is_watch, self._chat.list_running_calls(since)))
            if self.requests.is_waiting:
                self.last_activity_at = self._clock.monotonic()
            elif self._has_marked_end or (has_only_watches and self._has_been_silent(self._find_settle_seconds())):
                return "cancelled" if self._is_cancelled else "end_turn"
        raise AgentError(await self._connection.process.explain_end())

    def _find_settle_seconds(self) -> float:
        """Return how long a silence must last to count as the end of work that no prompt began."""
        if self._is_cancelled:
            return self._timings.agent_trailing
        if self._chat.make.marks_end_of_own_turn and self._chat.has_calls():  # so its silence is a model at work
            return self._timings.agent_settle * MARKED_END_TIMEOUT_FACTOR
        return self._timings.agent_settle

    def _has_been_silent(self, seconds: float) -> bool:
        return self._clock.monotonic() - self.last_activity_at >= seconds

    async def _wait_until_quiet(self) -> None:
        """Wait for the updates that trail an answer, which must not pass for work on the next prompt."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._timings.agent_cancel / 2):
                last_activity_at = None
                while last_activity_at != self.last_activity_at:
                    last_activity_at = self.last_activity_at
                    await asyncio.sleep(self._timings.agent_quiet)

    def _end_turn(self, ending: Ending, reason: str, is_cut_off: bool = False) -> None:
        self._ended_at = self._clock.monotonic()
        self.requests.was_plan_accepted = False
        self.requests.cancel_all()
        if self._is_replaced:
            self._chat.cancel_calls()
        elif self._cut_off_reason and not (self._was_answered and ending == "finished"):
            self._chat.cut_off(self._cut_off_reason)  # whatever stop reason the agent gives for a cancelled turn
        elif self._is_cancelled and ending == "failed":
            self._chat.end("stopped")
        elif is_cut_off:
            self._chat.cut_off(reason)
        else:
            self._chat.end(ending, reason)

    def _note_work(self, may_trail: bool) -> bool:
        """Begin a turn if the agent works outside one. Returns whether that work is wanted.

        Just after a turn's end, whatever `may_trail` still belongs to it, and after a stop nothing is wanted.
        """
        self._has_marked_end = False
        if self.is_busy:
            return not self._is_cancelled
        is_soon = self._clock.monotonic() - self._ended_at < self._timings.agent_trailing
        if self._turn is None or self.is_gone or (self._is_cancelled and (is_soon or self.is_watching)):
            return False
        if self.is_watching or not (may_trail and is_soon):
            self._chat.begin_unprompted()
            if self._open_prompt and self.is_watching:
                self._begin_turn(self._follow_prompt(self._open_prompt))
            else:
                self._begin_turn(self._follow_own_work(self._chat.record.length))
            self._on_unprompted()
        return True

    # The agent's messages

    async def _handle(self, method: str, params: Json) -> Json | None:
        """Handle a request or notification from the agent. Returns its result, or None for an unknown method."""
        self.last_activity_at = self._clock.monotonic()
        if method in requests.REQUEST_METHODS:
            return await self._handle_request(method, params) or requests.encode_cancellation(method)
        update = record(params.get("update"))
        if update.get("sessionUpdate") == "available_commands_update" and self._id in ("", params.get("sessionId")):
            self._chat.take_commands(update)  # it comes while the session opens, or just after
        if method == "session/update" and (self._turn is None or params.get("sessionId") != self._id):
            return {}
        self._has_marked_end |= ends_own_turn(method, params)
        if method == "session/update":
            self._handle_update(record(params.get("update")))
        elif method == "cursor/update_todos":
            if self._note_work(may_trail=True):
                todos, call_id = records(params.get("todos")), string(params.get("toolCallId"))
                self._chat.apply_todos(todos, bool(params.get("merge")), call_id)
        elif method == "cursor/generate_image":
            if (path := string(params.get("filePath"))) and self._note_work(may_trail=True):
                self._chat.add_link(path)
        elif method != "cursor/task":  # like the two above, a notification that Cursor sends as a request
            return None
        return {}

    async def _handle_request(self, method: str, params: Json) -> Json | None:
        """Show a request to the user, and return their result for it, or None if it is cancelled."""
        if method == requests.ELICITATION and params.get("mode", "form") != "form":  # which we have not offered
            return None
        if not self._note_work(may_trail=False):
            return None
        try:
            return await self.requests.put(self._read_request(method, params))
        except asyncio.CancelledError:
            return None  # the agent has withdrawn it, and Cursor can take an error for a yes
        except Exception:
            log.exception("A request of chat %s cannot be read", self._chat.id)
            self._chat.remark(UNREADABLE_REQUEST)
            return None

    async def _read_request(self, method: str, params: Json) -> requests.AgentRequest:
        request = record(params.get("toolCall"))
        if method == requests.PERMISSION and request.get("kind") in (None, "other"):
            await asyncio.sleep(self._timings.agent_quiet)  # opencode sends such a call's arguments just after it asks
        call, workspace = self._chat.find_call(request), self._chat.record.head.workspace or ""
        return await asyncio.to_thread(requests.decode_request, method, params, call, workspace)

    def _handle_update(self, update: Json) -> None:
        kind, content = update.get("sessionUpdate"), record(update.get("content"))
        if kind == "agent_message_chunk" and content.get("type") in ("image", "resource_link"):
            self._handle_file(content)
        text = string(content.get("text"))
        has_words = kind in ("agent_message_chunk", "agent_thought_chunk") and text.strip()
        if has_words or kind in ("tool_call", "plan"):
            self._note_work(may_trail=kind != "tool_call")
        chosen: dict[str, str] = {setting: offer.current for setting, offer in read_offers(update).items()}
        if mode := string(update.get("currentModeId")):
            chosen = {"mode": mode}
        if chosen:
            self._chat.record.settings.update(chosen)
            self._chat.touch()
        self._chat.apply_update(update)

    def _handle_file(self, content: Json) -> None:
        """Link to a file or a picture that is part of the agent's message."""
        if not self._note_work(may_trail=True):
            return
        try:
            target = string(content.get("uri"))
            if content.get("type") == "image":
                target = str(save_image(content, self._chat.record.head.workspace or ""))
            self._chat.add_link(target)
        except BridgeError as error:
            self._chat.remark(str(error))
