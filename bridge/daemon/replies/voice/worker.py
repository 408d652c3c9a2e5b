"""The process that holds the speech model, whose folder is its argument. It ends with its standard input."""

import io
import os
import sys
from functools import cache, partial
from typing import Any

import av
import faster_whisper
import faster_whisper.vad
import numpy
import onnxruntime

from bridge.base.processes import serve_calls
from bridge.daemon.replies.voice.protocol import (
    DAMAGED,
    MAX_RECORDING_MINUTES,
    SILENT,
    TOO_LONG,
    Recording,
    pick_hints,
)
from bridge.errors import BridgeError

SAMPLE_RATE = 16_000  # Whisper's
THREADS = min(max((os.cpu_count() or 1) // 2, 1), 4)  # they spin on one another when agents keep the cores busy
MAX_HINT_TOKENS = 100  # of the 448 that hints and half a minute of speech share
OGG_HEADER_BYTES = 27  # the last of them counts the bytes after it that give the page's length

NO_MODEL = "The speech model in `{folder}` cannot be loaded ({why}). Replace it, or delete it for `setup` to fetch."


def decode_audio(audio: bytes) -> Any:
    """Return the samples of Ogg audio, or raise a BridgeError if it is damaged, empty or too long.

    faster-whisper's own decoder has no limit, and passes over damage, which could drop a "not".
    """
    if _is_cut_off(audio):
        raise BridgeError(DAMAGED)
    resampler, pieces, samples = av.AudioResampler("flt", "mono", SAMPLE_RATE), [], 0
    av.logging.set_level(av.logging.ERROR)  # FFmpeg only logs that it skips a page with a wrong checksum
    av.logging.set_skip_repeated(False)
    try:
        # The format is named, since some that FFmpeg would detect are playlists, which open other files.
        with av.logging.Capture() as complaints, av.open(io.BytesIO(audio), format="ogg") as container:
            for frame in container.decode(audio=0):
                for piece in resampler.resample(frame):
                    pieces.append(piece.to_ndarray()[0])
                    samples += piece.samples
                if samples > (MAX_RECORDING_MINUTES * 60 + 1) * SAMPLE_RATE:
                    raise BridgeError(TOO_LONG)
    except (av.FFmpegError, IndexError, ValueError):
        raise BridgeError(DAMAGED) from None
    if complaints:
        raise BridgeError(DAMAGED)
    if not pieces:
        raise BridgeError(SILENT)
    return numpy.concatenate(pieces)


def _is_cut_off(audio: bytes) -> bool:
    """Return whether the last Ogg page is shorter than its header says."""
    page = audio[audio.rfind(b"OggS") :]
    if len(page) < OGG_HEADER_BYTES:
        return True
    body_start = OGG_HEADER_BYTES + page[OGG_HEADER_BYTES - 1]
    return len(page) < body_start + sum(page[OGG_HEADER_BYTES:body_start])


@cache
def _load_model(folder: str) -> Any:
    try:
        # Left to choose, it takes any NVIDIA card, and then fails for want of CUDA's libraries.
        return faster_whisper.WhisperModel(
            folder, device="cpu", compute_type="int8", cpu_threads=THREADS, local_files_only=True
        )
    except Exception as error:  # the tokenizer raises nothing narrower
        raise BridgeError(NO_MODEL.format(why=error, folder=folder)) from None


def _run_model(model: Any, samples: Any, hints: list[str]) -> str:
    while len(model.hf_tokenizer.encode(", ".join(hints)).ids) > MAX_HINT_TOKENS:
        hints = hints[:-1]  # whole names only, where faster-whisper would cut one in two
    segments, _ = model.transcribe(
        samples,
        vad_filter=True,
        temperature=[0, 0.4],  # one more try at a doubtful passage, where the default five take minutes
        hotwords=", ".join(hints),
        condition_on_previous_text=False,  # which can repeat one phrase to the end, and takes the hints' room
    )
    return " ".join("".join(segment.text for segment in segments).split())


def transcribe(folder: str, recording: Recording) -> str:
    """Return a recording's words. Where a file seems to be named, run the model again with that name as a hint.

    The first run has no hints, since names that nobody said would spoil the other words.
    """
    samples = decode_audio(recording.audio)
    if not faster_whisper.vad.get_speech_timestamps(samples):  # Whisper makes up words for silence
        raise BridgeError(SILENT)
    model = _load_model(folder)
    if not (words := _run_model(model, samples, [])):
        raise BridgeError(SILENT)
    hints = pick_hints(words, recording.file_names)
    return (hints and _run_model(model, samples, hints)) or words


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()  # Windows has a second kind, which ignores the variable that we are given
    serve_calls(partial(transcribe, sys.argv[1]))
