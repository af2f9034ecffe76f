"""Tables without a header, tables parted by spaces, and tables that are large."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from minigrad import data
from minigrad.cli import training
from minigrad.cli.run_directory import load_run
from minigrad.data.tables.layout import read_sheet
from minigrad.errors import DataError
from tests.cli.commands import refusal, succeed


@pytest.fixture(autouse=True)
def inside_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(rows, separator=",", name="t.txt"):
    Path(name).write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return name


def numbers(rng):
    x = rng.integers(0, 10, (120, 3))
    return np.column_stack([x, x[:, 0] > 4]).tolist()


def flowers(rng):
    return [[round(rng.normal(5), 1), 4, round(rng.normal(), 1), rng.choice(["iris", "rose"])] for _ in range(40)]


def letters(rng):
    return rng.choice(list("pex"), (40, 4)).tolist()


def people(rng):
    return [[f"person{row}", 4, row % 7, row % 2] for row in range(40)]


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize(
    ("rows", "target"), [(numbers, 4), (flowers, 4), (flowers, "rose"), (letters, "p"), (letters, 4), (people, 4)]
)
def test_no_row_of_data_becomes_the_header(rng, rows, target, separator):
    assert "--no-header" in refusal("train", write(rows(rng), separator), "--target", target)


def test_a_first_row_with_a_dirty_cell_or_decimal_commas_is_not_names_in_silence():
    with pytest.warns(UserWarning, match="could be data"):
        data.read_table(write([["x", "about 3", 7], ["x", 4, 5], ["y", 2, 9]]))
    with pytest.raises(DataError, match="holds values"):
        data.read_table(write([["x", "3,5", "a"], ["x", "4,5", "b"], ["y", "2,5", "a"]], ";"))


def test_a_cell_that_matches_the_target_does_not_displace_the_header(rng):
    table = write([list("abcd"), *numbers(rng)])
    assert "no column '4'. Its columns are 'a', 'b'" in refusal("train", table, "--target", 4)


@pytest.mark.parametrize(
    ("names", "target"), [(range(4), 3), ([1990, 2000, 2019, 2020], 2020), ([400.5, 401.25, 403, "label"], "label")]
)
def test_numbers_that_name_columns_still_do_with_a_note(rng, names, target):
    rows = [[*rng.normal(size=3).round(2), "ab"[row % 2] if target == "label" else row % 2] for row in range(20)]
    result = succeed("train", write([names, *rows]), "--target", target, "--epochs", 1)
    assert "could be data" in result.err and "16 samples to train on, 4 held out" in result.out


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "   ", ", "])
@pytest.mark.parametrize("target", [1, 4])
def test_a_headerless_table_trains_and_predicts(rng, separator, target):
    rows = [row if target == 4 else row[::-1] for row in [[1, 2, 3, 0], *numbers(rng)]]
    table, truth = write(rows, separator), [str(row[target - 1]) for row in rows]
    options = ["--no-header", "--target", target, "--epochs", 6, "--lr", 0.01]
    succeed("train", table, *options, "--out", "run")
    assert load_run("run").config["target"]["name"] == str(target)
    whole = succeed("predict", "run", table).rows[1:]
    assert np.mean([row[0] == label for row, label in zip(whole, truth, strict=True)]) > 0.9
    assert succeed("evaluate", "run", table, "--json").json["samples"] == 121
    inputs = [row[: target - 1] + row[target:] for row in rows]
    assert succeed("predict", "run", write(inputs, separator, "new.txt")).rows[1:] == whole
    assert succeed("predict", "run", write(inputs[:1], separator, "one.txt")).rows[1][0] == whole[0][0]
    assert "trained on 4 without a header" in refusal("evaluate", "run", "new.txt")
    assert "trained on 4 without a header" in refusal("predict", "run", write([[1, 2]], separator, "few.txt"))


def test_a_header_that_was_said_not_to_be_there_is_an_error(rng):
    assert "row 1" in refusal("train", write([list("abcd"), *numbers(rng)]), "--no-header", "--target", 1)


@pytest.mark.parametrize(
    "content",
    [
        "1.5 x 2\n3 y 4\n",
        '  1.5   "x"  2  \r\n  3.0   "y"  4  \r\n',
        "# made by a program\n1.5e+00 x 2\n3.0e+00 y 4\n",
        "1,5;x;2\n3,0;y;4\n",
        "1,5;x;2;\n3,0;y;4;\n",
    ],
)
@pytest.mark.parametrize("header", [False, True])
@pytest.mark.filterwarnings("ignore")
def test_spellings(content, header):
    names = ("a;b;c\n" if ";" in content else "a  b c\n") * header
    Path("t.txt").write_text(content.replace("program\n", f"program\n{names}") if "#" in content else names + content)
    table = {name: column.tolist() for name, column in data.read_table("t.txt", header=header).items()}
    assert table == dict(zip("abc" if header else "123", [[1.5, 3], ["x", "y"], [2, 4]], strict=True))


@pytest.mark.parametrize("content", ["1,5 7,0 2,0\n3,0 8,0 4,0\n", "1.5  7.0\t2\n3  8.0\t4\n"])
def test_spaces_beside_commas_or_tabs(content):
    Path("t.txt").write_text(content)
    assert [column.tolist() for column in data.read_table("t.txt", header=False).values()] == [[1.5, 3], [7, 8], [2, 4]]


@pytest.mark.parametrize("cells", [["Ann Lee", "Bo Wu"], ["12 kg", "3 kg"], ["2024-01-31 12:00", "2024-02-01 13:00"]])
def test_one_column_with_spaces_stays_one(cells):
    assert list(data.read_table(write([["the name"], *zip(cells)]))) == ["the name"]


@pytest.mark.parametrize("cells", [["2021-01", "2021-12"], ["01/2021", "12/2021"], ["Jan 2021", "December 2021"]])
def test_months_are_dates(cells):
    table = data.read_table(write([["month", "b"], *zip(cells, [1, 2], strict=True)]))
    np.testing.assert_array_equal(table["month"], np.array(["2021-01", "2021-12"], "datetime64[s]"))


@pytest.mark.parametrize("options", [[], ["--dates", "month"]])
def test_months_train_as_dates_and_seasons_as_categories(options):
    rows = [[f"2021-{row % 12 + 1:02d}", f"{2009 + row % 4}-{10 + row % 4}", row % 2] for row in range(48)]
    succeed("train", write([["month", "season", "y"], *rows]), "--target", "y", "--epochs", 1, "--out", "run", *options)
    assert [column["kind"] for column in load_run("run").config["inputs"]["columns"]] == ["date", "category"]


def test_a_row_takes_tens_of_bytes_and_not_hundreds():
    def peak(rows):
        table = write([["a", "b", "c"], *([row % 10, row % 7, row % 2] for row in range(rows))])
        read_sheet(table) if rows < 10 else tracemalloc.start()
        try:
            read_sheet(table)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(5)
    assert (peak(30_000) - peak(10_000)) / 20_000 < 70


def test_too_little_memory_is_one_message(monkeypatch, rng):
    monkeypatch.setattr(training, "load_problem", lambda args: bytearray(2**60))
    assert refusal("train", write(numbers(rng)), "--target", 4).count("\n") == 1
