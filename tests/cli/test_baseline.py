import json

import numpy as np
import pytest

from minigrad import data, train, viz
from minigrad.cli import main
from minigrad.cli.datasets.problem import Part
from minigrad.cli.datasets.sources import Samples
from minigrad.cli.scoring import baseline

pytestmark = pytest.mark.usefixtures("backend")


def test_the_baseline_is_fitted_to_the_training_part():
    parts = [Part(Samples(np.zeros(len(y)), np.array(y))) for y in ([1, 1, 0], [0, 0, 0, 1])]
    assert baseline(*parts, {"classes": ["a", "b"]}) == ("always 'b'", {"accuracy": 0.25})
    parts = [Part(Samples(np.zeros(2), np.array(y))) for y in ([[0.0], [2.0]], [[2.0], [4.0]])]
    assert baseline(*parts, {"mean": [5.0], "std": [10.0]})[1]["mae"] == pytest.approx(20)


def test_train_prints_the_baseline(tmp_path, capsys):
    assert main(["train", "digits", "--epochs", "1", "--out", str(tmp_path / "run"), "--json"]) == 0
    out, digits = capsys.readouterr().out, data.digits()
    expected = np.mean(digits.test[1] == np.bincount(digits.train[1]).argmax())
    assert "Baseline, always" in out and json.loads(out.splitlines()[-1])["baseline"] == {"accuracy": expected}


def test_a_report_shows_the_rows_of_the_file(tmp_path, rng):
    rows = [
        [f"s{i}", f"{rng.normal():.4f}", f"<b>{i % 3}", "" if i % 7 == 0 else f"{rng.normal():.3f}"] for i in range(80)
    ]
    (tmp_path / "t.csv").write_text("\n".join(map(",".join, [["secret", "area", "town", "price"], *rows])))
    options = ["--target", "price", "--ignore", "secret", "--epochs", "1", "--out", str(tmp_path / "run")]
    assert main(["train", str(tmp_path / "t.csv"), *options]) == 0
    run = train.read_run(tmp_path / "run")
    found, page = run.mistakes, viz.report(run.directory).read_text("utf-8")
    assert found["columns"].tolist() == ["area", "town"]
    assert found["cells"].tolist() == [rows[row - 2][1:3] for row in found["file_row"]]
    prices = found["target"][:, 0] * run.about["target_std"] + run.about["target_mean"]
    np.testing.assert_allclose(prices, [float(rows[row - 2][3]) for row in found["file_row"]], atol=1e-4)
    assert ">town<" in page and "<td>&lt;b&gt;" in page and found["cells"][0, 0] in page
