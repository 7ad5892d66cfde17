import pytest

from boldgraph.common import formatting


@pytest.mark.parametrize(
    ("items", "expected"),
    [("", ""), ("a", "a"), ("ab", "a and b"), ("abc", "a, b and c"), ("abcd", "a, b and 2 more")],
)
def test_format_list_truncates_only_when_shorter(items, expected):
    assert formatting.format_list(items, 2) == expected


def test_format_list_accepts_no_limit_and_other_conjunction():
    assert formatting.format_list(range(20), None).endswith("17, 18 and 19")
    assert formatting.format_list("abc", last="or") == "a, b or c"


def test_format_list_sanitizes_and_truncates_items():
    assert (
        formatting.format_list(["\x1b[31mred\n cell", "x" * 10_000])
        == "red cell and " + "x" * formatting.MAX_ITEM_LENGTH
    )


def test_format_range_shows_minimum_and_maximum():
    assert [formatting.format_range(values) for values in ([5, 2, 1200], [0.72, 0.72], [])] == [
        "2 to 1,200",
        "0.72",
        "0",
    ]


def test_format_sentence_adds_missing_full_stop():
    assert [formatting.format_sentence(text) for text in ("It moved", "Why?", " ")] == [
        "It moved.",
        "Why?",
        "",
    ]


def test_format_section_truncates_lines():
    assert formatting.format_section("Notes", "abcde", 2) == "Notes\n  a\n  b\n  3 more"
