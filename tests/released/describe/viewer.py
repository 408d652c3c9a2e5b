"""The viewer's routes, asked for over HTTP. Its scripts and styles are the pages' own business."""

import subprocess
import sys
import urllib.request
from urllib.error import HTTPError
from urllib.parse import urlencode

from tests.released.describe.history import CHAT, OTHER_PROJECT, full_profile
from tests.released.surface import path

# A server cannot be asked for its routes, so add each new one here, with a value for each of its parameters.
ROUTES = (
    ("", {"workspace": OTHER_PROJECT}),
    ("chat", {"id": CHAT, "at": 35}),
    ("search", {"q": "cookie"}),
    ("analysis", {"id": CHAT}),
    ("analysis", {"workspace": OTHER_PROJECT}),
    ("messages", {"id": CHAT, "start": 30}),
    ("find", {"id": CHAT, "q": "cookie"}),
)
FORMATS = ("json", "markdown", "html")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def describe():
    with full_profile() as folder:
        command = [sys.executable, "-m", "bridge", "ui", "--no-open", "--data-path", folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
            try:
                if address := viewer.stdout.readline().strip():
                    yield from _describe_pages(address)
                    yield from _describe_export(address)
            finally:
                viewer.kill()


def _describe_pages(address):
    for route, query in ROUTES:
        name, answer = path("viewer", f"GET /{route}"), _fetch(f"{address}{route}?{urlencode(query)}")
        if answer is None:
            continue
        yield name, {"answers": answer[0].get_content_type()}
        for left_out in query:  # a parameter counts if it makes a difference
            rest = {key: value for key, value in query.items() if key != left_out}
            without = _fetch(f"{address}{route}?{urlencode(rest)}")
            if without is None or without[1] != answer[1]:
                yield path(name, left_out), {}


def _describe_export(address):
    for format in FORMATS:
        if answer := _fetch(f"{address}export", urlencode({"id": CHAT, "format": format}).encode()):
            yield path("viewer", f"POST /export {format}"), {"suffix": answer[0].get_filename().rpartition(".")[2]}


def _fetch(url, form=None):
    """The headers and the body, or None if the viewer refuses."""
    try:
        with DIRECT.open(url, form, timeout=60) as response:
            return response.headers, response.read()
    except HTTPError as error:
        error.close()
        return None
