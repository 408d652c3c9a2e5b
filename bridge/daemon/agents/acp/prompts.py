"""Pictures as ACP's content blocks: those that come with a prompt, and those that an agent sends."""

import base64
import contextlib
import hashlib
import mimetypes
import re
import time
from pathlib import Path

from bridge.base import paths
from bridge.cursor.decoding import string
from bridge.daemon.agents.acp.makes import Json
from bridge.daemon.wording import ATTACHED
from bridge.errors import BridgeError

MAX_IMAGE_BYTES = 10 * 2**20  # a larger one is passed by its path alone
IMAGE_RETENTION_SECONDS = 7 * 24 * 3600  # a picture that an agent has sent
IMAGE_NOT_SAVED = "The agent sent a picture that cannot be shown ({cause})."
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ATTACHED = re.compile(rf"^{re.escape(ATTACHED)}(.+)$", re.MULTILINE)


def list_images(text: str, attachments: Path) -> list[Json]:
    """Return an image block for each picture attached to a reply. A path that the text merely names is never read."""
    blocks = []
    for path in map(Path, dict.fromkeys(_ATTACHED.findall(text))):
        kind = mimetypes.guess_type(path.name)[0]
        is_attached_image = path.parent == attachments and kind in _IMAGE_TYPES and path.is_file()
        if is_attached_image and path.stat().st_size <= MAX_IMAGE_BYTES:
            blocks.append({"type": "image", "data": base64.b64encode(path.read_bytes()).decode(), "mimeType": kind})
    return blocks


def save_image(block: Json, workspace: str) -> Path:
    """Save an image block where the chat's thread may upload it from, and delete that project's old ones."""
    kind = string(block.get("mimeType"))
    if kind not in _IMAGE_TYPES:
        raise BridgeError(IMAGE_NOT_SAVED.format(cause="it is not PNG, JPEG, GIF or WebP"))
    try:
        data = base64.b64decode(string(block.get("data")))
        folder = paths.private_dir(paths.pictures_dir(workspace))
        for old in folder.iterdir():
            with contextlib.suppress(OSError):
                if time.time() - old.stat().st_mtime > IMAGE_RETENTION_SECONDS:
                    old.unlink()
        path = folder / f"picture-{hashlib.sha256(data).hexdigest()[:12]}.{kind.removeprefix('image/')}"
        with paths.atomic_file(path) as file:
            file.write(data)
    except (ValueError, OSError) as error:
        raise BridgeError(IMAGE_NOT_SAVED.format(cause=getattr(error, "strerror", None) or "it is damaged")) from None
    return path
