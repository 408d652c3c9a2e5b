"""Real desktops with no monitor. Each yields the environment variables that lead to it."""

import os
import pwd
import subprocess
import tempfile
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from tests.daemon.agents.paste.desktop.processes import WAIT_TIMEOUT, output, running, until
from tests.needs import program

CHROMIUM_FLAGS = (
    "--test-type --disable-gpu --disable-quic --no-first-run --no-default-browser-check --disable-sync "
    "--disable-background-networking --disable-component-update --password-store=basic --window-size=1200,760"
)


@asynccontextmanager
async def x11():
    xprop, openbox = program("xprop"), program("openbox")
    program("xclip")
    xvfb = (program("Xvfb"), "-displayfd", "1", "-screen", "0", "1280x800x24", "-nolisten", "tcp", "-noreset")
    with running(*xvfb, stdout=subprocess.PIPE) as server:
        display = f":{int(server.stdout.readline())}"
        with running(openbox, env=os.environ | {"DISPLAY": display}):
            await until(lambda: "window id" in output(xprop, "-display", display, "-root", "_NET_SUPPORTING_WM_CHECK"))
            yield {"DISPLAY": display}


@asynccontextmanager
async def sway():
    for name in ("wtype", "wl-copy", "swayidle"):
        program(name)
    with tempfile.TemporaryDirectory(prefix="sway-", dir="/tmp") as name:
        folder = Path(name)
        (folder / "config").write_text("output HEADLESS-1 resolution 1280x800\nxwayland disable\n")
        user = {}
        if os.geteuid() == 0:  # sway refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        headless = {"WLR_BACKENDS": "headless", "WLR_RENDERER": "pixman", "WLR_LIBINPUT_NO_DEVICES": "1"}
        environment = {"PATH": os.environ["PATH"], "HOME": name, "XDG_RUNTIME_DIR": name, **headless}
        with running(program("sway"), "-c", folder / "config", env=environment, **user):
            control = await until(lambda: next(folder.glob("sway-ipc.*.sock"), None))
            display = await until(lambda: next(folder.glob("wayland-?"), None))
            yield {"XDG_RUNTIME_DIR": name, "WAYLAND_DISPLAY": display.name, "SWAYSOCK": str(control)}


@contextmanager
def chromium(url, app="Cursor"):
    """A window on the desktop that the environment names, with `app` as its class."""
    flags = [f"--class={app}", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *CHROMIUM_FLAGS.split()]
    if "WAYLAND_DISPLAY" in os.environ:  # where an --app window does not take its class from --class
        flags += ["--ozone-platform=wayland", "--kiosk", url]
    else:
        flags += [f"--app={url}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    with (
        tempfile.TemporaryDirectory(prefix="chromium-", ignore_cleanup_errors=True) as profile,
        running(program("chromium"), f"--user-data-dir={profile}", *flags, env=os.environ | {"TMPDIR": profile}),
    ):
        yield


def clipboard():
    return output(*(["wl-paste", "-n"] if "WAYLAND_DISPLAY" in os.environ else ["xclip", "-selection", "c", "-o"]))


async def copy(text):
    command = ["wl-copy"] if "WAYLAND_DISPLAY" in os.environ else ["xclip", "-selection", "c"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(command, input=text.encode(), check=True, timeout=WAIT_TIMEOUT, **quiet)
    await until(lambda: clipboard() == text)


def active_title():
    return output(program("xdotool"), "getactivewindow", "getwindowname").strip()


def bring_to_front(title):
    output(program("xdotool"), "search", "--onlyvisible", "--name", f"^{title}$", "windowactivate", "--sync")
