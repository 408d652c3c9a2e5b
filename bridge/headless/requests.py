"""What an agent asks of the user. A request stays open until a press or a cancel: nothing is answered by default."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from bridge.cursor.decoding import record, records
from bridge.headless.calls import Json, decode_approval, decode_plan, decode_questions
from bridge.headless.chat import HeadlessChat
from bridge.model import Ask

METHODS = ("session/request_permission", "cursor/ask_question", "cursor/create_plan")
CANCELLED = {"outcome": "cancelled"}
PLAN_REJECTED = {"outcome": "rejected", "reason": "The user rejected this plan. Wait for their next message."}


@dataclass(frozen=True, slots=True)
class _Request:
    ask: Ask
    params: Json
    position: int
    answer: asyncio.Future[Json] = field(default_factory=asyncio.Future)


class Requests:
    """The open requests of one session, by the id of the call that shows each."""

    def __init__(self, chat: HeadlessChat) -> None:
        self._chat = chat
        self._open: dict[str, _Request] = {}
        self.was_plan_accepted = False

    def list_kinds(self) -> set[str]:
        return {request.ask.kind for request in self._open.values()}

    async def put(self, method: str, params: Json) -> Json:
        """Show a request, and return its outcome."""
        call = self._chat.find_call(record(params.get("toolCall")))
        if method == "session/request_permission":
            ask = decode_approval(call, records(params.get("options")))
        else:
            ask = decode_plan(params) if method == "cursor/create_plan" else decode_questions(params)
        position = self._chat.open_ask(ask, call)
        request = self._open[str(position)] = _Request(ask, params, position)
        try:
            return await request.answer
        except asyncio.CancelledError:
            # The library would answer with an error, which Cursor can take for a yes.
            if self._open.pop(str(position), None):
                self._chat.close_ask(position, "cancelled")
            return CANCELLED

    def decide(self, call_id: str, kind: str) -> bool:
        """Answer an approval or a plan. `kind` is one of ACP's, since each agent has option ids of its own."""
        request, allows = self._open.get(call_id), kind.startswith("allow")
        if request is None or request.ask.kind == "question":
            return False
        outcome: Json
        if request.ask.kind == "plan":
            outcome, self.was_plan_accepted = {"outcome": "accepted"} if allows else PLAN_REJECTED, allows
        elif option := next(
            (each for each in records(request.params.get("options")) if each.get("kind") == kind), None
        ):
            outcome = {"outcome": "selected", "optionId": option.get("optionId")}
        elif allows:
            return False
        else:
            outcome = CANCELLED
        self._chat.close_ask(request.position, "allowed" if allows else "rejected")
        self._open.pop(call_id).answer.set_result(outcome)
        return True

    def answer(self, call_id: str, picks: Sequence[Sequence[int]]) -> bool:
        """`picks` are, for each question, the places of the chosen options."""
        request = self._open.get(call_id)
        if request is None or request.ask.kind != "question":
            return False
        answers, words = [], []
        for asked, question, places in zip(
            records(request.params["questions"]), request.ask.questions, picks, strict=True
        ):
            options = records(asked.get("options"))
            answers.append(
                {"questionId": asked.get("id"), "selectedOptionIds": [options[at].get("id") for at in places]}
            )
            words += [question.options[at] for at in places]
        self._chat.close_ask(request.position, "allowed", ", ".join(words))
        self._open.pop(call_id).answer.set_result({"outcome": "answered", "answers": answers})
        return True

    def cancel_all(self) -> None:
        while self._open:
            _, request = self._open.popitem()
            self._chat.close_ask(request.position, "cancelled")
            if not request.answer.done():
                request.answer.set_result(CANCELLED)
