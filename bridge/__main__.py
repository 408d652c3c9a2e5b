"""The `cursor-bridge` command. What other programs start is run from here, without the command line's libraries."""

import sys


def main() -> None:
    """Run the subcommand that `sys.argv` names."""
    command, *arguments = sys.argv[1:] or [""]
    if command in ("log-call", "steer") or (command == "hook" and not _is_run_by_hand(arguments)):
        from bridge.daemon.agents.editor.hooks import hook

        sys.exit(hook.main(command, arguments))
    if command == "supervise" and len(arguments) == 1:  # Windows' logon task
        from bridge.cli.service.windows import supervise

        sys.exit(supervise(arguments[0]))
    import gc

    gc.disable()  # until the command has loaded, since start-up is most of what `list` and `find` cost
    from bridge.cli.main import LOOKUPS, run

    try:
        run()
    except SystemExit as stop:
        if stop.code or command not in LOOKUPS:
            raise
    finally:
        gc.freeze()  # so that Python does not look for garbage as it exits
    if command in LOOKUPS:  # only now, once the exception has let go of any open file
        _exit_at_once()


def _exit_at_once() -> None:
    """Exit with success, without unloading each module, which is a twentieth of a lookup's time."""
    import os

    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def _is_run_by_hand(arguments: list[str]) -> bool:
    return "--help" in arguments or bool(sys.stdin and sys.stdin.isatty())


if __name__ == "__main__":
    main()
