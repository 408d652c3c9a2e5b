"""A chat input in a real browser, which reports every key that it gets."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path
from string import Template

from aiohttp import web

from tests.daemon.agents.paste.desktop.processes import WAIT_TIMEOUT, until
from tests.daemon.agents.paste.desktop.screens import chromium


class Page:
    def __init__(self, title):
        self.title = title
        self.port = None
        self.keys = []  # (key, code)
        self.submitted = []  # (chat id or None, text)
        self.on_submit = lambda chat_id, text: None
        self._socket = None
        self._values = asyncio.Queue()

    @property
    def html(self):
        source = Path(__file__).with_name("chat.html").read_text("utf-8")
        return Template(source).substitute(TITLE=self.title, PORT=self.port)

    async def run(self, script):
        """Its value. Whatever the page reported before has arrived by then."""
        await until(lambda: self._socket is not None)
        await self._socket.send_str(script)
        return await asyncio.wait_for(self._values.get(), WAIT_TIMEOUT)

    async def input(self):
        return (await self.run("input.innerText")).rstrip("\n")

    async def pressed(self):
        await self.run("0")
        return [key for key, _ in self.keys]

    async def _serve_page(self, request):
        return web.Response(text=self.html, content_type="text/html")

    async def _serve_socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self._socket = socket
        async for frame in socket:
            match frame.json():
                case {"value": value}:
                    self._values.put_nowait(value)
                case {"key": key, "code": code}:
                    self.keys.append((key, code))
                case {"chat": chat_id, "submitted": text}:
                    self.submitted.append((chat_id, text))
                    self.on_submit(chat_id, text)
        return socket


@asynccontextmanager
async def served_page(title=""):
    page = Page(title)
    app = web.Application()
    app.add_routes([web.get("/", page._serve_page), web.get("/socket", page._serve_socket)])
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    page.port = runner.addresses[0][1]
    try:
        yield page
    finally:
        await runner.cleanup()


@asynccontextmanager
async def page_in_window(title="main.py - shop - Cursor", app="Cursor"):
    async with served_page(title) as page:
        with chromium(f"http://127.0.0.1:{page.port}/", app):
            await until(lambda: page.run("document.hasFocus()"))
            yield page
