"""The `cursor-bridge` command."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    # Cursor waits for its hooks, so they go round the command line's libraries.
    if arguments[:1] == ["hook"] and "--help" not in arguments and not (sys.stdin and sys.stdin.isatty()):
        from bridge.editor import hook

        hook.main(arguments[1:])
    else:
        import gc

        gc.disable()  # until the command has loaded, since start-up is most of what `list` and `find` cost
        from bridge.cli.main import run

        run()


if __name__ == "__main__":
    main()
