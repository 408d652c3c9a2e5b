"""Wayland. Only sway and Hyprland say which window is active, so elsewhere this reports presence and pastes nothing."""

import json
import math
import os
import re
import select
import subprocess
from collections.abc import Iterator
from typing import Any

import psutil

from bridge.base.processes import start_process
from bridge.daemon.agents.paste.desktop.linux import ClipboardTools, LoginSession
from bridge.daemon.agents.paste.desktop.protocol import DesktopError, DesktopWindow, Key, list_missing_tools, run_tool

LOCKERS = frozenset({"swaylock", "hyprlock", "gtklock", "waylock"})

# As on X11, no letters where another key will do.
CHORDS: dict[Key, list[tuple[str, ...]]] = {
    "focus_chat": [("ctrl", "y")],
    "select_all": [("ctrl", "End"), ("ctrl", "shift", "Home")],
    "copy": [("ctrl", "Insert")],
    "paste": [("shift", "Insert")],
    "left": [("Left",)],
    "right": [("Right",)],
    "plus": [("KP_Add",)],
    "backspace": [("BackSpace",)],
    "enter": [("Return",)],
    "mod+enter": [("ctrl", "Return")],
}
KERNEL_CODES = {
    "BackSpace": 14, "y": 21, "Return": 28, "ctrl": 29, "shift": 42, "KP_Add": 78,
    "Home": 102, "Left": 105, "Right": 106, "End": 107, "Insert": 110,
}  # fmt: skip
EMPTY_CLIPBOARD = ("No selection", "Nothing is copied")  # how wl-paste fails, up to 2.1 and since
WTYPE_PAUSE_MS = "100"  # each run is a new keyboard, and keys sent before the window has adopted it are lost


class Wayland(ClipboardTools):
    """Any Wayland desktop. It reports presence, and refuses to paste since the active window is unknown."""

    read_command = ("wl-paste", "--no-newline", "--type")
    write_command = ("wl-copy", "--type")

    def __init__(self) -> None:
        self._session = LoginSession()

    def obstacle(self) -> str | None:
        return (
            "This Wayland desktop does not say which window is active, so pasting is not safe. "
            "Run `cursor-bridge install` to deliver replies through hooks, or log in with X11."
        )

    def is_locked(self) -> bool | None:
        return self._session.is_locked()

    def idle_seconds(self) -> float | None:
        if "GNOME" not in os.environ.get("XDG_CURRENT_DESKTOP", ""):
            return self._session.idle_seconds()
        monitor = "org.gnome.Mutter.IdleMonitor"
        try:
            answer = run_tool(
                "gdbus",
                "call",
                "--session",
                "--dest",
                monitor,
                "--object-path",
                "/org/gnome/Mutter/IdleMonitor/Core",
                "--method",
                f"{monitor}.GetIdletime",
            )
        except DesktopError:
            return self._session.idle_seconds()
        found = re.search(r"uint64 (\d+)", answer)
        return int(found[1]) / 1000 if found else None

    def cursor_windows(self) -> list[DesktopWindow]:
        return []

    def active_window(self) -> DesktopWindow | None:
        return None

    def activate(self, window: DesktopWindow) -> None:
        raise DesktopError(self.obstacle())

    def press(self, key: Key) -> None:
        for *modifiers, name in CHORDS[key]:
            make_command = _ydotool_command if list_missing_tools("wtype") else _wtype_command
            run_tool(*make_command(modifiers, name))

    def list_clipboard_formats(self) -> list[str]:
        try:
            return run_tool("wl-paste", "--list-types").splitlines()
        except DesktopError as error:
            if str(error).endswith(EMPTY_CLIPBOARD):
                return []
            raise


class _Wlroots(Wayland):
    """What sway and Hyprland share: their tools, and their screen lockers."""

    def obstacle(self) -> str | None:
        absent = list_missing_tools("wl-copy", "wl-paste", "swayidle")
        if list_missing_tools("wtype") and list_missing_tools("ydotool"):
            absent.append("wtype")
        if not absent:
            return None
        names = ", ".join(f"`{name}`" for name in absent)
        return f"Pasting needs {names}. Install what is missing."

    def is_locked(self) -> bool:
        # Their lockers do not tell logind, but they run only while the screen is locked.
        running = (each for each in psutil.process_iter(["name"]) if each.info["name"] in LOCKERS)
        return any(map(_is_live_and_ours, running)) or bool(super().is_locked())

    def stays_idle(self, seconds: float) -> bool:
        wait = math.ceil(seconds)
        # With no config of the user's, which would lock the screen. It ends itself, should we be killed.
        command = ["swayidle", "-w", "-C", os.devnull, "timeout", str(wait), "echo idle; kill $PPID"]
        with start_process(command, stdout=subprocess.PIPE) as watcher:
            assert watcher.stdout
            try:
                return bool(select.select([watcher.stdout], [], [], wait + 2)[0] and watcher.stdout.readline())
            finally:
                watcher.kill()


class Sway(_Wlroots):
    """The sway desktop, through `swaymsg`."""

    def cursor_windows(self) -> list[DesktopWindow]:
        return [window for window, _ in self._windows() if window.is_cursor]

    def active_window(self) -> DesktopWindow | None:
        return next((window for window, is_focused in self._windows() if is_focused), None)

    def activate(self, window: DesktopWindow) -> None:
        run_tool("swaymsg", f"[con_id={int(window.id)}] focus")

    def _windows(self) -> Iterator[tuple[DesktopWindow, bool]]:
        nodes = [json.loads(run_tool("swaymsg", "-r", "-t", "get_tree"))]
        while nodes:
            node = nodes.pop()
            nodes += node.get("nodes", []) + node.get("floating_nodes", [])
            if node.get("pid"):
                app = node.get("app_id") or node.get("window_properties", {}).get("class") or ""
                yield DesktopWindow(str(node["id"]), node.get("name") or "", app.lower() == "cursor"), node["focused"]


class Hyprland(_Wlroots):
    """The Hyprland desktop, through `hyprctl`."""

    def cursor_windows(self) -> list[DesktopWindow]:
        windows = map(self._describe, json.loads(run_tool("hyprctl", "-j", "clients")))
        return [window for window in windows if window.is_cursor]

    def active_window(self) -> DesktopWindow | None:
        client = json.loads(run_tool("hyprctl", "-j", "activewindow"))
        return self._describe(client) if client else None

    def activate(self, window: DesktopWindow) -> None:
        run_tool("hyprctl", "dispatch", "focuswindow", f"address:{window.id}")

    @staticmethod
    def _describe(client: dict[str, Any]) -> DesktopWindow:
        return DesktopWindow(client["address"], client["title"], client["class"].lower() == "cursor")


def _is_live_and_ours(process: psutil.Process) -> bool:
    try:
        return process.uids().real == os.getuid() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _wtype_command(modifiers: list[str], name: str) -> list[str]:
    # wtype numbers keys as it meets them, so its first is Escape to an editor that goes by position.
    # Releasing unused keys first moves ours to its true place.
    padding = [word for index in range(KERNEL_CODES[name] - 1) for word in ("-p", f"U{0xE000 + index:X}")]
    hold = [word for modifier in modifiers for word in ("-M", modifier)]
    release = [word for modifier in modifiers for word in ("-m", modifier)]
    return ["wtype", "-s", WTYPE_PAUSE_MS, *padding, *hold, "-k", name, *release, "-s", WTYPE_PAUSE_MS]


def _ydotool_command(modifiers: list[str], name: str) -> list[str]:
    codes = [KERNEL_CODES[key] for key in (*modifiers, name)]
    return ["ydotool", "key", *(f"{code}:1" for code in codes), *(f"{code}:0" for code in reversed(codes))]
