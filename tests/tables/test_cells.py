import numpy as np
import pandas as pd
import pytest

from evalplan.tables.cells import CellError, parse_numbers, parse_times, parse_verdicts


@pytest.mark.parametrize(
    ("texts", "options", "numbers"),
    [
        (["0.5", "1e3", "", "NA", "-2"], {}, [0.5, 1000, np.nan, np.nan, -2]),
        (["0,5", "1,234", "1.234"], {}, [0.5, 1.234, 1234]),
        (["1,234.5", "1,234"], {}, [1234.5, 1234]),
        (["1.234,5", "1 234,5", "85%"], {}, [1234.5, 1234.5, 0.85]),
        (["1.234"], {}, [1.234]),
        (["0,125"], {"semicolons": True}, [0.125]),
        (["1,234", "1.234", "12"], {"whole": True}, [1234, 1234, 12]),
        (["1200.0", "1,234,567"], {"whole": True}, [1200, 1234567]),
    ],
)
def test_parse_numbers_reads_common_spellings(texts, options, numbers):
    np.testing.assert_allclose(parse_numbers(texts, **options), numbers)


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [
        (["1,234"], {}, "decimals or thousands"),
        (["1.234"], {"semicolons": True}, "decimals or thousands"),
        (["2.000", "7"], {"whole": True}, "decimals or thousands"),
        (["1.5"], {"whole": True}, "not a whole number"),
        (["1e999"], {}, "not a number"),
        (["1,2,3"], {}, "not a number"),
    ],
)
def test_parse_numbers_refuses_ambiguous_values(texts, options, cause):
    with pytest.raises(CellError, match=cause):
        parse_numbers(texts, **options)


def test_parse_verdicts_reads_words_and_numbers():
    verdicts = parse_verdicts(["1", "0,0", "pass", "FALSE", "error"])
    np.testing.assert_array_equal(verdicts, [1, 0, 1, 0, np.nan])


@pytest.mark.parametrize(
    "text",
    [
        "2026-11-23T02:00:00Z",
        "2026-11-23 03:00+01:00",
        "2026/11/23 02:00",
        "23.11.2026 02:00",
        "23/11/26 02:00",
        "11/23/2026 2:00 AM",
        "Nov 23, 2026 02:00",
        "Mon, 23 Nov 2026 04:00:00 GMT+2",
        "20261123T020000Z",
        "1795399200",
        "1795399200000",
        "46349.0833333",
    ],
)
def test_parse_times_reads_common_spellings(text):
    assert parse_times([text])[0] == pd.Timestamp("2026-11-23T02:00Z")


def test_parse_times_infers_day_order_from_column():
    assert parse_times(["03/04/2026", "13/04/2026"])[0].month == 4
    assert parse_times(["03/04/2026", "03/13/2026"])[0].month == 3


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["03/04/2026"], "ambiguous"),
        (["13/04/2026", "04/14/2026"], "day first"),
        (["March"], "not a date"),
        (["7"], "not a date"),
        (["now"], "not a date"),
        (["2026-02-30"], "not a date"),
        (["2026-03-04 10:00 PST"], "not a date"),
    ],
)
def test_parse_times_refuses_ambiguous_dates(texts, cause):
    with pytest.raises(CellError, match=cause):
        parse_times(texts)
