"""One table, saved in the ways that people save it. Each must train the same weights and get the same predictions."""

import csv
import datetime
import io
import unicodedata

import numpy as np
import pytest

from minigrad.cli.run_directory import load_run
from tests.cli.commands import refusal, succeed

HEADER = ["id", "size", "price", "sold", "région", "member", "kind"]


def sample():
    rng = np.random.default_rng(0)
    return [
        [
            number + 1,
            None if number == 5 else round(rng.uniform(-3, 9), 2),
            round(rng.uniform(500, 2e6), 2),
            datetime.date(2024, 1, 1) + datetime.timedelta(int(rng.integers(365))),
            ["north", "south", "Île"][number % 3],
            ["true", "false"][rng.integers(2)],
            ["café", "shop", "stall"][rng.integers(3)],
        ]
        for number in range(24)
    ]


def write(number=str, date=str, word=str, header=HEADER, empty="", rows=lambda rows: rows, **dialect):
    spell = {float: number, datetime.date: date, str: word, int: str, type(None): lambda _: empty}
    file = io.StringIO()
    body = [[spell[type(cell)](cell) for cell in row] for row in sample()]
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(rows([header, *body]))
    return file.getvalue()


def grouped(thousands, decimal):
    return lambda value: f"{value:,.2f}".translate(str.maketrans({",": thousands, ".": decimal}))


def once(row, place, change):
    def edit(rows):
        rows[row][place] = change(rows[row][place])
        return rows

    return edit


CLEAN = write()
SPELLINGS = {
    "semicolons": write(delimiter=";"),
    "decimal commas": write(grouped("", ","), delimiter=";"),
    "quoted decimal commas": write(grouped("", ",")),
    "tabs": write(delimiter="\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": write(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "crlf": write(lineterminator="\r\n"),
    "cr": write(lineterminator="\r").rstrip(),
    "title": "Sales, 2024\n\n" + CLEAN,
    "export details": "Exported:,2024-05-01,,,,,\nBy:,office,,,,,\n,,,,,,\n" + CLEAN,
    "group names": "what,,,when,where,,\n" + CLEAN,
    "sep line": "sep=;\n" + write(delimiter=";"),
    "units row": write(rows=lambda rows: [rows[0], ["", "m", "EUR", "", "", "", ""], *rows[1:]]),
    "totals": CLEAN + "Total,77.1,9999999.5,,,,\n",
    "empty rows": write(rows=lambda rows: [*rows[:4], [], [""] * 7, ["  "], *rows[4:], [""] * 7, []]),
    "stray spaces": write(rows=lambda rows: [[f" {cell}\u00a0" for cell in row] for row in rows]),
    "all quoted": write(quoting=csv.QUOTE_ALL),
    "trailing separators": write(lineterminator=",\n"),
    "header case": write(header=[name.upper() for name in HEADER]),
    "column order": write(rows=lambda rows: [row[::-1] for row in rows]),
    "category case": write(rows=once(2, 4, str.upper)),
    "label case": write(rows=once(2, 6, str.title)),
    "booleans": write(word=lambda word: word.upper() if word in ("true", "false") else word),
    "n/a": write(empty="N/A"),
    "thousands commas": write(grouped(",", ".")),
    "thousands points": write(grouped(".", ","), delimiter=";"),
    "thousands spaces": write(grouped("\u202f", ","), delimiter=";"),
    "currency": write(lambda value: f"(${-value:,.2f})" if value < 0 else f"${value:,.2f}"),
    "exponents": write(lambda value: f"{value:.10E}"),
    "day first": write(date=lambda day: f"{day:%d/%m/%Y}"),
    "month first": write(date=lambda day: f"{day.month}/{day.day}/{day:%y}"),
    "dotted dates": write(date=lambda day: f"{day:%d.%m.%Y}"),
    "month names": write(date=lambda day: f"{day:%d %b %Y}"),
    "german excel": write(grouped(".", ","), lambda day: f"{day:%d.%m.%Y}", delimiter=";").encode("cp1252"),
}
DAY_NUMBERS = write(date=lambda day: str((day - datetime.date(1899, 12, 30)).days))
DOUBTS = {
    "row 2, column 'size': '1,234' is ambiguous": write(lambda _: "1,234", delimiter=";"),
    "row 2, column 'sold': '01/02/2024' is ambiguous": write(date=lambda _: "01/02/2024"),
    "row 4, column 'price': 'ask us' is not a number": write(rows=once(3, 2, lambda _: "ask us")),
    "row 4, column 'price': '12,5' does not fit --decimal point": write(rows=once(3, 2, lambda _: "12,5")),
    "row 25: it has 5 cell(s)": CLEAN.rsplit(",", 2)[0],
}


def save(folder, content):
    (folder / "sales.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / "sales.csv"


def train(folder, content, *options):
    result = succeed(
        "train", save(folder, content), "--target", "kind", "--epochs", 1, "--out", folder / "run", *options
    )
    run = load_run(folder / "run")
    return result, run.classes, np.concatenate([value.ravel() for value in run.model.state_dict().values()])


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    _, classes, weights = train(folder, CLEAN)
    predictions = succeed("predict", folder / "run", folder / "sales.csv", "--probabilities")
    assert classes == ["café", "shop", "stall"]
    assert len({tuple(row) for row in predictions.rows}) == 25 and not predictions.err
    return folder / "run", classes, weights, predictions.out


@pytest.mark.parametrize("name", SPELLINGS)
def test_train(clean, tmp_path, name):
    _, classes, weights = train(tmp_path, SPELLINGS[name])
    assert classes == clean[1]
    np.testing.assert_array_equal(weights, clean[2])


@pytest.mark.parametrize("name", SPELLINGS)
def test_predict(clean, tmp_path, name):
    assert succeed("predict", clean[0], save(tmp_path, SPELLINGS[name]), "--probabilities").out == clean[3]


@pytest.mark.parametrize("message", DOUBTS)
def test_doubts_name_the_row_the_column_and_the_cause(clean, tmp_path, message):
    table = save(tmp_path, DOUBTS[message])
    for error in (
        refusal("predict", clean[0], table),
        refusal("train", table, "--target", "kind", "--out", tmp_path / "r"),
    ):
        assert message in error or message.replace("size", "price") in error
    assert not (tmp_path / "r").exists()


def test_a_spreadsheets_day_numbers(clean, tmp_path):
    assert succeed("predict", clean[0], save(tmp_path, DAY_NUMBERS), "--probabilities").out == clean[3]
    assert "pass --dates" in train(tmp_path, DAY_NUMBERS)[0].err
    np.testing.assert_array_equal(train(tmp_path, DAY_NUMBERS, "--dates", "sold", "--overwrite")[2], clean[2])


def test_one_ambiguous_row_is_read_as_the_training_file_was(tmp_path):
    train(tmp_path, SPELLINGS["day first"])
    names = "size,price,sold,région,member\n"
    plain = succeed("predict", tmp_path / "run", save(tmp_path, names + "1,900,2024-02-01,north,true\n"))
    slashed = succeed("predict", tmp_path / "run", save(tmp_path, names + "1,900,01/02/2024,north,true\n"))
    assert slashed.out == plain.out
    assert "day-first, as in the training file" in slashed.err


def test_a_run_resumes_with_its_columns_spelled_otherwise(tmp_path):
    weights = train(tmp_path, CLEAN, "--ignore", "size", "sold")[2]
    again = train(tmp_path, CLEAN, "--resume", "--target", "KIND", "--ignore", "Sold", "Size")[2]
    np.testing.assert_array_equal(again, weights)
    assert "cannot go on with member" in refusal(
        "train", tmp_path / "sales.csv", "--out", tmp_path / "run", "--resume", "--target", "member"
    )
