"""Times and numbers, however they are spelled."""

import pytest

from tests.inputs.reading import EVENT, decode, kinds, pick, us

SPELLINGS = {
    "2026-03-02T08:15:00+08:00": [
        *("2026-03-02T08:15:00", "2026-03-02 08:15", " 2026-03-02 08:15:00.000 ", "2026/3/2 8:15"),
        *("2026-03-02T00:15:00Z", "2026-03-02 00:15:00 UTC", "2026-03-02t00:15:00z"),
        *("2026-03-02T05:45:00+05:30", "2026-03-01 19:15:00 -0500", "2026-03-02 08:15:00+08"),
        *("20260302T081500", "20260302081500", 20260302081500, "2026年3月2日 08:15"),
        *(
            "2 Mar 2026 08:15",
            "02-MAR-26 8:15 AM",
            "March 2, 2026 8:15 am",
            "02/Mar/2026:08:15:00 +0800",
        ),
        *("Mon, 02 Mar 2026 00:15:00 GMT", "Monday, 2 March 2026, 8:15 AM"),
        *("02/03/2026 08:15", "2.3.2026 8:15:00", "02/03/26, 08:15", 46083.34375, "46083.34375"),
        *(
            1772410500,
            1772410500000,
            1772410500000000,
            1772410500000000000,
            "1772410500",
            1772410500.0,
        ),
    ],
    "2026-03-02T20:15:00.250+08:00": ["2026-03-02 08:15:00.25 PM", 1772453700.25, 1772453700250],
    "2026-03-02T00:00+08:00": ["2026-03-02", "2 March 2026", 20260302, "20260302", 46083],
}


def instants(stamps, timezone="Asia/Shanghai", **layout):
    found = decode([EVENT | {"ts": ts} for ts in stamps], timezone, **layout)
    assert not found["rejected"]
    return pick(found["events"], "ts_us")


@pytest.mark.parametrize(("iso", "stamps"), SPELLINGS.items())
def test_every_spelling_gives_one_instant_whatever_it_comes_with(iso, stamps):
    for stamp in stamps:
        assert instants([stamp], date_order="dmy") == [us(iso)], stamp
    everything = [(s, us(other)) for other, spelled in SPELLINGS.items() for s in spelled]
    for first in stamps:
        found = instants([first, *(s for s, _ in everything)], date_order="dmy")
        assert found[1:] == [instant for _, instant in everything], first


def test_a_short_year_is_not_taken_for_antiquity():
    found = decode([EVENT | {"ts": "02/03/26"}], ts_format="%d/%m/%Y")
    assert "does not fit %d/%m/%Y" in found["rejected"][0]["reason"]


def test_an_epoch_in_no_plausible_unit_is_rejected_with_a_hint():
    assert "milliseconds" in decode([EVENT | {"ts": 1772410}])["rejected"][0]["reason"]


@pytest.mark.parametrize(
    ("zone", "local", "meant"),
    [
        ("Europe/Berlin", "2025-10-26 02:30", "2025-10-26T02:30+02:00"),  # Repeated: the first.
        ("Europe/Berlin", "2025-03-30 02:30", "2025-03-30T02:30+01:00"),  # Skipped: the old offset.
        ("Australia/Lord_Howe", "2025-10-05 02:15", "2025-10-05T02:15+10:30"),
        ("America/Santiago", "2025-09-07", "2025-09-07T00:00-04:00"),
    ],
)
def test_daylight_saving(zone, local, meant):
    assert instants([local], zone) == [us(meant)]


@pytest.mark.parametrize(
    ("text", "decimal", "number"),
    [
        *(
            (text, None, 1234.5)
            for text in ("1,234.5", "1.234,5", "1\u00a0234,5", "1'234.5", " 1234.5")
        ),
        *((text, None, -8.5) for text in ("−8.5", "(8.5)", "8.5-", "-8,5", "-¥8.50", "-８.５")),
        ("1.234", None, 1.234),
        ("1.234", ",", 1234),
        ("1,234", ",", 1.234),
        ("1,234", ".", 1234),
        ("0,234", None, 0.234),
        (1.234, ",", 1.234),
        ("NA", None, None),
    ],
)
def test_numbers(text, decimal, number):
    found = decode([EVENT | {"value": text}, EVENT | {"value": "2"}], decimal=decimal)
    assert pick(found["events"], "value") == [number, 2]


@pytest.mark.parametrize("text", ["1,2,3", "12 5", "1.2.3", "#DIV/0!", "5 kg"])
def test_what_is_no_number_is_rejected(text):
    assert kinds(decode([EVENT | {"value": text}])) == ["bad value"]
