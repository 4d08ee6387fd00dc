"""Small inputs for the network's tests."""

import polars as pl

from habitus.network.graph import Network, Thresholds
from habitus.network.sequences import lay_out

START_S = 20_000 * 86_400


def events_of(*sequences, times=1, **columns):
    """Give each sequence to `times` users of its own, one step a minute."""
    rows = [
        {"user": f"u{number}-{copy}", "ts": START_S + 60 * step, "type": symbol}
        | {name: values[number] for name, values in columns.items()}
        for number, sequence in enumerate(sequences)
        for copy in range(times)
        for step, symbol in enumerate(sequence)
    ]
    return pl.DataFrame(rows)


def network_of(events, **thresholds):
    return Network.build(lay_out(events, merge_repeats=False).steps, Thresholds(**thresholds))
