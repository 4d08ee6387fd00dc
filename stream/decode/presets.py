"""The standard forms in which apps and learning tools report events."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec
import polars as pl

Headers = Iterable[tuple[bytes, bytes | None]]

_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True)
class Preset:
    """Each expression reads columns of text that are named by their dotted paths."""

    signature: tuple[str, ...]
    """Keys that tell this form from the others."""
    fields: Mapping[str, pl.Expr]
    """An event's fields. Rows that are `identifying` give a `previous` id and `traits` instead."""
    envelope: str | None = None
    refusals: Mapping[str, pl.Expr] = field(default_factory=dict)
    """The rows to reject, by reason."""
    users: tuple[str, ...] = ()
    """The paths that may hold a stand-in for an unknown user."""


def _at(*paths: str) -> pl.Expr:
    """The first of these that a record has."""
    return pl.coalesce(paths)


def _last_segment(iri: pl.Expr) -> pl.Expr:
    distinct = iri.unique(maintain_order=True)  # There are few verbs.
    return iri.replace(distinct, distinct.str.extract(r"([^/#]+)/?$"))


_CALL = _at("type").fill_null("track")
_SEGMENT = Preset(
    signature=("anonymousId", "messageId"),
    envelope="batch",
    users=("userId", "anonymousId", "previousId"),
    fields={
        "user": _at("userId", "anonymousId"),
        "ts": _at("timestamp", "originalTimestamp"),
        "type": pl.when(_CALL == "track").then(_at("event")).otherwise(_CALL),
        "object": pl.when(_CALL == "track")
        .then(_at("properties.product_id"))
        .otherwise(_at("name", "properties.path", "groupId")),
        # Apps put anything under these keys, and an event is of use without its value.
        "value": pl.coalesce(
            pl.col(f"properties.{key}").cast(pl.Float64, strict=False)
            for key in ("revenue", "value")
        ),
        "id": _at("messageId"),
        "identifying": _CALL.is_in(["identify", "alias"]),
        "previous": _at("previousId", "anonymousId"),
        "traits": _at("traits", "context.traits"),
    },
)

_CLOUDEVENTS = Preset(
    signature=("specversion",),
    users=("data.user", "subject"),
    fields={
        "user": _at("data.user", "subject"),
        "ts": _at("time"),
        "type": _at("type"),
        "object": _at("data.object"),
        "value": _at("data.value"),
        "session": _at("data.session"),
        "id": _at("source").fill_null("") + " " + _at("id"),  # An id is unique within its source.
    },
)

_XAPI = Preset(
    signature=("verb.id",),
    envelope="statements",
    users=("actor.account.name",),
    fields={
        "user": _at("actor.mbox", "actor.mbox_sha1sum", "actor.openid").fill_null(
            _at("actor.account.homePage") + "|" + _at("actor.account.name")
        ),
        "ts": _at("timestamp", "stored"),
        "type": _last_segment(_at("verb.id")),
        "object": _at("object.id"),
        "value": _at("result.score.scaled"),
        "session": _at("context.registration"),
        "id": _at("id"),
    },
    refusals={
        "not an event: it voids a statement": _at("verb.id")
        == "http://adlnet.gov/expapi/verbs/voided"
    },
)

_ACTOR, _SESSION = _at("actor.id", "actor"), _at("session.id", "session")
_CALIPER = Preset(
    signature=("eventTime",),
    envelope="data",
    users=("actor.id", "actor"),
    fields={
        # All anonymous people have the IRI of their type for an id.
        "user": pl.when(_ACTOR.str.contains(r"^https?://purl\.imsglobal\.org/caliper/"))
        .then("anonymous " + _SESSION)
        .otherwise(_ACTOR),
        "ts": _at("eventTime"),
        "type": _last_segment(_at("action")),
        "object": _at("object.id", "object"),
        "value": _at("generated.scoreGiven"),
        "session": _SESSION,
        "id": _at("id"),
    },
    refusals={
        "not an event: it describes an entity": _at("action", "eventTime").is_null(),
        "not an event: the actor is software": _at("actor.type") == "SoftwareApplication",
    },
)

PRESETS = {"segment": _SEGMENT, "cloudevents": _CLOUDEVENTS, "xapi": _XAPI, "caliper": _CALIPER}


def structured_cloudevent(body: bytes, headers: Headers) -> bytes:
    """Turn a CloudEvent in binary mode, whose attributes are headers, into one JSON document.

    Any other message is returned as it is.
    """
    event: dict[str, object] = {}
    for key, value in headers:
        if value is not None:
            event[_attribute(key)] = value.decode("utf-8", "backslashreplace")
    if "specversion" not in event:
        return body
    if body and "json" in str(event.get("datacontenttype", "json")):
        event["data"] = msgspec.Raw(body)
    event.pop("", None)
    return _encode(event)


@lru_cache(1024)
def _attribute(key: bytes) -> str:
    """Name the attribute that a Kafka header holds, or give "" if it holds none."""
    header = key.decode(errors="replace").lower()
    if header == "content-type":
        return "datacontenttype"
    return header[3:] if header.startswith(("ce_", "ce-")) else ""
