"""Logs on standard error, as text or as JSON lines. No message may name a user or a secret."""

import logging
import sys
from datetime import UTC, datetime
from typing import Literal, NoReturn

import msgspec

LogFormat = Literal["text", "json"]

log = logging.getLogger(__name__)

_OWN_PACKAGES = ("habitus", "stream", "operators", "state")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage().encode(errors="backslashreplace").decode(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line).decode()


def set_up_logs(log_format: LogFormat = "text") -> None:
    """Libraries stay silent: Kafka's clients log every retry, and web servers every user's URL."""
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonLines() if log_format == "json" else text)
    logging.basicConfig(level=logging.CRITICAL, handlers=[handler], force=True)
    for package in _OWN_PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)
    if log_format == "json":
        sys.excepthook = lambda _, error, __: log.critical("Crashed", exc_info=error)


def fatal(cause: str) -> NoReturn:
    """Exit with 1. The cause is the last line, which in a log of JSON lines is JSON too."""
    if any(isinstance(handler.formatter, _JsonLines) for handler in logging.root.handlers):
        log.error("%s", cause)
        sys.exit(1)
    sys.exit(f"error: {cause}")
