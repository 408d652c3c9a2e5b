"""A prompt as ACP's content blocks."""

import base64
import mimetypes
import re
from pathlib import Path

from bridge.headless.makes import Json
from bridge.sync.wording import ATTACHED

LARGEST_IMAGE = 10 * 2**20  # a larger one is passed by its path alone
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ATTACHED = re.compile(rf"^{re.escape(ATTACHED)}(.+)$", re.MULTILINE)


def list_images(text: str, attachments: Path) -> list[Json]:
    """The pictures that came with a reply. A path that the text merely names is never read."""
    blocks = []
    for path in map(Path, dict.fromkeys(_ATTACHED.findall(text))):
        kind = mimetypes.guess_type(path.name)[0]
        if (
            path.parent == attachments
            and kind in _IMAGE_TYPES
            and path.is_file()
            and path.stat().st_size <= LARGEST_IMAGE
        ):
            blocks.append({"type": "image", "data": base64.b64encode(path.read_bytes()).decode(), "mimeType": kind})
    return blocks
