import pytest

from infosys.server.web.formatting import format_duration, format_number


@pytest.mark.parametrize(
    ("seconds", "expected", "expected_exact"),
    [
        (0, "0 s", "0 s"),
        (0.25, "250 ms", "250 ms"),
        (2.54, "2.5 s", "2.5 s"),
        (59.6, "1 min", "1 min"),
        (90, "1 min 30 s", "1 min 30 s"),
        (71 * 3600, "2 d 23 h", "2 d 23 h"),
        (72 * 3600, "3 d", "3 d"),
        (72 * 3600 - 60, "2 d 23 h", "2 d 23 h 59 min"),
        (86400 + 60, "1 d", "1 d 1 min"),
    ],
)
def test_duration_has_two_units_unless_exact(seconds, expected, expected_exact):
    assert format_duration(seconds) == expected
    assert format_duration(seconds, exact=True) == expected_exact


def test_duration_just_below_one_second_is_not_1000_ms():
    assert format_duration(0.9996) == "1 s"


@pytest.mark.parametrize(("value", "expected"), [(1234567, "1,234,567"), (1234567.0, "1,234,567"), (-0.25, "-0.25")])
def test_numbers_have_separators_and_no_exponent(value, expected):
    assert format_number(value) == expected
