"""Each way in which an agent asks the user something, and the open requests. Nothing is answered by default."""

import asyncio
import math
import uuid
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field, replace

from bridge.base.model import Ask, Option, Question, Response
from bridge.cursor.decoding import array, first_string, record, records, string
from bridge.daemon.agents.acp.chat import HeadlessChat
from bridge.daemon.agents.acp.content import Json
from bridge.daemon.agents.acp.permissions import describe_permission, limit_ask
from bridge.daemon.protocols import Answer, Choose, Decision, Reject
from bridge.errors import BridgeError

PERMISSION, ELICITATION = "session/request_permission", "elicitation/create"
CURSOR_QUESTION, CURSOR_PLAN = "cursor/ask_question", "cursor/create_plan"
REQUEST_METHODS = (PERMISSION, ELICITATION, CURSOR_QUESTION, CURSOR_PLAN)

PLAN_REJECTED = "The user rejected this plan. Wait for their next message."
START_ANYWAY = "Start anyway"
NOT_OFFERED = "The agent does not offer that answer."
ANSWER_REQUIRED = "“{prompt}” needs an answer."
BAD_VALUE = "The answer to “{prompt}” must be {rule}."

_YES_AND_NO = Option("Yes", "allow_once"), Option("No", "reject_once")

NOT_OPEN = "The agent is no longer waiting for that."


def encode_cancellation(method: str) -> Json:
    """Return the result for a request that the user never answered."""
    return {"action": "cancel"} if method == ELICITATION else {"outcome": {"outcome": "cancelled"}}


class AgentRequest:
    """An agent's request to the user. Each `encode_` method returns its JSON-RPC result, or raises a BridgeError."""

    ask: Ask
    call: Json  # the agent's `toolCallId`, and whatever else the request says of that call
    is_from_agent = True

    def encode_choice(self, index: int) -> Json:
        """Return the result that chooses one of `ask.options`."""
        raise BridgeError(NOT_OFFERED)

    def encode_answers(self, responses: Sequence[Response]) -> Json:
        """Return the result that answers `ask.questions`."""
        raise BridgeError(NOT_OFFERED)

    def encode_rejection(self) -> Json:
        """Return the result that refuses it this once, or that cancels it if no single option does so."""
        index = self.ask.find_only("reject_once")
        return encode_cancellation(PERMISSION) if index is None else self.encode_choice(index)


def decode_request(method: str, params: Json, call: Json, workspace: str) -> AgentRequest:
    """Decode an agent's request. `call` is the running call that it is about, if any. It may read a file."""
    if method == ELICITATION:
        return Elicitation(params)
    if method == CURSOR_QUESTION:
        return _CursorQuestions(params)
    if method == CURSOR_PLAN:
        return _CursorPlan(params)
    if record(record(params.get("toolCall")).get("_meta")).get("qwenQuestions"):
        return _QwenQuestions(params)
    return _PermissionRequest(params, describe_permission(params, call, workspace))


class _PermissionRequest(AgentRequest):
    """A request to run a call or to carry out a plan, with the agent's own options."""

    def __init__(self, params: Json, ask: Ask) -> None:
        self.ask, self.call, self._options = ask, record(params.get("toolCall")), records(params.get("options"))

    def encode_choice(self, index: int) -> Json:
        return {"outcome": {"outcome": "selected", "optionId": self._options[index].get("optionId")}}


class _QwenQuestions(AgentRequest):
    """qwen asks its questions as a request for permission, and wants the answers beside the outcome."""

    def __init__(self, params: Json) -> None:
        call = record(params.get("toolCall"))
        self.call = {"toolCallId": call.get("toolCallId")}
        self._option_ids = {string(each.get("kind")): each.get("optionId") for each in records(params.get("options"))}
        questions = tuple(
            Question(
                string(each.get("question")),
                tuple(string(option.get("label")) for option in records(each.get("options"))),
                allow_multiple=bool(each.get("multiSelect")),
                descriptions=tuple(string(option.get("description")) for option in records(each.get("options"))),
                takes_text=True,
            )
            for each in records(call["_meta"]["qwenQuestions"])
        )
        self.ask = Ask("question", "", is_open=True, questions=questions)

    def encode_answers(self, responses: Sequence[Response]) -> Json:
        answers = {
            str(number): _format_response(question, response)
            for number, (question, response) in enumerate(zip(self.ask.questions, responses, strict=True))
        }
        return {"outcome": {"outcome": "selected", "optionId": self._option_ids.get("allow_once")}, "answers": answers}

    def encode_rejection(self) -> Json:
        return {"outcome": {"outcome": "selected", "optionId": self._option_ids.get("reject_once")}}


class _CursorQuestions(AgentRequest):
    """Cursor's `cursor/ask_question`, which takes only the options that it offers."""

    def __init__(self, params: Json) -> None:
        self.call, self._asked = {"toolCallId": params.get("toolCallId")}, records(params.get("questions"))
        questions = tuple(
            Question(
                string(each.get("prompt")),
                tuple(first_string(option, ("label", "id")) for option in records(each.get("options"))),
                allow_multiple=bool(each.get("allowMultiple")),
            )
            for each in self._asked
        )
        self.ask = Ask("question", string(params.get("title")), is_open=True, questions=questions)

    def encode_answers(self, responses: Sequence[Response]) -> Json:
        answers = []
        for asked, response in zip(self._asked, responses, strict=True):
            options = records(asked.get("options"))
            chosen = [options[index].get("id") for index in response.picks]
            answers.append({"questionId": asked.get("id"), "selectedOptionIds": chosen})
        return {"outcome": {"outcome": "answered", "answers": answers}}

    def encode_rejection(self) -> Json:
        return {"outcome": {"outcome": "skipped", "reason": "The user chose none of the options."}}


class _CursorPlan(AgentRequest):
    """Cursor's `cursor/create_plan`. Accepting it only ends the turn."""

    def __init__(self, params: Json) -> None:
        self.call = {"toolCallId": params.get("toolCallId")}
        self.ask = Ask("plan", first_string(params, ("plan", "overview", "name")), is_open=True, options=_YES_AND_NO)

    def encode_choice(self, index: int) -> Json:
        if self.ask.options[index].rejects:
            return {"outcome": {"outcome": "rejected", "reason": PLAN_REJECTED}}
        return {"outcome": {"outcome": "accepted"}}


# Forms


@dataclass(frozen=True, slots=True)
class _FormChoice:
    value: object
    label: str
    description: str = ""


@dataclass(frozen=True, slots=True)
class _FormField:
    """One property of an elicitation's schema."""

    key: str
    schema: Json
    choices: list[_FormChoice]
    text_key: str  # of the property that takes the user's own words, if any

    def to_question(self, is_optional: bool) -> Question:
        """Return the question that asks for this property."""
        return Question(
            _format_field_prompt(self.key, self.schema),
            tuple(choice.label for choice in self.choices),
            allow_multiple=self.schema.get("type") == "array",
            descriptions=tuple(choice.description for choice in self.choices),
            takes_text=bool(self.text_key),
            is_optional=is_optional,
        )


def _decode_field(key: str, properties: dict[str, Json]) -> _FormField:
    schema = properties[key]
    choices, text_key = _list_form_choices(schema), ""
    if f"{key}_custom" in properties:
        text_key = f"{key}_custom"
    elif not choices and schema.get("type") in ("string", "number", "integer"):
        text_key = key
    return _FormField(key, schema, choices, text_key)


class Elicitation(AgentRequest):
    """ACP's `elicitation/create`: a form, given as a flat JSON schema. One with no fields asks for a yes or a no."""

    def __init__(self, params: Json) -> None:
        self.call = {"toolCallId": params.get("toolCallId")}
        schema, message = record(params.get("requestedSchema")), string(params.get("message"))
        properties = {key: record(each) for key, each in record(schema.get("properties")).items()}
        # Claude follows each menu with a text field, for an answer that the menu lacks.
        keys = [
            key for key in properties if not (key.endswith("_custom") and key.removesuffix("_custom") in properties)
        ]
        required = array(schema.get("required"))
        self._fields = [_decode_field(key, properties) for key in keys]
        questions = [entry.to_question(is_optional=entry.key not in required) for entry in self._fields]
        if len(keys) == 1 and message:
            (only,) = self._fields
            if only.text_key != only.key and not only.schema.get("description"):  # it has only a heading
                questions = [replace(questions[0], prompt=message)]
        if questions:
            heading = "" if questions[0].prompt == message else message
            self.ask = Ask("question", heading, is_open=True, questions=tuple(questions))
        else:
            self.ask = Ask("approval", "", is_open=True, title=message, options=_YES_AND_NO)

    def encode_choice(self, index: int) -> Json:
        return self.encode_rejection() if self.ask.options[index].rejects else {"action": "accept", "content": {}}

    def encode_answers(self, responses: Sequence[Response]) -> Json:
        content: Json = {}
        for entry, question, response in zip(self._fields, self.ask.questions, responses, strict=True):
            if picked := [entry.choices[index].value for index in response.picks]:
                content[entry.key] = picked if question.allow_multiple else picked[0]
            if question.allow_multiple and picked:
                _check_range(len(picked), entry.schema, "minItems", "maxItems", question, " of the options")
            if response.text and entry.text_key == entry.key:
                content[entry.key] = _parse_form_value(response.text, entry.schema, question)
            elif response.text:
                content[entry.text_key] = response.text
        return {"action": "accept", "content": content}

    def encode_rejection(self) -> Json:
        return {"action": "decline"}


def _format_field_prompt(key: str, schema: Json) -> str:
    title, description = string(schema.get("title")), string(schema.get("description"))
    if title and description and title.casefold() not in description.casefold():
        return f"{title}: {description}"
    return description or title or key


def _list_form_choices(schema: Json) -> list[_FormChoice]:
    if schema.get("type") == "boolean":
        return [_FormChoice(True, "Yes"), _FormChoice(False, "No")]
    if schema.get("type") == "array":
        schema = record(schema.get("items"))
    choices = []
    for each in records(schema.get("oneOf")) or records(schema.get("anyOf")):
        value = each.get("const")
        choices.append(_FormChoice(value, string(each.get("title")) or str(value), string(each.get("description"))))
    return choices or [_FormChoice(value, str(value)) for value in array(schema.get("enum"))]


def _parse_form_value(text: str, schema: Json, question: Question) -> object:
    """Turn what the user wrote into a value of the property's type."""
    if schema["type"] == "string":
        _check_range(len(text), schema, "minLength", "maxLength", question, " characters long")
        return text
    is_whole = schema["type"] == "integer"
    try:
        number = int(text) if is_whole else float(text)
        is_number = math.isfinite(number)
    except (ValueError, OverflowError):
        is_number = False
    if not is_number:
        raise BridgeError(BAD_VALUE.format(prompt=question.prompt, rule="a whole number" if is_whole else "a number"))
    _check_range(number, schema, "minimum", "maximum", question, "")
    return number


def _check_range(value: float, schema: Json, min_key: str, max_key: str, question: Question, unit: str) -> None:
    minimum, maximum = schema.get(min_key), schema.get(max_key)
    if isinstance(minimum, int | float) and value < minimum:
        raise BridgeError(BAD_VALUE.format(prompt=question.prompt, rule=f"at least {minimum}{unit}"))
    if isinstance(maximum, int | float) and value > maximum:
        raise BridgeError(BAD_VALUE.format(prompt=question.prompt, rule=f"at most {maximum}{unit}"))


class NoCheckpoint(AgentRequest):
    """The bridge's own question, before a turn whose folder it could not save."""

    START, ALWAYS_START = 0, 1  # indexes of options
    is_from_agent = False

    def __init__(self, cause: str) -> None:
        self.call = {"title": "Checkpoint"}
        self.ask = Ask(
            "approval",
            "",
            is_open=True,
            title="Start with no checkpoint? Uncommitted work that the agent overwrites would be lost.",
            details=(cause,),
            takes_writing=False,  # which would drop the prompt that waits
            options=(
                Option(START_ANYWAY, "allow"),
                Option("Start, and do not ask again in this chat until the bridge restarts", "allow_always"),
                Option("Do not start", "reject"),
            ),
        )

    def encode_choice(self, index: int) -> Json:
        return {"place": index}


# The open requests


@dataclass(slots=True, eq=False)
class _PendingRequest:
    task: asyncio.Task[object] | None  # that waits for the result, and then sends it
    result: asyncio.Future[Json | None] = field(default_factory=asyncio.Future)
    request: AgentRequest | None = None  # until it has been read
    ask: Ask | None = None  # as shown, from when it is


@dataclass(frozen=True, slots=True)
class Settlement:
    """The effect of a user's decision: the result for the agent, and the request as the thread will then show it."""

    result: Json
    ask: Ask


class OpenRequests:
    """The open requests of one session. The thread shows one at a time, in the order in which they came."""

    def __init__(self, chat: HeadlessChat) -> None:
        self._chat = chat
        self._queue: list[_PendingRequest] = []
        self.was_plan_accepted = False  # of Cursor's, which then waits for a prompt to carry it out

    @property
    def is_waiting(self) -> bool:
        """Whether any request is open."""
        return bool(self._queue)

    async def put(self, reading: Awaitable[AgentRequest]) -> Json | None:
        """Show a request once it has been read, and return the user's result for it, or None if it is cancelled."""
        pending = _PendingRequest(asyncio.current_task())
        self._queue.append(pending)
        try:
            pending.request = await reading
            self._show_next()
            return await pending.result
        finally:
            if pending in self._queue:  # the agent has taken it back, or has gone
                self._close(pending, None)
                self._show_next()

    def prepare(self, decision: Decision) -> Settlement:
        """Return what a decision would do, without doing it. Raises a BridgeError if it does not fit the request."""
        first = self._queue[0] if self._queue else None
        if not (first and first.request and first.ask and first.ask.id == decision.call_id):
            raise BridgeError(NOT_OPEN)
        request, ask = first.request, replace(first.ask, is_open=False)
        if isinstance(decision, Reject):
            return Settlement(request.encode_rejection(), replace(ask, was_rejected=True))
        if isinstance(decision, Answer):
            check_responses(ask.questions, decision.responses)
            answer = "; ".join(filter(None, map(_format_response, ask.questions, decision.responses)))
            settled = replace(ask, was_accepted=True, answer=answer)
            return Settlement(request.encode_answers(decision.responses), settled)
        index = decision.place if isinstance(decision, Choose) else ask.find_only("allow_once")
        if index is None or not 0 <= index < len(ask.options):
            raise BridgeError(NOT_OFFERED)
        option = ask.options[index]
        answer = option.name if isinstance(decision, Choose) else ""
        settled = replace(ask, was_accepted=not option.rejects, was_rejected=option.rejects, answer=answer)
        return Settlement(request.encode_choice(index), settled)

    async def settle(self, settlement: Settlement) -> None:
        """Close the shown request with a settlement fresh from `prepare`, and wait until its result has been sent."""
        first = self._queue[0]
        if isinstance(first.request, _CursorPlan):
            self.was_plan_accepted = settlement.ask.was_accepted
        self._close(first, settlement)
        self._show_next()
        if first.task and first.request and first.request.is_from_agent:
            await asyncio.wait([first.task])

    def reject(self, call_id: str) -> None:
        """Close the shown request as rejected. The agent is told only once the caller has yielded to the loop."""
        settlement = self.prepare(Reject(call_id))
        self._close(self._queue[0], settlement)

    def cancel_all(self) -> None:
        """Close every open request as cancelled."""
        for pending in list(self._queue):
            self._close(pending, None)

    def _show_next(self) -> None:
        first = self._queue[0] if self._queue else None
        if first and first.request and first.ask is None:
            first.ask = limit_ask(replace(first.request.ask, id=uuid.uuid4().hex))
            self._chat.open_ask(first.ask, first.request.call)

    def _close(self, pending: _PendingRequest, settlement: Settlement | None) -> None:
        self._queue.remove(pending)
        if pending.ask:
            self._chat.close_ask(settlement.ask if settlement else replace(pending.ask, is_open=False))
        if not pending.result.done():
            pending.result.set_result(settlement.result if settlement else None)


def check_responses(questions: Sequence[Question], responses: Sequence[Response]) -> None:
    """Raise a BridgeError unless the responses fit the questions, and answer at least one and all that need it."""
    if not questions or len(questions) != len(responses):
        raise BridgeError(NOT_OFFERED)
    is_all_empty = not any(response.picks or response.text for response in responses)
    for question, response in zip(questions, responses, strict=True):
        is_offered = all(0 <= index < len(question.options) for index in response.picks)
        if not is_offered or (response.text and not question.takes_text):
            raise BridgeError(NOT_OFFERED)
        if is_all_empty or not (response.picks or response.text or question.is_optional):
            raise BridgeError(ANSWER_REQUIRED.format(prompt=question.prompt))


def _format_response(question: Question, response: Response) -> str:
    """Return a response as text: the labels of its options, and then the user's own words."""
    return ", ".join(filter(None, [*(question.options[index] for index in response.picks), response.text]))
