"""Turns a recording into words, in a process that ends when idle and so gives the model's memory back."""

import asyncio
import contextlib
import os
import subprocess
import sys

import msgspec

from bridge.daemon.replies.voice.models import find_model_folder
from bridge.daemon.replies.voice.protocol import Recording, Transcription
from bridge.errors import BridgeError

COMMAND = (sys.executable, "-P", "-m", "bridge.daemon.replies.voice.worker")
OFFLINE = {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1"}  # ONNX Runtime reports to its maker by default
IDLE_SECONDS = 120
TRANSCRIBE_TIMEOUT = 600
MAX_ANSWER_BYTES = 2**20

TOO_SLOW = "Transcribing it took more than {minutes:g} minutes. Choose a smaller `voice.model`, or type it."
CRASHED = "The transcriber ended unexpectedly ({why}). Send it again, or type it."


class Transcriber:
    """Transcribes one recording at a time in a child process, which it starts when needed."""

    def __init__(self, model: str, idle_seconds: float = IDLE_SECONDS, timeout: float = TRANSCRIBE_TIMEOUT) -> None:
        self._model, self._idle_seconds, self._timeout = model, idle_seconds, timeout
        self._lock = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def transcribe(self, recording: Recording) -> str:
        """Return a recording's words, or raise a BridgeError that says why not. Cancelling ends the work too."""
        async with self._lock:
            transcription = await self._ask_with_timeout(recording)
        if transcription.refusal:
            raise BridgeError(transcription.refusal)
        return transcription.words

    async def _ask_with_timeout(self, recording: Recording) -> Transcription:
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            async with asyncio.timeout(self._timeout):
                transcription = await self._ask(recording)
        except BaseException as error:
            await self.close()
            if isinstance(error, TimeoutError):
                raise BridgeError(TOO_SLOW.format(minutes=self._timeout / 60)) from None
            raise
        self._idle_timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._end_process)
        return transcription

    async def close(self) -> None:
        """End the child process, if there is one, and wait for it."""
        process = self._process
        self._end_process()
        if process:
            await process.wait()

    def _end_process(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                process.kill()

    async def _ask(self, recording: Recording) -> Transcription:
        if self._process is None or self._process.returncode is not None:
            self._process = await self._start_process()
        process = self._process
        assert process.stdin and process.stdout
        process.stdin.write(msgspec.json.encode(recording) + b"\n")
        last_words = b""
        while line := await process.stdout.readline():
            try:
                return msgspec.json.decode(line, type=Transcription)
            except msgspec.DecodeError:  # a library's warning, or a traceback
                last_words = line.strip() or last_words
        why = last_words.decode(errors="replace")[:300] or f"exit code {await process.wait()}"
        raise BridgeError(CRASHED.format(why=why))

    async def _start_process(self) -> asyncio.subprocess.Process:
        try:
            return await asyncio.create_subprocess_exec(
                *COMMAND,
                find_model_folder(self._model),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                limit=MAX_ANSWER_BYTES,
                env={name: value for name, value in os.environ.items() if not name.startswith("CURSOR_")} | OFFLINE,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            raise BridgeError(CRASHED.format(why=error.strerror)) from None
