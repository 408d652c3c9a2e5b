"""Finds the command's module, and loads no other."""

import importlib
import sys

from bridge.errors import BridgeError


def run() -> None:
    name, *arguments = sys.argv[1:]
    try:
        importlib.import_module(f"bridge.cli.{name}").app(arguments, prog_name=f"cursor-bridge {name}")
    except BridgeError as error:
        sys.exit(f"error: {error}")
