"""X11: windows through EWMH, keys through pyautogui."""

import os
import sys
from pathlib import Path
from typing import Any

from Xlib import X, display, error
from Xlib.protocol import event, rq

from bridge.daemon.agents.paste.desktop.linux import ClipboardTools, LoginSession
from bridge.daemon.agents.paste.desktop.protocol import DesktopError, DesktopWindow, Key, list_missing_tools, run_tool

# Letters move with the layout (Ctrl+A can become Ctrl+Q), and Ctrl+C would interrupt a terminal.
CHORDS: dict[Key, list[tuple[str, ...]]] = {
    "focus_chat": [("ctrl", "y")],
    "select_all": [("ctrl", "end"), ("ctrl", "shift", "home")],
    "copy": [("ctrl", "insert")],
    "paste": [("shift", "insert")],
    "left": [("left",)],
    "right": [("right",)],
    "plus": [("add",)],
    "backspace": [("backspace",)],
    "enter": [("enter",)],
    "mod+enter": [("ctrl", "enter")],
}
US_Y_KEYCODE = 29


class _ScreenSaverInfo(rq.ReplyRequest):  # type: ignore[misc]
    """MIT-SCREEN-SAVER's QueryInfo, which the Xlib that pyautogui installs is too old to know."""

    _request = rq.Struct(rq.Card8("opcode"), rq.Opcode(1), rq.RequestLength(), rq.Drawable("drawable"))
    _reply = rq.Struct(
        rq.ReplyCode(),
        rq.Pad(1),
        rq.Card16("sequence_number"),
        rq.ReplyLength(),
        rq.Pad(8),
        rq.Card32("idle"),
        rq.Pad(12),
    )


class X11(ClipboardTools):
    """An X11 desktop, whose clipboard is reached through `xclip`."""

    read_command = ("xclip", "-selection", "clipboard", "-out", "-target")
    write_command = ("xclip", "-selection", "clipboard", "-in", "-target")

    def __init__(self) -> None:
        # Xlib insists on this file, even for a server that asks for no password.
        if not Path(os.environ.get("XAUTHORITY") or Path.home() / ".Xauthority").exists():
            os.environ["XAUTHORITY"] = os.devnull
        try:
            self._display = display.Display()
        except (error.DisplayError, error.ConnectionClosedError, OSError) as problem:
            raise DesktopError(
                f"The display {os.environ['DISPLAY']} cannot be opened. Log in to the desktop, "
                "or start the bridge from inside it."
            ) from problem
        self._root = self._display.screen().root
        self._unmapped = self._root.create_window(0, 0, 1, 1, 0, X.CopyFromParent)
        self._session = LoginSession()

    def obstacle(self) -> str | None:
        return "Pasting needs `xclip`. Install it." if list_missing_tools("xclip") else None

    def is_locked(self) -> bool:
        # Lockers hold the keyboard. An unmapped window can never get the grab, so asking disturbs nobody.
        status = self._unmapped.grab_keyboard(False, X.GrabModeAsync, X.GrabModeAsync, X.CurrentTime)
        return bool(status == X.AlreadyGrabbed or self._session.is_locked())

    def idle_seconds(self) -> float | None:
        extension = self._display.query_extension("MIT-SCREEN-SAVER")
        if extension is None:
            return self._session.idle_seconds()
        info = _ScreenSaverInfo(display=self._display.display, opcode=extension.major_opcode, drawable=self._root)
        return float(info.idle / 1000)

    def cursor_windows(self) -> list[DesktopWindow]:
        windows = map(self._describe, self._property(self._root, "_NET_CLIENT_LIST") or ())
        return [window for window in windows if window and window.is_cursor]

    def active_window(self) -> DesktopWindow | None:
        active = self._property(self._root, "_NET_ACTIVE_WINDOW")
        return self._describe(active[0]) if active and active[0] else None

    def activate(self, window: DesktopWindow) -> None:
        as_a_pager = 2  # window managers grant a pager what they refuse an application
        message = event.ClientMessage(
            window=int(window.id),
            client_type=self._display.intern_atom("_NET_ACTIVE_WINDOW"),
            data=(32, [as_a_pager, X.CurrentTime, 0, 0, 0]),
        )
        self._root.send_event(message, event_mask=X.SubstructureRedirectMask | X.SubstructureNotifyMask)
        self._display.sync()

    def prepare_keys(self) -> None:
        sys.modules["mouseinfo"] = None  # type: ignore[assignment]  # it exits the process when tkinter is absent
        import pyautogui

        pyautogui.FAILSAFE = False  # or a pointer left in a corner would block every reply
        pyautogui.PAUSE = 0
        codes = pyautogui.platformModule.keyboardMapping  # type: ignore[attr-defined]
        codes["y"] = codes["y"] or US_Y_KEYCODE  # under a non-Latin layout, shortcuts go by position

    def press(self, key: Key) -> None:
        import pyautogui

        for chord in CHORDS[key]:
            pyautogui.hotkey(*chord)

    def list_clipboard_formats(self) -> list[str]:
        if self._display.get_selection_owner(self._display.intern_atom("CLIPBOARD")) == X.NONE:
            return []
        return run_tool(*self.read_command, "TARGETS").splitlines()

    def _describe(self, window_id: int) -> DesktopWindow | None:
        window = self._display.create_resource_object("window", window_id)
        try:
            classes = _property_text(self._property(window, "WM_CLASS")).lower().split("\0")
            title = _property_text(self._property(window, "_NET_WM_NAME") or self._property(window, "WM_NAME"))
        except error.BadWindow:
            return None
        return DesktopWindow(str(window_id), title, "cursor" in classes)

    def _property(self, window: Any, name: str) -> Any:
        # In one request: the old Xlib cannot join the parts of a long title.
        found = window.get_property(self._display.intern_atom(name), X.AnyPropertyType, 0, 4096)
        return found.value if found else None


def _property_text(value: str | bytes | None) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value or ""
