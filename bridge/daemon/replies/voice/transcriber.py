"""Finds the speech model, and turns a recording into words in a process that ends when idle to free its memory."""

import asyncio
import importlib.util
import os
import shutil
from pathlib import Path
from urllib.parse import quote

from bridge.base.async_processes import WorkerCrash, WorkerProcess
from bridge.base.paths import cache_dir, private_dir
from bridge.base.processes import child_environment, module_command
from bridge.daemon.replies.voice.protocol import Recording
from bridge.errors import BridgeError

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


COMMAND = module_command("bridge.daemon.replies.voice.worker")
OFFLINE = {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1"}  # ONNX Runtime reports to its maker by default
IDLE_SECONDS = 120
TRANSCRIBE_TIMEOUT = 600

TOO_SLOW = "Transcribing it took more than {minutes:g} minutes. Choose a smaller `voice.model`, or type it."
CRASHED = "The transcriber ended unexpectedly ({why}). Send it again, or type it."


class Transcriber:
    """Transcribes one recording at a time in a child process, which it starts when needed."""

    def __init__(self, model: str, idle_seconds: float = IDLE_SECONDS, timeout: float = TRANSCRIBE_TIMEOUT) -> None:
        self._model, self._idle_seconds, self._timeout = model, idle_seconds, timeout
        self._lock = asyncio.Lock()
        self._worker: WorkerProcess | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def transcribe(self, recording: Recording) -> str:
        """Return a recording's words, or raise a BridgeError that says why not. Cancelling ends the work too."""
        async with self._lock:
            if self._idle_timer:
                self._idle_timer.cancel()
            try:
                async with asyncio.timeout(self._timeout):
                    return await self._ask(recording)
            except TimeoutError:
                raise BridgeError(TOO_SLOW.format(minutes=self._timeout / 60)) from None
            except WorkerCrash as crash:
                raise BridgeError(CRASHED.format(why=crash.cause)) from None

    async def close(self) -> None:
        """End the child process, if there is one, and wait for it."""
        worker, self._worker = self._worker, None
        if worker:
            await worker.close()

    async def _ask(self, recording: Recording) -> str:
        if self._worker is None or not self._worker.is_running:
            command = [*COMMAND, str(find_model_folder(self._model))]
            self._worker = await WorkerProcess.start(command, env=child_environment(without=("CURSOR_",)) | OFFLINE)
        try:
            return str(await self._worker.call(recording))
        except (asyncio.CancelledError, WorkerCrash):
            await self.close()
            raise
        finally:
            if self._worker:
                self._idle_timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._kill_idle_worker)

    def _kill_idle_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
