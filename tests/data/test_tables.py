import warnings

import numpy as np
import pytest

import minigrad as mg
from minigrad import data
from minigrad.data.tables import layout, text


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            columns = data.read_table(tmp_path / "t.csv", **options)
        read.notes = " ".join(str(warning.message) for warning in caught)
        return {
            name: (values.astype(str) if values.dtype.kind == "M" else values).tolist()
            for name, values in columns.items()
        }

    return read


def column(*cells, separator=";"):
    return f"a{separator}b\n" + "".join(f'"{cell}"{separator}x\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", "-2", "+3e2", ".5"], [1.5, -2, 300, 0.5]),
        (["1,5", "1,234", "1,5E+03"], [1.5, 1.234, 1500]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1234,567", "1,234"], [1234.567, 1.234]),
        (["1\u00a0234,5", "2\u202f000", "1’000"], [1234.5, 2000, 1000]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["−1", "(2.5)", "3-", "４.５"], [-1, -2.5, -3, 4.5]),
        (["$1,200.50", "-$3", "($4)", "5"], [1200.5, -3, -4, 5]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["12 kg", "3kg"], [12, 3]),
        (["5%", "7.5 %"], [5, 7.5]),
        (["1", "", "NA", "n/a", "NaN", "?", "-", "#DIV/0!"], [1] + [np.nan] * 7),
    ],
)
def test_numbers(read, cells, values):
    np.testing.assert_array_equal(read(column(*cells))["a"], values)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01"],
        ["2024/1/31", "2024/2/1"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/24", "2/1/24"],
        ["31.01.2024", "1. 2. 2024"],
        ["31 Jan 2024", "1-Feb-24"],
        ["January 31st, 2024", "Thursday, Feb. 1, 2024"],
        ["2024-01-31T01:30:00+01:30", "2024-01-31 19:00-0500"],
        ["1/31/2024 12:00 AM", "2024-02-01T00:00:00.000Z"],
    ],
)
def test_dates(read, cells):
    assert read(column(*cells))["a"] == ["2024-01-31T00:00:00", "2024-02-01T00:00:00"]


def test_a_spreadsheets_day_numbers_are_dates_where_the_name_says_so(read):
    assert read("When,b\n45322,1\n")["When"] == ["2024-01-31T00:00:00"]
    assert read("date,price\n45322.5,45322\n") == {"date": ["2024-01-31T12:00:00"], "price": [45322]}


@pytest.mark.parametrize(
    "cells", [["01067", "10115"], ["1st", "2nd"], ["1.2.3", "1.2.4"], ["NA", "EU"], ["1_0", "2_0"]]
)
def test_text_that_looks_like_values_stays_text(read, cells):
    assert read(column(*cells))["a"] == cells


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (column("7", "1,234"), r"row 3, column 'a': '1,234' is ambiguous.*1234 \(--decimal point\) or 1.234"),
        (column("7", "1.234"), "row 3, column 'a': '1.234' is ambiguous"),
        (column("1,234", separator="\t"), "row 2, column 'a': '1,234' is ambiguous"),
        (column("3/3/2024", "1/2/2024"), r"row 3, column 'a'.*2024-02-01 \(--date-order day-first\) or 2024-01-02"),
        (column("24-01-13"), "2013-01-24.*2024-01-13"),
        (column("1.5", "2,5"), "row 3, column 'a': '2,5' does not fit --decimal point"),
        (column("13/1/2024", "1/13/2024"), "row 3, column 'a'.*does not fit --date-order day-first"),
        (column("2024-02-28", "2024-02-30"), "row 3, column 'a': '2024-02-30' is not a date"),
        (column("1", "2", "about 3"), "row 4, column 'a': 'about 3' is not a number"),
        (column("1", "2", "3-4"), "row 4, column 'a': '3-4' is not a number"),
        (column("1", "2", "10²"), "row 4, column 'a': '10²' is not a number"),
        (column("1 kg", "200 g"), "row 3, column 'a': '200 g' has another unit"),
        (column("0.5", "7%"), "row 3, column 'a': '7%' has another unit"),
        (column("1", "inf"), "row 3, column 'a': 'inf' is too large"),
        (column("1", "1e999"), "row 3, column 'a': '1e999' is too large"),
        ("a,b\n1,2\n1,5,2\n3,4\n", "row 3: it has 3 cell.*quotes"),
        ("a,b,c\n1,2,3\n\n4,5\n", "row 4: it has 2 cell.*missing"),
        ('a,b\n1,x\n2,"y\n3,z\n', "row 3: a quote is not closed"),
        ("a,b,a\n1,2,3\n", "2 columns named 'a'"),
        ("1,2\n3,4\n", "holds values, not names"),
        ("a,b\n", "no rows of data"),
        (" \n,,\n", "is empty|no rows of data"),
        (b"\x1f\x8b\x08", "gzipped"),
        ("a,b\né,1\n".encode() + b"\xe9,2\n", "line 3: the text is not valid utf-8"),
    ],
)
def test_what_cannot_be_read_for_certain_is_named(read, content, message):
    with pytest.raises(mg.MinigradError, match=message):
        read(content)


def test_doubts_are_settled_by_options_by_other_columns_and_by_the_separator(read):
    assert read(column("1,234"), decimal="comma")["a"] == [1.234]
    assert read(column("1.234", separator=","), decimal="comma")["a"] == [1234]
    assert read(column("1/2/2024"), date_order="month-first")["a"] == ["2024-01-02T00:00:00"]
    assert read("a;b\n1.234;0,5\n")["a"] == [1234]
    assert "as the other columns show" in read.notes
    assert read("a,b\n1/2/2024,13/2/2024\n")["a"] == ["2024-02-01T00:00:00"]
    assert read(column("1.234", separator=","))["a"] == [1.234]
    assert not read.notes
    assert read(column("1,234", separator=","))["a"] == [1234]
    assert "'1,234' was read with --decimal point" in read.notes


@pytest.mark.parametrize(
    "content",
    [
        "Sales, 2024\n\na,b,c\n1.5,x,2\n3,y,4\n",
        "Sales, 2024\nby Ann, Bo\na;b;c\n1,5;x;2\n3,0;y;4\n",
        "Exported:,today,\nBy:,Ann,\n,,\na,b,c\n1.5,x,2\n3,y,4\n",
        "sizes,,counts\na,b,c\n1.5,x,2\n3,y,4\n",
        "sep=|\na|b|c\n1.5|x|2\n3|y|4\n",
        "```csv\na,b,c\n1.5,x,2\n3,y,4\n```\n",
        ",a,b,c\n0,1.5,x,2\n1,3,y,4\n",
        "a,b,c\nkg,,cm\n1.5,x,2\n3,y,4\n",
        "a,b,c\n-,,-\n1.5,x,2\n3,y,4\n",
        "| a | b | c |\n|:---|---|---:|\n| 1.5 | x | 2 |\n| 3 | y | 4 |\n",
        "a,b,c\n1.5,x,2\na,b,c\n# a comment\n3,y,4\n",
        "a,b,c\n1.5,x,2\n3,y,4\n4.5,Total,6\n\nSource: our shop,,\n",
        'a , b , c\n 1.5 , "x" , 2,\n3,\x1b[31my\x1b[0m\0,4,\n,,\n',
        "a\tb\tc\r1.5\tx\t2\r3\ty\t4".encode("utf-16-be"),
        "a,b,c\n1.5,x,2\n3,y,4\n".encode("utf-32"),
        "Sales – 2024\n\na,b,c\n1.5,x,2\n3,\x1b[31my,4\n".encode("utf-16-le"),
    ],
)
def test_layouts(read, content):
    assert read(content) == {"a": [1.5, 3], "b": ["x", "y"], "c": [2, 4]}


def test_rows_of_data_are_not_taken_for_decoration(read):
    assert read("firm,sales\nTotal,1\nShell,2\nTotal,3\n")["sales"] == [1, 2, 3]
    assert read("a,b,c\n,x,\n1,y,2\n")["b"] == ["x", "y"]
    assert read("a\nx y\nz\n") == {"a": ["x y", "z"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "content", ["£5,£5\n£5,µg\n€,µg\n", "Café;Sold\r\n1,50 €;n/a\r\n", "Vert\t€\t€\r\nVert\tVert\t12\r\n"]
)
def test_short_tables_of_symbols_are_decoded_exactly(tmp_path, content, encoding):
    (tmp_path / "t.csv").write_bytes(content.encode(encoding))
    assert text.read_text(tmp_path / "t.csv", None, []) == content


@pytest.mark.parametrize("end", [b"", b"\n", b"3,\0\n", b"33,\0\n"])  # an even number of bytes is also valid UTF-16
def test_damaged_utf8_is_an_error(read, end):
    with pytest.raises(mg.MinigradError, match="line 3: the text is not valid utf-8"):
        read("a,b\né,1\n".encode() + b"\xe9,2\n" + end)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("content", ["a,b\n1,2\n", "a,b\né,2\n", "上海,上\n上海,2\n"])
def test_truncated_text_is_an_error(read, content, encoding):
    with pytest.raises(mg.MinigradError, match="cut short"):
        read(content.encode(encoding)[:-1])


def test_a_byte_order_mark_overrides_the_given_encoding(read):
    assert read("a,b\nМир,1\n".encode("utf-16"), encoding="cp1251")["a"] == ["Мир"]


def test_encodings(read):
    assert read("a,b\né€,1\n".encode("cp1252"))["a"] == ["é€"]
    assert "Windows-1252" in read.notes
    assert read("a,b\nМир,1\n".encode("cp1251"), encoding="cp1251")["a"] == ["Мир"]
    with pytest.raises(mg.MinigradError, match="no text encoding 'klingon'"):
        read("a,b\n", encoding="klingon")


@pytest.mark.parametrize(("home", "limit"), [(text, "MAX_BYTES"), (layout, "MAX_COLUMNS"), (layout, "MAX_CELLS")])
def test_limits_are_checked_before_the_rows_are_read(read, monkeypatch, home, limit):
    monkeypatch.setattr(home, limit, 2)
    monkeypatch.delattr(layout, "_data_rows")
    with pytest.raises(mg.MinigradError, match="past the limit"):
        read("a,b,c\n1,2,3\n")


def test_a_table_far_too_wide_is_refused_from_a_few_of_its_cells(read, monkeypatch):
    monkeypatch.setattr(layout, "MAX_COLUMNS", 10)
    monkeypatch.setattr(layout, "HEAD_CELLS", 50)
    seen = []
    monkeypatch.setattr(layout, "tidy", lambda cell: seen.append(cell) or cell)
    with pytest.raises(mg.MinigradError, match="too many columns"):
        read(",".join(f"c{place}" for place in range(1000)) + "\n" + ("1," * 999 + "1\n") * 50)
    assert len(seen) < 1000
