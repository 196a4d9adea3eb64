"""Tests of the functions that format error messages."""

import numpy as np
import pytest

from rotsig.errors import format_count, summarize_error


@pytest.mark.parametrize(
    ("error", "expected"),
    [(OSError("\nNo route\nRequest ID: 7"), "No route"), (TimeoutError(), "TimeoutError")],
)
def test_error_summary_is_one_nonempty_line(error, expected):
    assert summarize_error(error) == expected


@pytest.mark.parametrize("integer_type", [int, np.int64])
def test_count_is_pluralized_for_any_integer_type(integer_type):
    assert format_count(integer_type(1), "image") == "1 image"
    assert format_count(integer_type(1024), "image") == "1,024 images"
