"""A deployment's status, in Prometheus's text format. docs/operating.md lists the metrics."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    PROCESS_COLLECTOR,
    Metric,
    generate_latest,
)

from stream.status import Status

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
MOST_LABELS = 100
"""Event types and reasons come from the input. Only this many of each get a series."""
_LONGEST_LABEL = 200

Samples = Iterable[tuple[Mapping[str, str], float | None]]


def metrics_text(status: Status | None, extra: Iterable[Metric] = ()) -> bytes:
    """Render a status, or None if it could not be read, with the caller's own metrics."""
    readable = gauge("status_up", "1 if the status could be read.", status is not None)
    return render([readable, *(_status_metrics(status) if status else ()), *extra])


def render(metrics: Iterable[Metric]) -> bytes:
    """Render metrics, and the process's own memory and CPU time."""
    return generate_latest(_Collected([*metrics, *PROCESS_COLLECTOR.collect()]))


def gauge(name: str, meaning: str, samples: Samples | float | None) -> Metric:
    """Make `habitus_NAME` from one value, or from pairs of labels and value. None is left out."""
    return _filled(Metric(f"habitus_{name}", meaning, "gauge"), "", samples)


def counter(name: str, meaning: str, samples: Samples | float | None) -> Metric:
    """Make `habitus_NAME_total`, as `gauge` does."""
    return _filled(Metric(f"habitus_{name}", meaning, "counter"), "_total", samples)


def _filled(metric: Metric, suffix: str, samples: Samples | float | None) -> Metric:
    for labels, value in samples if isinstance(samples, Iterable) else [({}, samples)]:
        if value is not None:
            metric.add_sample(metric.name + suffix, dict(labels), value)
    return metric


@dataclass(frozen=True)
class _Collected:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def _status_metrics(status: Status) -> Iterator[Metric]:
    yield gauge("healthy", "1 if `habitus status` finds no problem.", status.healthy)
    yield gauge("state_bytes", "The size of the store.", status.state_bytes)
    yield gauge(
        "watermark_timestamp_seconds", "How far event time has come.", _epoch_s(status.watermark)
    )
    yield from _input_metrics(status)
    yield from _lag_metrics(status)
    yield from _volume_metrics(status.figures.get("volume", {}))
    yield from _accuracy_metrics(status.figures.get("accuracy", {}))


def _input_metrics(status: Status) -> Iterator[Metric]:
    tally = status.input
    yield counter("input_read", "Input records, whatever became of them.", tally.read)
    yield counter("input_applied", "Events applied.", tally.applied)
    yield counter("input_duplicates", "Events that had been seen before.", tally.duplicates)
    yield counter("input_late", "Applied events that corrected a closed day.", tally.late)
    yield gauge("input_parked", "Events far ahead in time, which wait for others.", tally.parked)
    yield counter("input_rejected", "Input records not applied.", sum(tally.rejected.values()))
    yield counter(
        "rejections",
        "Input records not applied, by kind of reason.",
        (({"reason": reason}, tally.rejected[reason]) for reason in _largest(tally.rejected)),
    )


def _lag_metrics(status: Status) -> Iterator[Metric]:
    yield gauge(
        "source_lag_messages",
        "Messages that no router has journalled yet.",
        (({"topic": p.topic, "partition": str(p.partition)}, p.lag) for p in status.partitions),
    )
    readers = [({"reader": reader.name}, reader) for reader in status.readers]
    yield gauge(
        "reader_lag_records",
        "Journal records past the reader's last commit.",
        ((labels, reader.lag_records) for labels, reader in readers),
    )
    yield gauge(
        "reader_behind_seconds",
        "The age of the last record that the reader has committed.",
        ((labels, reader.behind_s) for labels, reader in readers),
    )
    yield gauge(
        "reader_commit_timestamp_seconds",
        "When a worker last committed the reader's state.",
        ((labels, _epoch_s(reader.committed_at)) for labels, reader in readers),
    )
    yield counter(
        "outputs_oversized",
        "Outputs left out, because they were too large for their topic.",
        sum(reader.oversized for reader in status.readers),
    )


def _volume_metrics(volume: Mapping[str, Mapping[str, float | None]]) -> Iterator[Metric]:
    # Ranked by the usual level too, or a type that went quiet would lose its series.
    types = _largest({name: max(v["usual"] or 0, v["today"] or 0) for name, v in volume.items()})
    for key, meaning in {
        "today": "Events of the open day so far.",
        "usual_by_now": "Events that a usual day has by this time.",
        "yesterday": "Events of the last closed day.",
        "usual": "The usual level of the last closed day.",
    }.items():
        yield gauge(f"volume_{key}", meaning, (({"type": t}, volume[t][key]) for t in types))


def _accuracy_metrics(accuracy: Mapping[str, Mapping[str, Any]]) -> Iterator[Metric]:
    models = [({"model": name, "metric": f["metric"]}, f) for name, f in accuracy.items()]
    for key, meaning in {
        "model": "The model's recent score.",
        "baseline": "The naive baseline's score on the same predictions.",
        "scored": "Predictions scored so far.",
    }.items():
        yield gauge(f"accuracy_{key}", meaning, ((labels, f[key]) for labels, f in models))
    yield gauge(
        "accuracy_advantage",
        "How far the model beats its baseline. Higher is better for every metric.",
        (
            (labels, (f["model"] - f["baseline"]) * (1 if f["higher_is_better"] else -1))
            for labels, f in models
        ),
    )


def _largest(sizes: Mapping[str, float]) -> list[str]:
    """Choose the names that become labels. Cutting a long one short could merge two series."""
    short = Counter({name: size for name, size in sizes.items() if len(name) <= _LONGEST_LABEL})
    return [name for name, _ in short.most_common(MOST_LABELS)]


def _epoch_s(ts: str | None) -> float | None:
    return datetime.fromisoformat(ts).timestamp() if ts else None
