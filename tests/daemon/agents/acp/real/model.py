"""A scripted language model, which streams Anthropic's messages and OpenAI's chat completions over a Unix socket."""

import asyncio
import json
import re
import uuid
from contextlib import asynccontextmanager

from aiohttp import web

from tests.daemon.agents.acp.real.steps import PLAN_FILE, say

SIDE_ANSWER = "Scripted chat"
UNSCRIPTED = "The script has no step for this."
MAX_REQUEST_BYTES = 32 * 2**20
INPUT_TOKENS, OUTPUT_TOKENS = 1200, 30


class ScriptedModel:
    """Answers one agent. Each step is chosen from the conversation alone, so the agent may retry or restart."""

    def __init__(self, agent_name, socket_path):
        self.agent_name = agent_name
        self.socket_path = socket_path
        self.scripts = {}
        self.requests = []  # the body of each request of the agent's main loop

    def script(self, prompt, *steps):
        """Play `steps`, one for each request, after a user's message that contains `prompt`."""
        self.scripts[prompt] = [step for step in steps if step.only_for in (None, self.agent_name)]

    @property
    def conversation(self):
        """The messages of the newest request, tool results included, as JSON text."""
        return json.dumps(self.requests[-1]["messages"], ensure_ascii=False)

    @property
    def last_tool_result(self):
        """What the agent told the model about its newest tool call, as JSON text."""
        results = []
        for message in self.requests[-1]["messages"]:
            if message["role"] == "tool":
                results.append(message)
            elif isinstance(message["content"], list):
                results += [block for block in message["content"] if block["type"] == "tool_result"]
        return json.dumps(results[-1]["content"], ensure_ascii=False)

    @asynccontextmanager
    async def serve(self):
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_post("/v1/messages", self._answer)
        app.router.add_post("/v1/chat/completions", self._answer)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.UnixSite(runner, str(self.socket_path)).start()
            yield self
        finally:
            await runner.cleanup()

    def _choose_step(self, messages):
        """Find the newest scripted prompt, and return the step after those that the model has answered it with."""
        steps_taken = 0
        for message in reversed(messages):
            if message["role"] == "assistant":
                steps_taken += 1
            if message["role"] != "user":
                continue
            text = _read_text(message)
            prompts = [prompt for prompt in self.scripts if prompt in text]
            if prompts:
                # An agent joins a prompt that got no answer to the next one.
                remaining = self.scripts[max(prompts, key=text.rindex)][steps_taken:]
                return remaining[0] if remaining else say(UNSCRIPTED)
        return say(UNSCRIPTED)

    def _make_call(self, step):
        """Return the name and the arguments of the step's tool call, as this agent takes them."""
        name, arguments = step.calls[self.agent_name]
        if arguments.get("file_path") == PLAN_FILE:
            plan_files = re.findall(r"/[\w/.-]+/plans/[\w-]+\.md", self.conversation)
            return name, arguments | {"file_path": plan_files[-1]}
        return name, arguments

    async def _answer(self, request):
        body = await request.json()
        if body.get("tools"):
            self.requests.append(body)
            step = self._choose_step(body["messages"])
        else:
            step = say(SIDE_ANSWER)  # the agent wants a title or a summary

        if step.status != 200:
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": step.text}}
            return web.json_response(error, status=step.status)

        call = self._make_call(step) if step.calls else None
        make_events = _make_anthropic_events if request.path == "/v1/messages" else _make_openai_events
        opening, closing = make_events(body["model"], step.text, call)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write("".join(opening).encode())
        if step.hangs:
            await asyncio.Event().wait()
        await response.write("".join(closing).encode())
        return response


def _read_text(message):
    """Return a message's own words, without its tool results."""
    if isinstance(message["content"], str):
        return message["content"]
    return "\n".join(block["text"] for block in message["content"] if block["type"] == "text")


def _make_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def _make_anthropic_events(model, text, call):
    """Return the server-sent events up to the end of the text, and those that follow it."""

    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    def block(index, start, delta):
        return [
            event("content_block_start", index=index, content_block=start),
            event("content_block_delta", index=index, delta=delta),
            event("content_block_stop", index=index),
        ]

    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    message = {"id": _make_id("msg"), "type": "message", "role": "assistant", "model": model, "content": []}
    opening, closing = [event("message_start", message=message | {"usage": usage})], []
    if text:
        opening += block(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": text})
    if call:
        name, arguments = call
        start = {"type": "tool_use", "id": _make_id("toolu"), "name": name, "input": {}}
        closing += block(1 if text else 0, start, {"type": "input_json_delta", "partial_json": json.dumps(arguments)})
    closing.append(event("message_delta", delta={"stop_reason": "tool_use" if call else "end_turn"}, usage=usage))
    closing.append(event("message_stop"))
    return opening, closing


def _make_openai_events(model, text, call):
    """Return the server-sent events up to the end of the text, and those that follow it."""
    completion = {"id": _make_id("chatcmpl"), "object": "chat.completion.chunk", "created": 0, "model": model}

    def chunk(delta, finish_reason=None, **fields):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return f"data: {json.dumps({**completion, 'choices': [choice], **fields})}\n\n"

    opening, closing = [chunk({"role": "assistant", "content": text})], []
    if call:
        name, arguments = call
        function = {"name": name, "arguments": json.dumps(arguments)}
        tool_call = {"index": 0, "id": _make_id("call"), "type": "function", "function": function}
        closing.append(chunk({"tool_calls": [tool_call]}))
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    closing.append(chunk({}, "tool_calls" if call else "stop", usage=usage))
    closing.append("data: [DONE]\n\n")
    return opening, closing
