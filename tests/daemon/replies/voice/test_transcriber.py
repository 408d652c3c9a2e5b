"""The transcribing process: its life with a stand-in, and its hearing with a real model."""

import asyncio
import json
import random
import shutil

import psutil
import pytest

from bridge.daemon.replies.voice import transcriber as module
from bridge.daemon.replies.voice.protocol import DAMAGED, SILENT, TOO_LONG, Recording
from bridge.daemon.replies.voice.transcriber import Transcriber
from bridge.errors import BridgeError
from tests.daemon.replies.voice.speech import STAND_IN_COMMAND, record, speak
from tests.needs import voice_model


@pytest.fixture
async def make():
    made = []
    yield lambda *arguments, **options: made.append(Transcriber(*arguments, **options)) or made[-1]
    for each in made:
        await each.close()


@pytest.fixture
def asked(monkeypatch, home):
    """What the stand-in has been asked: its process id, the names and its environment."""
    monkeypatch.setattr(module, "COMMAND", STAND_IN_COMMAND)
    (home / "heard").touch()
    return lambda: [json.loads(line) for line in (home / "heard").read_text().splitlines()]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def hear(transcriber, audio, names=()):
    return await transcriber.transcribe(Recording(audio, list(names)))


async def test_one_process_serves_several_notes_ends_when_idle_and_comes_back(make, asked):
    transcriber = make("small", idle_seconds=0.2)
    assert await asyncio.gather(hear(transcriber, b"One"), hear(transcriber, b"Two")) == ["One", "Two"]
    (pid,) = {pid for pid, *_ in asked()}
    await until(lambda: not psutil.pid_exists(pid))
    assert await hear(transcriber, b"Three") == "Three"


async def test_the_process_is_offline_and_has_no_token(make, asked, monkeypatch):
    monkeypatch.setenv("CURSOR_BRIDGE_DISCORD__TOKEN", "a-token")
    await hear(make("small"), b"One")
    environment = asked()[0][2]
    assert "a-token" not in environment.values()
    assert environment["HF_HUB_OFFLINE"] == environment["ORT_DISABLE_TELEMETRY"] == "1"


async def test_a_crash_names_its_cause_and_costs_only_that_note(make, asked):
    transcriber = make("small")
    with pytest.raises(BridgeError, match=r"ended unexpectedly \(MemoryError\)"):
        await hear(transcriber, b"crash")
    assert await hear(transcriber, b"Next") == "Next"


async def test_a_process_that_hangs_is_ended(make, asked, home):
    (home / "busy").touch()
    with pytest.raises(BridgeError, match="Choose a smaller"):
        await hear(make("small", timeout=0.3), b"One")
    assert not [child for child in psutil.Process().children() if STAND_IN_COMMAND[-1] in child.cmdline()]


async def test_the_words_of_a_cancelled_note_never_pass_for_the_next(make, asked, home):
    transcriber = make("small")
    (home / "busy").touch()
    first = asyncio.create_task(hear(transcriber, b"Delete it all"))
    await until(lambda: (home / "heard").read_text())
    first.cancel()
    (home / "busy").unlink()
    assert await hear(transcriber, b"Keep it") == "Keep it"


@pytest.mark.slow
async def test_real_speech_is_heard_and_a_files_name_is_spelt_as_in_the_project(make):
    transcriber, audio = make(voice_model()), speak("Please open the file called kube config dot yaml.")
    assert "kubeconfig.yaml" not in await hear(transcriber, audio)
    names = [f"module_{number}.py" for number in range(5000)]
    words = await hear(transcriber, audio, [*names, "kubeconfig.yaml"])
    assert "open the file" in words and "kubeconfig.yaml" in words


@pytest.mark.slow
async def test_a_recording_of_more_than_one_window_is_heard_to_its_end(make):
    text = (
        "First check the next file and write a short report. Then look at the page where people pay for their order. "
        "The total is sometimes wrong, and nobody in the office can tell me why. I think it started last week. "
        "If you find the reason, explain it to me in simple words before you change anything important. "
        "After that we can talk about the new design, which the customer wants to see on Monday morning. "
        "I will be on the train for another hour, so there is no need to hurry. Thank you very much."
    )
    words = await hear(make(voice_model()), speak(text))
    assert all(phrase in words for phrase in ("short report", "last week", "Monday morning", "very much"))


@pytest.mark.slow
async def test_bad_recordings_are_refused_by_cause_before_the_model_is_loaded(make, home):
    voice_model()
    transcriber, speech = make(str(home)), speak("Please run the tests again, and do not push anything.")
    middle, minute = len(speech) // 2, record(bytes(16_000 * 60), bitrate=6)
    recordings = {
        "silence": (record(bytes(16_000 * 3)), SILENT),
        "noise": (record(random.Random(1).randbytes(16_000 * 3)), SILENT),
        "no samples": (record(b""), SILENT),
        "no bytes": (b"", DAMAGED),
        "not audio": (b"OggS" + bytes(60), DAMAGED),
        "a playlist": (b"ffconcat version 1.0\nfile other.ogg\n", DAMAGED),
        "cut off": (speech[:middle], DAMAGED),
        "a hole": (speech[:middle] + bytes(100) + speech[middle + 100 :], DAMAGED),
        "the same hole again": (speech[:middle] + bytes(100) + speech[middle + 100 :], DAMAGED),
        "at the limit": (record(bytes(16_000 * 180), bitrate=6), SILENT),
        "an hour, whose header says a minute": (minute * 60, TOO_LONG),
    }
    refusals = {}
    for name, (audio, _) in recordings.items():
        with pytest.raises(BridgeError) as caught:
            await hear(transcriber, audio)
        refusals[name] = str(caught.value)
    assert refusals == {name: refusal for name, (_, refusal) in recordings.items()}


@pytest.mark.slow
async def test_a_damaged_model_is_named(make, home):
    folder = shutil.copytree(voice_model(), home / "model")
    (folder / "model.bin").write_bytes(b"Not a model")
    with pytest.raises(BridgeError, match=f"model in `{folder}` cannot be loaded"):
        await hear(make(str(folder)), speak("Please run the tests."))
