"""Where the speech model is, what is lacking for it to run, and how `setup` fetches it."""

import importlib.util
import os
import shutil
from pathlib import Path
from urllib.parse import quote

from bridge.base.paths import cache_dir, private_dir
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
