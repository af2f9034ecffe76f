"""The line counts of the reading order are true. `python -m tests.docs.test_reading_order` renews them."""

import re

from tests.docs.pages import ROOT, read

PAGE = ROOT / "docs" / "course" / "reading-order.md"
ROW = re.compile(r"^\| `(\S+)` \| \d+ \|", re.MULTILINE)
MOST_LINES = 1500


def lines(path):
    return len(read(ROOT / path).splitlines())


def total():
    return sum(map(lines, ROW.findall(read(PAGE))))


def renewed():
    text = ROW.sub(lambda row: f"| `{row[1]}` | {lines(row[1])} |", read(PAGE))
    return re.sub(r"\*\*[\d,]+ lines\*\*", f"**{total():,} lines**", text)


def test_the_counts_are_true():
    assert read(PAGE) == renewed(), "run `python -m tests.docs.test_reading_order`"
    assert f"**{total():,} lines**" in read(PAGE)


def test_the_core_can_be_read_in_an_afternoon():
    assert 0 < total() <= MOST_LINES


if __name__ == "__main__":
    PAGE.write_text(renewed(), encoding="utf-8")
