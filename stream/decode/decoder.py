"""The decoders that the settings call for."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import msgspec
import polars as pl

from state.errors import InputError
from stream.config import Config
from stream.decode.checks import Checks, Decoder, Frames
from stream.decode.events import EVENT_FIELDS, EventMapping
from stream.decode.options import Cards, Layout, SideLayout, Spelling
from stream.decode.parsed import Fields
from stream.decode.side import SIDE_INPUTS, SideMapping
from stream.files.sources import read_chunks

__all__ = ["EVENT_FIELDS", "SIDE_USERS", "Decoder", "events_decoder", "side_decoders"]

SIDE_USERS = {
    name: tuple(field for field in kind.texts if field in ("user", "friend"))
    for name, kind in SIDE_INPUTS.items()
}
"""The side inputs, and their fields that name users."""


def events_decoder(config: Config, source: str = "", group: str | None = None) -> Decoder:
    """Make the decoder of a file or topic. With no `source`, `[input]` itself is the layout.

    `group` names one more column, which is read as the text field `group`.
    """
    layout = config.engine.input.layout(source)
    owners = _owners(config, layout.cards) if layout.cards else None
    native = (Layout(), EventMapping(Layout(), source))
    return _decoder("events", config, (layout, EventMapping(layout, source, owners, group)), native)


def side_decoders(config: Config) -> dict[str, Decoder]:
    return {
        name: _decoder(
            name,
            config,
            *(
                (layout, SideMapping(name, layout, config.settings.tasks))
                for layout in (config.engine.input.side(name), SideLayout())
            ),
        )
        for name in SIDE_INPUTS
    }


_Reading = tuple[Spelling, EventMapping | SideMapping]


def _decoder(name: str, config: Config, own: _Reading, native: _Reading) -> Decoder:
    decoder, plain = (
        Decoder(name, mapping.fields, layout, config.settings.timezone, mapping.read)
        for layout, mapping in (own, native)
    )
    if all(
        getattr(own[0], key) == value for key, value in msgspec.structs.asdict(native[0]).items()
    ):
        return decoder
    return replace(decoder, fields=replace(decoder.fields, native=plain.fields), native=plain)


@lru_cache(8)  # A run may have a file for every user.
def _owners(config: Config, cards: Cards) -> pl.DataFrame:
    """Read whose each card is, in the order of the cards."""

    def read(checks: Checks) -> Frames:
        return {"cards": checks.frame(checks.texts("card", "user")).drop_nulls()}

    columns = {"card": cards.card, "user": cards.user}
    fields = Fields(columns, tuple(columns), section="input.cards")
    decoder = Decoder("cards", fields, cards, config.settings.timezone, read)
    parts: list[pl.DataFrame] = []
    for parsed, _ in read_chunks(Path(cards.file), fields, cards):
        frames = decoder.check(parsed, 0)
        if "rejected" in frames:
            first = frames["rejected"].row(0, named=True)
            raise InputError(f"{first['origin']} {first['offset']}: {first['reason']}")
        parts += frames.values()
    if not parts:
        raise InputError(f"{cards.file} lists no cards")
    owners = pl.concat(parts).select(*columns).unique().sort("card").rechunk()
    if len(shared := owners.filter(pl.col("card").is_duplicated())):
        raise InputError(f"{cards.file} gives the card {shared['card'][0]!r} to several users")
    return owners
