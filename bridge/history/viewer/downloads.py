"""The export dialog's side on the server. An export lasts only as long as the request that asked for it."""

import asyncio
import tempfile
from typing import IO, Any, cast
from urllib.parse import quote

from aiohttp import web

from bridge.errors import BridgeError
from bridge.history.export import api, text
from bridge.history.export.api import Stage
from bridge.history.export.document import Format
from bridge.history.export.options import PARTS, ExportOptions
from bridge.history.full_chat import open_chat
from bridge.history.types import LibraryConfig
from bridge.history.viewer.site import status_of

_CHUNK = 1 << 18  # bytes


class Downloads:
    """The handlers that make an export and report its progress."""

    def __init__(self, config: LibraryConfig) -> None:
        self._config = config
        self._progress: dict[str, tuple[Stage, int, int | None]] = {}  # by the name that the page gave its job

    async def export(self, request: web.Request) -> web.StreamResponse:
        """Make the export that the form asks for, and send it as a download."""
        form = await request.post()
        with (
            tempfile.TemporaryFile() as file
        ):  # whole before the first byte is sent, so a failure can still be reported
            try:
                name = await asyncio.to_thread(
                    self._write, request, str(form.get("id", "")), file, _read_export_form(form)
                )
            except BridgeError as error:
                return web.Response(text=str(error), status=status_of(error))
            except OSError as error:
                return web.Response(text=f"Nothing was exported: {error.strerror}. Free some space.", status=507)
            return await _send_file(request, file, name)

    async def report_progress(self, request: web.Request) -> web.Response:
        """Send a job's progress as a sentence and, where known, a share. Null for a job that is not running."""
        if not (progress := self._progress.get(request.query.get("job", ""))):
            return web.json_response(None)
        stage, done, total = progress
        count = f"{text.number(done)} of {text.number(total)}" if total else text.number(done)
        doing = "Finishing" if done == total else f"{stage.title()} message {count}"
        return web.json_response({"doing": doing, "share": done / total if total else None})

    def _write(self, request: web.Request, chat_id: str, file: IO[bytes], options: ExportOptions) -> str:
        job = request.query.get("job", "")

        def report(stage: Stage, done: int, total: int | None) -> None:
            if (transport := request.transport) is None or transport.is_closing():
                raise BridgeError("The export was cancelled.")
            self._progress[job] = stage, done, total

        try:
            return api.to_download(open_chat(chat_id, self._config), file, options, "viewer", report)
        finally:
            self._progress.pop(job, None)


def _read_export_form(form: Any) -> ExportOptions:
    method = form.get("encryption")
    return ExportOptions(
        cast(Format, form.get("format")),
        frozenset(part for part in PARTS if part not in form.getall("part", ())),
        redact="redact" in form,
        anonymize_paths="anonymize" in form,
        passphrase=str(form.get("passphrase", "")) if method == "passphrase" else None,
        recipients=(str(form.get("recipient", "")),) if method == "recipient" else (),
    )


async def _send_file(request: web.Request, file: IO[bytes], name: str) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"})
    response.content_type, response.content_length = "application/octet-stream", file.tell()
    file.seek(0)
    try:
        await response.prepare(request)
        while chunk := file.read(_CHUNK):
            await response.write(chunk)
    except ConnectionError:
        response.force_close()  # it was cancelled on the way
    return response
