"""The `cursor-bridge` command."""


def main() -> None:
    from bridge.cli.main import run

    run()


if __name__ == "__main__":
    main()
