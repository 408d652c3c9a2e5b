"""Each way in which an agent asks something of the user: how it is shown, and how the answer is written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bridge.cursor.decoding import array, first_string, record, records, string
from bridge.errors import BridgeError
from bridge.headless.makes import Json
from bridge.headless.permissions import describe_permission
from bridge.model import Ask, Option, Question, Response

PERMISSION, ELICITATION = "session/request_permission", "elicitation/create"
CURSOR_QUESTION, CURSOR_PLAN = "cursor/ask_question", "cursor/create_plan"
METHODS = (PERMISSION, ELICITATION, CURSOR_QUESTION, CURSOR_PLAN)

PLAN_REJECTED = "The user rejected this plan. Wait for their next message."
START_ANYWAY = "Start anyway"
NOT_OFFERED = "The agent does not offer that answer."
NO_ANSWER = "“{prompt}” needs an answer."
BAD_VALUE = "The answer to “{prompt}” must be {rule}."

_YES_AND_NO = Option("Yes", "allow_once"), Option("No", "reject_once")


def write_cancelled(method: str) -> Json:
    """Return the result for a request that the user never answered."""
    return {"action": "cancel"} if method == ELICITATION else {"outcome": {"outcome": "cancelled"}}


class Request:
    """One request. Each `write_` method returns a result for the agent, or raises a BridgeError that says why not."""

    ask: Ask
    call: Json  # the agent's `toolCallId`, and whatever else the request says of that call
    is_from_agent = True

    def write_choice(self, place: int) -> Json:
        """Choose one of `ask.options`."""
        raise BridgeError(NOT_OFFERED)

    def write_answers(self, responses: Sequence[Response]) -> Json:
        """Answer `ask.questions`."""
        raise BridgeError(NOT_OFFERED)

    def write_rejection(self) -> Json:
        """Refuse it this once. Where no single option does that, the request counts as cancelled."""
        place = self.ask.find_only("reject_once")
        return write_cancelled(PERMISSION) if place is None else self.write_choice(place)


def decode_request(method: str, params: Json, call: Json, workspace: str) -> Request:
    """Read a request. `call` is the running call that it is about, if any. It may read a file."""
    if method == ELICITATION:
        return Elicitation(params)
    if method == CURSOR_QUESTION:
        return CursorQuestions(params)
    if method == CURSOR_PLAN:
        return CursorPlan(params)
    if record(record(params.get("toolCall")).get("_meta")).get("qwenQuestions"):
        return QwenQuestions(params)
    return Permission(params, describe_permission(params, call, workspace))


class Permission(Request):
    """A request to run a call or to carry out a plan, with the agent's own options."""

    def __init__(self, params: Json, ask: Ask) -> None:
        self.ask, self.call, self._options = ask, record(params.get("toolCall")), records(params.get("options"))

    def write_choice(self, place: int) -> Json:
        return {"outcome": {"outcome": "selected", "optionId": self._options[place].get("optionId")}}


class QwenQuestions(Request):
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

    def write_answers(self, responses: Sequence[Response]) -> Json:
        answers = {
            str(number): spell_out(question, response)
            for number, (question, response) in enumerate(zip(self.ask.questions, responses, strict=True))
        }
        return {"outcome": {"outcome": "selected", "optionId": self._option_ids.get("allow_once")}, "answers": answers}

    def write_rejection(self) -> Json:
        return {"outcome": {"outcome": "selected", "optionId": self._option_ids.get("reject_once")}}


class CursorQuestions(Request):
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

    def write_answers(self, responses: Sequence[Response]) -> Json:
        answers = []
        for asked, response in zip(self._asked, responses, strict=True):
            options = records(asked.get("options"))
            chosen = [options[place].get("id") for place in response.picks]
            answers.append({"questionId": asked.get("id"), "selectedOptionIds": chosen})
        return {"outcome": {"outcome": "answered", "answers": answers}}

    def write_rejection(self) -> Json:
        return {"outcome": {"outcome": "skipped", "reason": "The user chose none of the options."}}


class CursorPlan(Request):
    """Cursor's `cursor/create_plan`. Accepting it only ends the turn."""

    def __init__(self, params: Json) -> None:
        self.call = {"toolCallId": params.get("toolCallId")}
        self.ask = Ask("plan", first_string(params, ("plan", "overview", "name")), is_open=True, options=_YES_AND_NO)

    def write_choice(self, place: int) -> Json:
        if self.ask.options[place].rejects:
            return {"outcome": {"outcome": "rejected", "reason": PLAN_REJECTED}}
        return {"outcome": {"outcome": "accepted"}}


@dataclass(frozen=True, slots=True)
class _Field:
    """One property of an elicitation's schema."""

    key: str
    schema: Json
    values: tuple[object, ...]  # one for each of its question's options
    text_key: str  # of the property that takes the user's own words, if any


class Elicitation(Request):
    """ACP's `elicitation/create`: a form, given as a flat JSON schema. One with no fields asks for a yes or a no."""

    def __init__(self, params: Json) -> None:
        self.call = {"toolCallId": params.get("toolCallId")}
        schema, message = record(params.get("requestedSchema")), string(params.get("message"))
        properties = {key: record(each) for key, each in record(schema.get("properties")).items()}
        # Claude follows each menu with a text field, for an answer that the menu lacks.
        keys = [key for key in properties if not (key.endswith("_custom") and key[: -len("_custom")] in properties)]
        self._fields, questions = [], []
        for key in keys:
            choices, text_key = _list_choices(properties[key]), ""
            if f"{key}_custom" in properties:
                text_key = f"{key}_custom"
            elif not choices and properties[key].get("type") in ("string", "number", "integer"):
                text_key = key
            self._fields.append(_Field(key, properties[key], tuple(value for value, _, _ in choices), text_key))
            is_only_headed = len(keys) == 1 and text_key != key and not properties[key].get("description")
            question = Question(
                message if is_only_headed and message else _word_prompt(key, properties[key]),
                tuple(label for _, label, _ in choices),
                allow_multiple=properties[key].get("type") == "array",
                descriptions=tuple(description for _, _, description in choices),
                takes_text=bool(text_key),
                is_optional=key not in array(schema.get("required")),
            )
            questions.append(question)
        if questions:
            heading = "" if questions[0].prompt == message else message
            self.ask = Ask("question", heading, is_open=True, questions=tuple(questions))
        else:
            self.ask = Ask("approval", "", is_open=True, title=message, options=_YES_AND_NO)

    def write_choice(self, place: int) -> Json:
        return self.write_rejection() if self.ask.options[place].rejects else {"action": "accept", "content": {}}

    def write_answers(self, responses: Sequence[Response]) -> Json:
        content: Json = {}
        for field, question, response in zip(self._fields, self.ask.questions, responses, strict=True):
            if picked := [field.values[place] for place in response.picks]:
                content[field.key] = picked if question.allow_multiple else picked[0]
            if question.allow_multiple and picked:
                _check_range(len(picked), field.schema, "minItems", "maxItems", question, " of the options")
            if response.text and field.text_key == field.key:
                content[field.key] = _read_value(response.text, field.schema, question)
            elif response.text:
                content[field.text_key] = response.text
        return {"action": "accept", "content": content}

    def write_rejection(self) -> Json:
        return {"action": "decline"}


def _word_prompt(key: str, schema: Json) -> str:
    title, description = string(schema.get("title")), string(schema.get("description"))
    if title and description and title.casefold() not in description.casefold():
        return f"{title}: {description}"
    return description or title or key


def _list_choices(schema: Json) -> list[tuple[object, str, str]]:
    """Return the value, label and description of each choice that a property offers."""
    if schema.get("type") == "boolean":
        return [(True, "Yes", ""), (False, "No", "")]
    holder = record(schema.get("items")) if schema.get("type") == "array" else schema
    if titled := records(holder.get("oneOf")) or records(holder.get("anyOf")):
        return [
            (each.get("const"), string(each.get("title")) or str(each.get("const")), string(each.get("description")))
            for each in titled
        ]
    return [(value, str(value), "") for value in array(holder.get("enum"))]


def _read_value(text: str, schema: Json, question: Question) -> object:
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


def _check_range(value: float, schema: Json, least_key: str, most_key: str, question: Question, unit: str) -> None:
    least, most = schema.get(least_key), schema.get(most_key)
    if isinstance(least, int | float) and value < least:
        raise BridgeError(BAD_VALUE.format(prompt=question.prompt, rule=f"at least {least}{unit}"))
    if isinstance(most, int | float) and value > most:
        raise BridgeError(BAD_VALUE.format(prompt=question.prompt, rule=f"at most {most}{unit}"))


def check_responses(questions: Sequence[Question], responses: Sequence[Response]) -> None:
    """Raise a BridgeError unless the responses fit the questions, and answer at least one and all that need it."""
    if not questions or len(questions) != len(responses):
        raise BridgeError(NOT_OFFERED)
    is_all_empty = not any(response.picks or response.text for response in responses)
    for question, response in zip(questions, responses, strict=True):
        is_offered = all(0 <= place < len(question.options) for place in response.picks)
        if not is_offered or (response.text and not question.takes_text):
            raise BridgeError(NOT_OFFERED)
        if is_all_empty or not (response.picks or response.text or question.is_optional):
            raise BridgeError(NO_ANSWER.format(prompt=question.prompt))


def spell_out(question: Question, response: Response) -> str:
    """Return an answer in words."""
    return ", ".join(filter(None, [*(question.options[place] for place in response.picks), response.text]))


class NoCheckpoint(Request):
    """The bridge's own question, before a turn whose folder it could not save."""

    START, ALWAYS_START = 0, 1  # places of options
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

    def write_choice(self, place: int) -> Json:
        return {"place": place}
