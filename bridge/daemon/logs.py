"""The daemon's log, on stderr, with no secret in it."""

import logging

from bridge.redact import redact


class _Redacting(logging.Formatter):
    def __init__(self, token: str) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._token = token

    def format(self, record: logging.LogRecord) -> str:
        if record.name == "discord.client" and record.msg.startswith("Attempting a reconnect"):
            record.exc_info = None  # a lost connection is no bug
        return redact(super().format(record).replace(self._token, "[token]"))


def start_logging(token: str, is_verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Redacting(token))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("bridge").setLevel(logging.DEBUG if is_verbose else logging.INFO)
