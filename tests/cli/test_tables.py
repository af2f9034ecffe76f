import csv
import json
import shutil

import numpy as np
import pytest

from minigrad.cli.commands.predict import as_text
from minigrad.cli.run_directory import load_run
from minigrad.data.tables import features
from tests.cli.commands import refusal, succeed


def save(path, **columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def quick(table, target, *options):
    directory = table.parent / "run"
    result = succeed("train", table, "--target", target, "--epochs", 1, "--out", directory, "--overwrite", *options)
    return result, load_run(directory)


@pytest.fixture(scope="module")
def houses(tmp_path_factory):
    """A regression whose answer is known: price = 1,000,000 + 3,000 · area, and 100,000 more by the sea."""
    folder, rng = tmp_path_factory.mktemp("houses"), np.random.default_rng(0)
    area, place = rng.uniform(30, 200, 400).round(1), rng.choice(["sea", "hill", "town"], 400)
    price = 1e6 + 3000 * area + 1e5 * (place == "sea")
    table = save(
        folder / "t.csv", Id=range(400), area=[f"{a} m²" for a in area], place=place, same=[1] * 400, price=price
    )
    result = succeed("train", table, "--target", "PRICE", "--out", folder / "first", "--json")
    return shutil.move(folder / "first", folder / "moved"), table, result


def test_regression_says_what_it_did_and_scores_in_the_targets_units(houses):
    directory, table, result = houses
    for said in ("320 samples to train on, 80 held out", "Regression", "deviation 1: 'area'", "for each: 'place'"):
        assert said in result.out
    assert "'Id': it numbers the rows" in result.err and "'same': it is the same" in result.err
    assert "accuracy" not in result.json and result.json["r2"] > 0.999
    predicted = np.array(succeed("predict", directory, table).rows[1:], float)[:, 0]
    errors = predicted - np.loadtxt(table, delimiter=",", skiprows=1, usecols=4, encoding="utf-8")
    scores = succeed("evaluate", directory, table, "--json").json
    assert scores["samples"] == 400
    assert (scores["mae"], scores["rmse"]) == pytest.approx((abs(errors).mean(), (errors**2).mean() ** 0.5), rel=1e-3)


def test_predict_needs_only_the_columns_that_the_model_uses(houses, tmp_path):
    new = save(tmp_path / "n.csv", note=["a, b", "=1+1"], Place=["Sea", "hill"], AREA=["100 m²", "50 m²"])
    header, *rows = succeed("predict", houses[0], new, "--keep", "note").rows
    assert header == ["note", "price"] and [row[0] for row in rows] == ["a, b", "'=1+1"]
    assert [float(row[1]) for row in rows] == pytest.approx([1.4e6, 1.15e6], abs=8000)
    assert succeed("predict", houses[0], new, "--json").json == {
        "columns": ["price"],
        "rows": [[float(row[1])] for row in rows],
    }
    assert "no column 'price'" in refusal("evaluate", houses[0], new)


def test_predict_reports_what_is_new_to_the_model(houses, tmp_path):
    result = succeed("predict", houses[0], save(tmp_path / "n.csv", area=[50, "", 9e6], place=["moon", "sea", "sea"]))
    assert len(result.rows) == 4
    for note in (
        "row 2, column 'place': 'moon' is none of the model's categories",
        "row 2, column 'area': '50' was taken as it stands",
        "row 3, column 'area': '' has no value",
        "row 4, column 'area': '9000000.0' lies far outside",
    ):
        assert note in result.err
    assert "numbers in 'm²'" in refusal("predict", houses[0], save(tmp_path / "n.csv", area=["5 ft²"], place=["sea"]))
    assert "lacks 'place'" in refusal("predict", houses[0], save(tmp_path / "n.csv", area=[5], plaec=["sea"]))
    assert "trained on a table" in refusal("predict", houses[0], "digits")


def test_classification_learns_from_numbers_categories_and_gaps(tmp_path, rng):
    x, colour, gap = rng.normal(size=400), rng.choice(["red", "blue"], 400), rng.random(400) < 0.2
    label = np.where(gap, "gap", np.where((x > 0) == (colour == "red"), "yes", "no"))
    label[7] = ""
    table = save(tmp_path / "t.csv", x=np.where(gap, "", x * 1e-4 + 1e5), colour=colour, label=label)
    result = succeed("train", table, "--target", "label", "--out", tmp_path / "run", "--json")
    assert result.json["accuracy"] > 0.95
    assert "empty cell(s)" in result.err and "Left out 1 row(s) with no 'label', the first in row 9" in result.err
    header, *rows = succeed("predict", tmp_path / "run", table, "--probabilities").rows
    assert header == ["label", "probability", "p(gap)", "p(no)", "p(yes)"] and len(rows) == 400
    np.testing.assert_allclose(np.array(rows)[:, 2:].astype(float).sum(axis=1), 1, atol=2e-4)
    right = np.sum(np.array(rows)[:, 0] == label)
    assert succeed("evaluate", tmp_path / "run", table, "--json").json["accuracy"] == pytest.approx(right / 399)
    other = save(tmp_path / "o.csv", x=[1e5], colour=["red"], label=["maybe"])
    assert "row 2, column 'label': 'maybe' is none of the model's classes" in refusal(
        "evaluate", tmp_path / "run", other
    )


@pytest.mark.parametrize(
    ("values", "options", "classes"),
    [
        (["10", "2", "-1", "2.0"], [], ["-1", "2", "10"]),
        (["0.0", "1.0", "NA"], [], ["0", "1"]),
        (["007", "010"], [], ["007", "010"]),
        (["Aa", "Aa", "AA", "b"], [], ["Aa", "b"]),
        (["Aa", "AA"], ["--match-case"], ["AA", "Aa"]),
        (["0.5", "1.5", "2.5"], [], None),
        (["0.5", "1.5", "2.5"], ["--task", "classification"], ["0.5", "1.5", "2.5"]),
        (["1", "2", "3"], ["--task", "regression"], None),
        (range(30), [], None),
    ],
)
def test_the_task_and_the_classes(tmp_path, values, options, classes):
    table = save(tmp_path / "t.csv", x=np.arange(60) / 7, y=np.resize(list(values), 60))
    assert quick(table, "y", *options)[1].classes == classes


def test_options_for_columns_and_statistics_from_the_training_rows_alone(tmp_path):
    x = 2.0 ** np.arange(10)
    table = save(tmp_path / "t.csv", x=x, code=[1, 2] * 5, leak=["a", "b"] * 5, y=["a", "b"] * 5)
    _, run = quick(table, "y", "--ignore", "leak", "--categorical", "CODE", "--holdout", 0.3)
    code, number = run.config["inputs"]["columns"]
    assert (code["categories"], number["name"]) == (["1", "2"], "x")
    held_out = run.example[:, 2] * number["std"] + number["mean"]
    assert len(held_out) == 3 and number["mean"] == pytest.approx((x.sum() - held_out.sum()) / 7, rel=1e-5)


def test_labels_cannot_become_formulas(tmp_path):
    labels = ["=SUM(A1)", "+x", "-y", "@z"]
    table = save(tmp_path / "t.csv", **{"x": list(range(4)) * 20, "=y": labels * 20})
    succeed("train", table, "--target", "=y", "--lr", 0.01, "--out", tmp_path / "run")
    header, *rows = succeed("predict", tmp_path / "run", table, "--keep", "x").rows
    assert header[1] == "'=y" and [row[1] for row in rows[:4]] == [f"'{label}" for label in labels]
    cells = ["-1.5", "-1+1", "\t=1", "a;=1", "＝1", "a-b"]
    assert list(map(as_text, cells)) == ["-1.5", "'-1+1", "'\t'=1", "a;'=1", "'＝1", "a-b"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, [], "with --target. Its columns are 'x', 'label'"),
        ({}, ["--target", "lable"], "Is it 'label'?"),
        ({}, ["--target", "label", "--ignore", "z"], "no column 'z'"),
        ({}, ["--target", "label", "--ignore", "x"], "no column to learn from"),
        ({}, ["--target", "label", "--task", "regression"], "row 2, column 'label': 'a' is not a number"),
        ({}, ["--target", "label", "--model", "cnn"], "cnn needs images"),
        ({}, ["--target", "label", "--augment", "flip"], "changes images"),
        ({"label": ["a"] * 30}, ["--target", "label"], "but 'label' has 1"),
        ({"label": [4] * 30}, ["--target", "label"], "nothing to learn"),
        ({"label": [f"n{i}" for i in range(30)]}, ["--target", "label"], "30 different texts"),
        ({"label": ["2024-01-01", "2024-01-02"] * 15}, ["--target", "label"], "holds dates"),
        ({"x": [1, 2], "label": "ab"}, ["--target", "label"], "at least 3"),
    ],
)
def test_bad_input(tmp_path, columns, options, message):
    table = save(tmp_path / "t.csv", **{"x": np.arange(30) / 7, "label": ["a", "b"] * 15} | columns)
    assert message in refusal("train", table, *options, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_too_many_inputs_are_refused(houses, monkeypatch):
    monkeypatch.setattr(features, "MAX_INPUT_NUMBERS", 1000)
    assert "400 rows of 4 inputs, past the limit" in refusal("predict", houses[0], houses[1])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.json", lambda old: old[:100], "cannot be read"),
        ("model.json", lambda old: old.replace(b'"version": 1', b'"version": 2'), "has version 2"),
        ("model.json", lambda old: old.replace(b'"sea"', b'"see"'), "checksum"),
        ("model.json", lambda old: json.dumps([1]).encode(), "not written by"),
        ("model.h5", lambda old: old[:5000], "truncated"),
        ("example.npy", lambda old: old[:130], "cannot be read"),
    ],
)
def test_a_damaged_run_is_named(houses, tmp_path, name, change, message):
    path = shutil.copytree(houses[0], tmp_path / "run") / name
    path.write_bytes(change(path.read_bytes()))
    error = refusal("predict", path.parent, houses[1])
    assert name in error and message in error
