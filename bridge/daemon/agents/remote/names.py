"""Which host a workspace is on, and how such a host is usually reached.

A remote workspace is `vscode-remote://KIND+PLACE/path`, and each kind spells its place in its own way. A host's full
name is `KIND+PLACE` with the place decoded. The kind may be left out, and then the name stands for any kind.
"""

import re
import shutil
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

from bridge.base.workspace import ATTACHED_CONTAINER, DEV_CONTAINER, NESTED_HOST, SSH, WSL, decode_authority, split_host

_AUTHORITY = re.compile(r"vscode-remote://([^/]+)", re.IGNORECASE)


@lru_cache(maxsize=1024)
def find_host_name(workspace: str | None) -> str | None:
    """Return the full name of a workspace's host, or None if it has none."""
    found = _AUTHORITY.match(workspace or "")
    return decode_authority(unquote(found[1])) if found else None


def normalize_host_name(typed: str) -> str:
    """Return the name to store for what a user typed, which may be a URI or still encoded. SSH needs no kind."""
    name = find_host_name(typed.strip()) or decode_authority(re.sub("(?i)%2B", "+", typed.strip()))
    return name.removeprefix(f"{SSH}+")


def match_host_name(full_name: str, names: Iterable[str]) -> str | None:
    """Return the configured name that stands for a host, or None. One with the kind goes before one without."""
    by_key = {name.casefold(): name for name in names}
    return by_key.get(full_name.casefold()) or by_key.get(split_host(full_name)[1].casefold())


def suggest_command(name: str) -> tuple[str, ...]:
    """Return the usual command prefix that runs a program on a host, or () if there is none."""
    kind, place = split_host(name)
    if re.search(NESTED_HOST, place) or not place or place.startswith("-"):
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
    """Return a program's full path, since a service has a shorter PATH than the terminal that adds a host."""
    return shutil.which(program) or program
