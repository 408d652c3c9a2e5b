"""The viewer's server: loopback only, a secret in every path, and a policy that lets a page fetch nothing else."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler
from markupsafe import Markup

from bridge.errors import BridgeError
from bridge.history.export import html
from bridge.history.types import LibraryConfig
from bridge.history.viewer.pages import Pages

HOST = "127.0.0.1"
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cache-Control": "no-store",
}


class ViewerAddress(NamedTuple):
    """Where a running viewer is."""

    url: str
    once: str  # leads there one time; for a browser's command line, which other users can read


@contextlib.asynccontextmanager
async def serve(config: LibraryConfig, *, port: int = 0, redact: bool = True) -> AsyncIterator[ViewerAddress]:
    """Run the viewer for as long as the context lasts, and yield its address. Port 0 takes any free one."""
    pages = Pages(config, redact=redact)
    await asyncio.to_thread(pages.projects)  # fail now if there is no history to show
    token, ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
    runner = web.AppRunner(_application(pages, token, {ticket}), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, HOST, port).start()
        except OSError as error:
            raise BridgeError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from error
        origin = f"http://{HOST}:{runner.addresses[0][1]}"
        yield ViewerAddress(f"{origin}/{token}/", f"{origin}/{ticket}")
    finally:
        await runner.cleanup()


class _RefusalPage:
    """The page for a request that is turned away. Its style is inline, since every file is behind the token."""

    def __init__(self) -> None:
        self._template = html.template_environment("bridge.history.viewer").get_template("refusal.html")
        self._style = html.read_asset("base.css")
        self._policy = POLICY.replace("style-src 'self'", f"style-src {html.policy_hash(self._style)}")

    def __call__(self, reason: str) -> web.Response:
        page = self._template.render(style=Markup(self._style), reason=reason)
        headers = {"Content-Security-Policy": self._policy}
        return web.Response(text=page, status=403, content_type="text/html", headers=headers)


def _application(pages: Pages, token: str, tickets: set[str]) -> web.Application:
    refuse = _RefusalPage()

    # The token is in the path and not in a cookie, because a cookie goes to every other port of this machine too.
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        name, _, port = request.headers.get("Host", "").partition(":")
        if name not in (HOST, "localhost") or not (port.isdecimal() or not port):
            return refuse(f"The viewer answers only to {HOST} and localhost.")
        if request.headers.get("Origin", f"http://{request.host}") != f"http://{request.host}":
            return refuse("The viewer answers only its own pages.")
        given = request.rel_url.raw_path.removeprefix("/").partition("/")[0]
        if given in tickets:
            tickets.remove(given)
            raise web.HTTPFound(f"/{token}/")
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            return refuse(
                "The address holds a secret token that changes at each run, and this one is not the present one."
            )
        return await handler(request)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)

    async def add_slash(_: web.Request) -> web.StreamResponse:
        raise web.HTTPFound(f"/{token}/")

    application = web.Application(middlewares=[guard])
    application.on_response_prepare.append(add_headers)
    application.add_routes([web.get(f"/{token}", add_slash), *pages.routes(f"/{token}")])
    return application
