"""One file per command. Each exposes a Typer `app`."""
