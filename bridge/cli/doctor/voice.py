"""Checks what voice notes need."""

from collections.abc import Iterator

from bridge.cli.doctor.exam import CheckContext
from bridge.cli.doctor.report import Check
from bridge.daemon.replies.voice.models import find_voice_obstacle, has_extra


def check_voice(context: CheckContext) -> Iterator[Check]:
    """Check that voice notes can be transcribed."""
    if not (settings := context.settings):
        return
    model = settings.voice.model
    if (obstacle := find_voice_obstacle(model)) is None:
        yield Check("voice", "ok", f"Voice notes are transcribed on this machine, by the model {model}.")
    elif has_extra():
        yield Check("voice", "warn", "Voice notes are refused.", obstacle)
    else:
        yield Check("voice", "note", obstacle)
