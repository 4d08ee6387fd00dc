from stream.engine.ledger import Tally
from stream.status import PartitionLag, ReaderStatus, Status


def status(**figures):
    accuracy = {
        "next-action": {"metric": "top-1", "higher_is_better": True, "model": 0.5},
        "forecast": {"metric": "log-loss", "higher_is_better": False, "model": 0.5},
    }
    return Status(
        healthy=True,
        problems=[],
        input=Tally(100, 90, 3, {"no user": 4, "too late": 1}, 2, 7),
        rejected_sources={},
        watermark="1970-01-02T00:00:00Z",
        open_day="1970-01-02",
        state_bytes=4096,
        lag=12,
        partitions=[PartitionLag("habitus.events", 0, 12)],
        readers=[
            ReaderStatus("live", "host:1", "1970-01-01T00:01:00Z", 5, 1.5),
            ReaderStatus("daily", None, None, None, None),
        ],
        figures={
            "accuracy": {name: f | {"baseline": 0.75, "scored": 9} for name, f in accuracy.items()},
            **figures,
        },
    )
