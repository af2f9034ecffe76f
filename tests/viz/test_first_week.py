from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matplotlib import pyplot

import minigrad as mg
from minigrad import data, losses, nn, viz


@pytest.mark.parametrize("make", [data.moons, data.spirals])
def test_points_are_balanced_and_depend_on_their_seed_alone(make):
    made = make(60)
    mg.seed(1)
    assert made.train[0].shape == (60, 2) and made.train[0].dtype == np.float32
    assert set(np.bincount(made.test[1])) == {60 // len(made.classes)}
    assert np.array_equal(made.train[0], make(60).train[0])
    assert not np.array_equal(made.train[0], made.test[0])
    assert not np.array_equal(made.train[0], make(60, seed=1).train[0])
    with pytest.raises(mg.MinigradError, match="noise"):
        make(noise=-1)


@pytest.mark.parametrize(
    "model",
    [lambda p: p[:, 0] - 1, lambda p: 1 / (1 + np.exp(1 - p[:, :1])), lambda p: np.stack([2 - p[:, 0], p[:, 0]], 1)],
)
def test_the_boundary_is_where_the_class_changes(model):
    axes = viz.decision_boundary(model, [[0, 0], [2, 1], [3, 0], [0.5, 1]], [0, 1, 1, 1]).axes[0]
    assert axes.get_title("left") == "75.0% right"
    line = axes.collections[1].get_paths()[0].vertices
    np.testing.assert_allclose(line[:, 0], 1, atol=1e-3)


@pytest.mark.parametrize(
    ("x", "target", "said"), [([[0, 0, 0]], [0], "N, 2"), ([[0, 0]], [2], "2 classes"), ([[0, 0]], [0.5], "whole")]
)
def test_a_boundary_refuses(x, target, said):
    with pytest.raises(mg.MinigradError, match=said):
        viz.decision_boundary(nn.Linear(2, 2), x, target)


def test_a_boundary_tells_too_few_scores_from_too_few_names():
    with pytest.raises(mg.MinigradError, match=r"a score for each class, as in \(B, 3\)"):
        viz.decision_boundary(lambda points: np.digitize(points[:, 0], [0, 1]), [[2, 0]], [2])
    with pytest.raises(mg.MinigradError, match="`classes` has 3 names"):
        viz.decision_boundary(nn.Linear(2, 2), [[0, 0]], [1], "abc")


def test_histograms_describe_each_layer(rng):
    model, x = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 2)), rng.normal(size=(50, 2)).astype(np.float32)
    outputs, _, grads = viz.histograms(model, x, np.zeros(50, int), losses.CrossEntropy()).axes
    assert [label.get_text() for label in outputs.get_yticklabels()] == ["0 Linear", "1 ReLU", "2 Linear"]
    assert outputs.texts[2].get_text() == f"std {model(x).std():.3g}"
    assert "zeros" in outputs.texts[1].get_text() and len(grads.patches) == 2
    (alone,) = viz.histograms(model, x * np.nan, only="0").axes
    assert [text.get_text() for text in alone.texts] == ["400 not finite"]


def test_curves_of_plain_losses():
    (axes,) = viz.curves({"a": [3, np.float32(2), mg.Tensor(1.0)], "b": np.array([5.0, 4.0])}).axes
    assert [line.get_ydata().tolist() for line in axes.lines] == [[3, 2, 1], [5, 4]]
    with pytest.raises(mg.MinigradError, match="one loss for each step"):
        viz.curves([[1, 2], [3, 4]])


def test_pyplot_holds_the_latest_figures_and_no_others(runs, tmp_path):
    pyplot.close("all")
    viz.report(runs["mlp"], file=tmp_path / "report.html")
    with ThreadPoolExecutor() as threads:
        threads.submit(viz.curves, [2, 1]).result()
    assert not pyplot.get_fignums()
    figures = [viz.curves([2, 1]) for _ in range(22)]
    assert set(map(pyplot.figure, pyplot.get_fignums())) == set(figures[-16:])
    figures[0].savefig(tmp_path / "closed.png")


def test_explain_gives_every_gradient_and_aligns_them_in_cells():
    model = nn.Sequential(nn.Sequential(nn.Conv1d(1, 2, 3)))
    x, target = np.ones((4, 1, 5), np.float32), np.zeros((4, 2, 3), np.float32)
    assert "| d0.bias" in str(mg.explain(model, x, target, losses.MSE(), depth=1))
    assert ">dbias[o] = Σ dy[o, i]</td>" in mg.explain(model, x, target, losses.MSE())._repr_html_()
