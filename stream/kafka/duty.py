"""A part of a worker that runs in its own thread, and starts over after an outage."""

import logging
import threading
from abc import ABC, abstractmethod

from confluent_kafka import Consumer, KafkaException, Message

from state.errors import FencedError, UnavailableError

log = logging.getLogger(__name__)

RETRY_S = 1.0
_IDLE_POLL_S = 0.2


class Duty(threading.Thread, ABC):
    """Heavy work stays off Faust's event loop, so that heartbeats never wait for it."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self.stop = threading.Event()
        self.failure: Exception | None = None
        self._trouble: str | None = None

    @abstractmethod
    def serve(self) -> None:
        """Work from what has been committed, until `stop` is set. Return to start over."""

    def run(self) -> None:
        while not self.stop.is_set():
            try:
                self.serve()
            except (UnavailableError, FencedError, KafkaException) as error:
                self.report(error)
                self.stop.wait(RETRY_S)
            except Exception as error:
                self.failure = error
                return

    def report(self, error: Exception | None) -> None:
        """Log trouble when it begins or changes, and with None, when it ends."""
        trouble = None if error is None else str(error)
        if trouble and trouble != self._trouble:
            log.warning("%s: %s; trying again", self.name, trouble)
        elif self._trouble and not trouble:
            log.info("%s: working again", self.name)
        self._trouble = trouble


def poll(consumer: Consumer, most: int) -> list[Message]:
    """Wait briefly for one message, then take what else has come. Errors count as messages."""
    first = consumer.poll(_IDLE_POLL_S)
    return [] if first is None else [first, *consumer.consume(most - 1, 0)]
