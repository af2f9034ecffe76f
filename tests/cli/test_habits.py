"""What users do between the commands: reusing folders, editing their network, pasting predictions."""

from pathlib import Path

import pytest

from tests.cli.commands import attempt, refusal, succeed

TRAIN = ("train", "line.csv", "--target", "y", "--epochs", 1, "--out", "run")
NETWORK = "from minigrad import nn\ndef build(shape, outputs):\n    return nn.Linear(shape[0], outputs)\n"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("line.csv").write_text("x,y\n" + "".join(f"{i / 8},{i / 4 + 1}\n" for i in range(30)))
    Path("net.py").write_text(NETWORK)


@pytest.mark.parametrize("name", ["model.h5", "model.json", "example.npy", "code/net.py"])
def test_training_replaces_no_file_of_the_user_unasked(name):
    Path("run/code").mkdir(parents=True)
    Path("run", name).write_text("mine")
    for options in ([], ["--resume"]):
        assert str(Path("run", name)) in refusal(*TRAIN, "--model", "net.py:build", *options)
    assert [path.read_text() for path in Path("run").rglob("*") if path.is_file()] == ["mine"]
    succeed(*TRAIN, "--model", "net.py:build", "--overwrite")


def test_a_replaced_run_names_its_stale_export():
    succeed(*TRAIN)
    Path("run/model.onnx").touch()
    assert "model.onnx is left from the run" in succeed(*TRAIN, "--overwrite").err


def test_importing_never_replaces_the_weights_of_a_run():
    succeed(*TRAIN)
    result = attempt("import-onnx", "any.onnx", "-o", "run", "--overwrite")
    assert result.status == 2 and "is a training run" in result.err


def test_resuming_says_that_an_edited_network_is_not_used():
    command = (*TRAIN, "--model", "net.py:build", "--resume")
    succeed(*command)
    assert "has changed" not in succeed(*command).err
    Path("net.py").write_text(NETWORK + "# edited\n")
    assert "net.py has changed" in succeed(*command).err


def test_a_mistake_in_the_users_forward_is_one_message():
    Path("net.py").write_text(
        "from minigrad import nn\nclass Net(nn.Taped):\n    def call(self, x):\n        return self.lacking(x)\n"
        "def build():\n    return Net()\n"
    )
    assert "net.py, line 4: AttributeError" in refusal(*TRAIN, "--model", "net.py:build")


def test_predictions_can_be_told_from_the_truth_and_matched_to_their_rows():
    succeed(*TRAIN)
    result = succeed("predict", "run", "line.csv", "--keep", "y")
    assert result.rows[0] == ["y", "predicted_y"] and "no prediction" not in result.err
    Path("gaps.csv").write_text("x\n1\n\n2\n\n3\n\n")
    assert "2 row(s) without data get no prediction. The first is row 3." in succeed("predict", "run", "gaps.csv").err
    assert "is for classes" in refusal("predict", "run", "line.csv", "--probabilities")


def test_inspect_and_report_take_a_run_and_answer_in_json():
    succeed(*TRAIN)
    assert attempt("inspect", "run", "--json").json == attempt("inspect", "run/model.h5", "--json").json
    assert attempt("report", "run", "-o", "page.html", "--json").json == {"path": "page.html"}


def test_a_bad_option_gets_one_line():
    assert len(refusal(*TRAIN, "--holdout", 0).splitlines()) == 1
