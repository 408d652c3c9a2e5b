"""Which host a workspace is on, and how such a host is usually reached.

A remote workspace is `vscode-remote://KIND+PLACE/path`, and each kind spells its place in its own way. A host's full
name is `KIND+PLACE` with the place decoded. The kind may be left out, and then the name stands for any kind.
"""

import json
import re
import shutil
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

SSH, WSL, ATTACHED_CONTAINER, DEV_CONTAINER = "ssh-remote", "wsl", "attached-container", "dev-container"
PLACE_KEYS = ("hostName", "containerName", "hostPath", "workspacePath", "containerId")  # in hex-encoded JSON

_KIND = r"[A-Za-z][A-Za-z0-9-]*"
_AUTHORITY = re.compile(r"vscode-remote://([^/]+)", re.IGNORECASE)
_NESTED = re.compile(rf"@(?={_KIND}\+)")  # a container, and then the host that it runs on


@lru_cache(maxsize=1024)
def name_host(workspace: str | None) -> str | None:
    """The full name of a workspace's host. None for one that has none."""
    found = _AUTHORITY.match(workspace or "")
    return _decode_authority(unquote(found[1])) if found else None


def tidy_name(typed: str) -> str:
    """The name to keep for what a user gives, which may be a whole URI or still encoded. SSH needs no kind."""
    name = name_host(typed.strip()) or _decode_authority(re.sub("(?i)%2B", "+", typed.strip()))
    return name.removeprefix(f"{SSH}+")


def choose_name(full_name: str, names: Iterable[str]) -> str | None:
    """Which of the configured names stands for that host. One that has the kind goes before one that has not."""
    by_key = {name.casefold(): name for name in names}
    return by_key.get(full_name.casefold()) or by_key.get(_split(full_name)[1].casefold())


def suggest_command(name: str) -> tuple[str, ...]:
    """The usual way to run a program on that host. Empty where there is none."""
    kind, place = _split(name)
    if _NESTED.search(place) or not place or place.startswith("-"):
        return ()
    if kind == SSH:
        with_port = re.fullmatch(r"([^:]+):(\d+)", place)
        return ("ssh", "-p", with_port[2], with_port[1]) if with_port else ("ssh", place)
    if kind == WSL:
        return ("wsl.exe", "--distribution", place, "--exec")
    if kind == DEV_CONTAINER and re.search(r"[/\\]", place):
        return (_locate("devcontainer"), "exec", "--workspace-folder", place)
    if kind in (ATTACHED_CONTAINER, DEV_CONTAINER):
        return (_locate("docker"), "exec", "--interactive", place)
    return ()


def _locate(program: str) -> str:
    """A service has a shorter PATH than the terminal in which a host is added."""
    return shutil.which(program) or program


def _split(name: str) -> tuple[str, str]:
    found = re.fullmatch(rf"({_KIND})\+(.*)", name, re.DOTALL)
    return (found[1].lower(), found[2]) if found else (SSH, name)


def _decode_authority(authority: str) -> str:
    return "@".join(f"{kind}+{_decode_place(kind, place)}" for kind, place in map(_split, _NESTED.split(authority)))


def _decode_place(kind: str, place: str) -> str:
    try:
        text = bytes.fromhex(place).decode()
        details = json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return place
    if details is None:  # only a container is ever named by plain text in hex
        return text if kind in (ATTACHED_CONTAINER, DEV_CONTAINER) and text.isprintable() else place
    key = next((key for key in PLACE_KEYS if isinstance(details.get(key), str)), None)
    if key == "hostName":
        user, port = details.get("user"), details.get("port")
        return f"{user}@" * bool(user) + f"{details[key]}" + f":{port}" * bool(port)
    return place if key is None else str(details[key]).removeprefix("/" if key == "containerName" else "")
