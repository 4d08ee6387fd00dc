"""Erasing a user: one journal record, which every reader applies in its turn."""

import time
from contextlib import closing
from typing import TYPE_CHECKING

from state.errors import StateError, UnavailableError
from state.store import Store
from stream.decode.texts import spelled_id
from stream.engine.reader import Reader
from stream.engine.stored import stored_config, stored_position
from stream.journal import Record, encode
from stream.scoring.latest import erase_scores

if TYPE_CHECKING:
    from stream.kafka.cluster import Cluster

_PATIENCE_S = 120


def erasure_record(user: str) -> Record:
    return Record(arrival_us=time.time_ns() // 1000, erase=(spelled_id(user),))


def erase(user: str, store: Store, cluster: "Cluster | None" = None) -> None:
    """Return once the store holds nothing of the user. State that workers own needs `cluster`."""
    config, record = stored_config(store), erasure_record(user)
    journals = {stored_position(store, name).journal for name in config.readers} - {None}
    if not journals:
        readers = [Reader(name, config, store) for name in config.readers]
        for reader in readers:
            list(reader.apply([record]))  # An erasure publishes nothing.
        store.commit(*(reader.checkpoint() for reader in readers))
    elif cluster is None:
        raise StateError(
            "workers own this state, or a server does; add --kafka, or erase through the server"
        )
    else:
        _await_readers(config.readers, store, _journal_erasure(record, cluster, journals))
    erase_scores(store, *record.erase)


def _journal_erasure(record: Record, cluster: "Cluster", journals: set[str | None]) -> int:
    """Return an offset that is past the record. `journals` are those that the state follows."""
    from stream.kafka.publisher import Publisher

    (journal,) = cluster.topics([cluster.name("journal")])
    if journals != {journal.id}:  # Its offsets would say nothing of what the readers have applied.
        raise StateError(
            f"the state is not fed by {journal.name} at {cluster.address}; "
            "name the workers' Kafka, or erase through the server"
        )
    with closing(Publisher(cluster)) as publisher:
        publisher.journal(encode(record))
    return cluster.end_offsets([(journal.name, 0)])[journal.name, 0]


def _await_readers(readers: list[str], store: Store, offset: int) -> None:
    deadline_s = time.monotonic() + _PATIENCE_S
    while any(stored_position(store, name).offset < offset for name in readers):
        if time.monotonic() > deadline_s:
            raise UnavailableError(
                "the erasure is in the journal, but not every reader has applied it yet; "
                "run this again once workers have caught up, to remove the user's scores too"
            )
        time.sleep(0.2)
