"""Finds the speech model, and turns a recording into words in a process that ends when idle to free its memory."""

import asyncio
import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import msgspec

from bridge.base.paths import cache_dir, private_dir
from bridge.daemon.replies.voice.protocol import Recording, Transcription
from bridge.errors import BridgeError

# --- Where the speech model is, what is lacking for it to run, and how `setup` fetches it.

NEEDED_FILES = ("config.json", "model.bin", "tokenizer.json")  # faster-whisper would download a missing tokenizer
FETCHED_FILES = [*NEEDED_FILES, "preprocessor_config.json", "vocabulary.*"]
HUB_TIMEOUT = 30

NO_EXTRA = (
    "Voice notes need the `voice` extra. At the desk, in cursor-bridge's source folder, run "
    "`pipx install --force '.[voice]'` or `uv tool install --force '.[voice]'`, and then `cursor-bridge setup`."
)
NOT_FETCHED = "The speech model `{model}` has not been downloaded. Run `cursor-bridge setup --voice`."
NOT_A_MODEL = "`{model}` is not a faster-whisper model, since it has no {files}. Correct `voice.model` in the config."
UNKNOWN_MODEL = "`voice.model` is `{model}`, which is neither a folder's full path nor one of: {names}."
NO_DOWNLOAD = "The speech model `{model}` could not be downloaded: {why}\nRun `cursor-bridge setup --voice` again."


def has_extra() -> bool:
    """Return whether the `voice` extra is installed."""
    return importlib.util.find_spec("faster_whisper") is not None


def find_model_folder(model: str) -> Path:
    """Return the folder of a model, which is given by its name or by that folder's full path."""
    return Path(model) if os.path.isabs(model) else cache_dir() / "voice" / f"model-{quote(model, safe='')}"


def needs_fetching(model: str) -> bool:
    """Return whether `setup` should download the model: the extra is installed, and the model is not."""
    return has_extra() and not os.path.isabs(model) and bool(_name_missing_files(find_model_folder(model)))


def find_voice_obstacle(model: str) -> str | None:
    """Return why nothing can be transcribed, with the fix, or None if all is ready."""
    if not has_extra():
        return NO_EXTRA
    if missing := _name_missing_files(find_model_folder(model)):
        return (NOT_A_MODEL if os.path.isabs(model) else NOT_FETCHED).format(model=model, files=missing)
    return None


def fetch_model(model: str) -> None:
    """Download the model with a progress bar, which faster-whisper's own downloader switches off."""
    import huggingface_hub
    from faster_whisper.utils import _MODELS

    repository = model if "/" in model else _MODELS.get(model)
    if repository is None:
        raise BridgeError(UNKNOWN_MODEL.format(model=model, names=", ".join(_MODELS)))
    folder = find_model_folder(model)
    partial = folder.with_name(f"partial-{folder.name}")  # an interrupted download must not pass for a model
    try:
        private_dir(folder.parent)
        # Asked first, since the download alone would return what an earlier try left if the hub were out of reach.
        revision = huggingface_hub.model_info(repository, timeout=HUB_TIMEOUT).sha
        huggingface_hub.snapshot_download(
            repository, revision=revision, local_dir=partial, allow_patterns=FETCHED_FILES
        )
        missing = _name_missing_files(partial)
        if not missing:
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
    except Exception as error:  # the hub's client, its HTTP library and the disk share no narrower class
        raise BridgeError(NO_DOWNLOAD.format(model=model, why=" ".join(str(error).split()))) from None
    if missing:
        raise BridgeError(NOT_A_MODEL.format(model=model, files=missing))


def _name_missing_files(folder: Path) -> str:
    return " or ".join(name for name in NEEDED_FILES if not os.path.isfile(folder / name))


# --- Turns a recording into words, in a process that ends when idle and so gives the model's memory back.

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
