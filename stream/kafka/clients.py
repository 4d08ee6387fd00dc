"""What the users of confluent-kafka's consumers and producers share."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Consumer, KafkaError, KafkaException, Message

from state.errors import HabitusError, UnavailableError

REFUSALS = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.INVALID_SESSION_TIMEOUT,
}
"""The broker's errors that no retry cures."""
_IDLE_POLL_S = 0.1


@contextmanager
def client_errors(who: str) -> Iterator[None]:
    """Turn confluent-kafka's errors into ours."""
    try:
        yield
    except KafkaException as error:
        (cause,) = error.args
        if cause.code() in REFUSALS:
            raise HabitusError(f"Kafka refused the {who}: {cause.str()}") from error
        raise UnavailableError(cause.str()) from error


def poll(consumer: Consumer, most: int) -> list[Message]:
    """Wait briefly for one message, then take what else has come. Errors count as messages."""
    first = consumer.poll(_IDLE_POLL_S)
    return [] if first is None else [first, *consumer.consume(most - 1, 0)]
