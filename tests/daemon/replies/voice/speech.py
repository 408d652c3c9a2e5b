"""Recordings and models for the tests of voice notes."""

import io
import subprocess
import sys
import wave

from bridge.daemon.replies.voice.transcriber import NEEDED_FILES, find_model_folder
from bridge.demo.discord.model import File
from tests.needs import program

# In place of the real process. It takes a recording's bytes for its words, and notes what it was asked.
STAND_IN = """
import json, os, pathlib, sys, time
from bridge.base.processes import serve_calls
from bridge.errors import BridgeError
def transcribe(recording):
    words = recording.audio.decode()
    with open(pathlib.Path.home() / "heard", "a") as log:
        print(json.dumps([os.getpid(), recording.file_names, dict(os.environ)]), file=log)
    while (pathlib.Path.home() / "busy").exists():
        time.sleep(0.01)
    if words == "crash":
        sys.exit("MemoryError")
    print("A library's warning", flush=True)
    if not words:
        raise BridgeError("No speech")
    return words
serve_calls(transcribe)
"""
STAND_IN_COMMAND = (sys.executable, "-c", STAND_IN)


def pretend_model_is_fetched():
    """So that `setup` asks, and `doctor` warns, the same with the voice extra as without."""
    find_model_folder("small").mkdir(parents=True)
    for name in NEEDED_FILES:
        (find_model_folder("small") / name).touch()


def encode(wav, bitrate=32):
    command = program("opusenc"), "--quiet", "--ignorelength", "--bitrate", str(bitrate), "-", "-"
    return subprocess.run(command, input=wav, capture_output=True, check=True).stdout


def speak(text):
    """As Ogg Opus, which Discord's apps record."""
    command = program("espeak-ng"), "-v", "en-us", "-s", "150", "--stdout", text
    return encode(subprocess.run(command, capture_output=True, check=True).stdout)


def record(samples, bitrate=32):
    """`samples` are 16 bits each, at 8 kHz."""
    wav = io.BytesIO()
    with wave.open(wav, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(samples)
    return encode(wav.getvalue(), bitrate)


def say_aloud(rig, thread, audio):
    return rig.discord.say(thread, voice=True, files=[File("voice-message.ogg", audio, "audio/ogg")])
