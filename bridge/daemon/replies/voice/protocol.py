"""What the daemon and the transcribing process say to each other, a line of JSON each, and the limits of both."""

from dataclasses import dataclass

MAX_RECORDING_MINUTES = 3
MAX_RECORDING_BYTES = 6 * 2**20  # that many minutes at 256 kbit/s, far above what speech is recorded at

TOO_LONG = f"The recording is longer than the limit of {MAX_RECORDING_MINUTES} minutes. Send it in shorter parts."
TOO_BIG = (
    f"The recording is over the limit of {MAX_RECORDING_BYTES // 2**20} MiB and {MAX_RECORDING_MINUTES} minutes. "
    "Send it in shorter parts."
)
DAMAGED = "The recording is damaged, or is not Ogg audio. Record it again."
SILENT = "No speech was heard in the recording. Check the microphone, and record it again."


@dataclass(frozen=True, slots=True)
class Recording:
    """A voice note for the transcribing process."""

    audio: bytes
    file_names: list[str]  # of the project, which may be spoken


@dataclass(frozen=True, slots=True)
class Transcription:
    """The process's answer: the words of a recording, or why there are none."""

    words: str = ""
    refusal: str = ""  # why there are none, for the user
