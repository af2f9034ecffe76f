import io
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.text import Text

import minigrad as mg
from minigrad import data, losses, metrics, nn, optim, schedule, train, viz
from minigrad.viz.plots import grids
from minigrad.viz.plots.graph_layout import lay_out
from minigrad.viz.text import number, scaled
from tests.viz.models import MODELS, fit, mlp, transformer


def texts(figure):
    figure.canvas.draw()
    return [text for text in figure.findobj(Text) if text.get_text() and text.get_visible()]


def words(figure):
    return [text.get_text() for text in texts(figure)]


def assert_legible(figure):
    """No label leaves the figure or touches another. For figures without ticks, which may be made but not drawn."""
    boxes = [text.get_window_extent() for text in texts(figure)]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert not any(a.padded(-1).overlaps(b.padded(-1)) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("build", MODELS)
def test_every_parameter_is_drawn_legibly(build, backend, rng):
    model = build(rng)[0]
    figure = viz.parameters(model)
    assert set(model.parameters()) <= set(words(figure))
    assert_legible(figure)


def test_cells_show_sign_and_value_through_wrappers():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data[...] = [[-2, 2], [0, np.nan]]
    figure = viz.parameters(nn.Frozen(nn.LR(layer, 0.1)))
    assert {"-2.00", "2.00", "0", "nan", "Linear (2, 2) · ±2"} <= set(words(figure))
    (negative, positive), (zero, flawed) = figure.axes[0].images[0].get_array().astype(int)
    assert negative[2] > 2 * negative[0] and positive[0] > 2 * positive[2] and zero.min() > 240 and flawed[1] == 0
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_opposite_signs_stay_apart_for_colour_blind_readers():
    # Viénot, Brettel and Mollon's protanopia and deuteranopia, on linear RGB.
    protan = [[0.112, 0.888, 0], [0.112, 0.888, 0], [0.004, -0.004, 1]]
    deutan = [[0.293, 0.707, 0], [0.293, 0.707, 0], [-0.022, 0.022, 1]]
    for eye in protan, deutan:
        seen = np.clip((grids.PALETTE / 255) ** 2.2 @ np.transpose(eye), 0, 1) ** (1 / 2.2)
        for level in range(3, grids.LEVELS + 1):
            assert (
                np.linalg.norm(seen[grids.LEVELS - level] - seen[grids.LEVELS + level]) > 0.2
            )  # of black to white's 1.7


def test_filters_and_the_rows_that_read_an_image_are_tiles(rng):
    grey, colour, deep, rows = (rng.standard_normal(s) for s in [(4, 1, 3, 5), (4, 3, 3, 5), (4, 2, 3, 5), (4, 15)])
    found = grids.as_grids({"rows": rows, "grey": grey, "colour": colour, "deep": deep, "later": rows + 1}, (3, 5))
    expected = [rows.reshape(4, 3, 5), grey[:, 0], colour.transpose(0, 2, 3, 1), deep.reshape(8, 3, 5), [rows + 1]]
    for grid, tiles in zip(found.values(), expected, strict=True):
        np.testing.assert_allclose(grid.tiles, tiles, rtol=1e-6)
    pixels = np.asarray(grids.paint(found["deep"], 1e-9, 1))
    assert (pixels[4:7, 6:11] == np.where(deep[1, 1] > 0, 2 * grids.LEVELS, 0)).all()


@given(st.lists(st.sampled_from([1, 2, 3, 7, 130, 700]), max_size=5))
def test_any_shape_gives_a_bounded_grid_that_says_what_it_leaves_out(shape):
    if np.prod(shape) < 3e6:
        grid = grids.as_grid(np.ones(shape, np.float32), None, grids.MOST_ROWS)
        assert (grid.tiles.size < np.prod(shape)) == grid.note.startswith("first")
        assert grid.tiles.size < 200_000 and grids.paint(grid, 1, 4).width > 0


def test_gradients_and_a_choice_of_paths(rng):
    model, x, target = transformer(rng)
    grads = mg.explain(model, x, target, losses.CrossEntropy()).grads
    shown = [word for word in words(viz.parameters(grads, ["4", "*.norm1.bias"])) if word in model.parameters()]
    assert shown == ["2.norm1.bias", "4.weight", "4.bias"]


def test_curves_hold_the_log(runs):
    run = train.read_run(runs["mlp"])
    loss, accuracy, rate = viz.curves(runs["mlp"]).axes
    batches, training, validation = (line.get_ydata().tolist() for line in loss.lines)
    assert batches == [step["loss"] for step in run.steps]
    assert (training, validation) == tuple([epoch[name] for epoch in run.epochs] for name in ("loss", "valid_loss"))
    assert accuracy.lines[1].get_xydata().tolist() == [[e["step"], e["valid_accuracy"]] for e in run.epochs]
    assert set(rate.lines[0].get_ydata()) == {0.01}


def test_curves_compare_runs_under_their_names(runs, rng):
    figure = viz.curves({"_in memory": fit(*mlp(rng)), "$\\on disk$": runs["cnn"]})
    assert len(figure.axes[0].lines) == 4
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    assert "_in memory<" in svg.getvalue() and ">$\\on disk$<" in svg.getvalue()


def test_few_layers_are_lines_and_many_are_rows(runs):
    lines = viz.gradients(runs["mlp"]).axes[1].lines
    logged = train.read_run(runs["mlp"]).layers[0]["update_ratio"]
    assert {line.get_label(): line.get_ydata()[0] for line in lines} == logged
    rows = viz.gradients(runs["transformer"]).axes[0]
    logged = train.read_run(runs["transformer"]).layers[0]["gradient_norm"]
    assert [label.get_text() for label in rows.get_yticklabels()] == list(logged)
    assert rows.images[0].get_array()[:, 0].tolist() == list(logged.values())


def test_schedules_are_drawn_whole_and_not_advanced():
    warm = schedule.warmup(schedule.Cosine(0.1, 90), 10)
    assert viz.schedules(warm).axes[0].lines[0].get_ydata().tolist() == [warm.rate(i) for i in range(100)]
    assert warm.steps == 0
    assert viz.schedules({"long": warm}, steps=10**9).axes[0].lines[0].get_xdata()[-1] == 10**9 - 1


def test_the_search_for_a_rate(rng):
    model, x, target = mlp(rng)
    search = mg.Learner(model, losses.CrossEntropy(), optim.SGD(lr=0.1)).find_lr(data.Loader((x, target), 8), steps=9)
    curve, mark = viz.rate_search(search).axes[0].lines
    assert curve.get_ydata().tolist() == search.losses and mark.get_xdata()[0] == search.suggestion


def test_a_confusion_matrix_has_the_truth_in_its_rows():
    metric = metrics.ConfusionMatrix()
    metric.update(np.eye(3)[[0, 1, 1, 1]], np.array([0, 0, 0, 1]))
    figure = viz.confusion(metric, ["cat", "dog", "unseen"])
    assert {text.get_position(): text.get_text() for text in figure.axes[0].texts} == {
        (0, 0): "1",
        (1, 0): "2",
        (1, 1): "1",
    }
    assert {"50.0% of 4 right", "unseen"} <= set(words(figure))


def test_of_many_classes_the_most_confused_are_drawn():
    counts = np.eye(1000, dtype=int)
    counts[900, 950] = 5
    labels = [label.get_text() for label in viz.confusion(counts).axes[0].get_yticklabels()]
    assert len(labels) == 30 and {"900", "950"} <= set(labels)


def test_a_graph_shows_values_and_gradients_and_leaves_the_tape_alone(backend):
    a, b = mg.Tensor(mg.asarray(3.0), requires_grad=True), mg.Tensor(mg.asarray(-2.0), requires_grad=True)
    result = a * a * b - 5
    figure = viz.graph(result, a=a, b=b, result=result)
    text = " ".join(" ".join(words(figure)).split())
    for box in "a value 3 grad -12", "b value -2 grad 9", "multiply value 9 grad -2", "5 result = subtract value -23":
        assert box in text
    assert_legible(figure)
    assert a.grad is None
    result.backward()
    with pytest.raises(mg.MinigradError, match="retain_graph"):
        viz.graph(result)


@pytest.mark.parametrize("build", MODELS)
def test_the_graph_of_a_network(build, rng):
    model, x, target = build(rng)
    h = mg.Tensor(model[0](x), requires_grad=True)
    for layer in model[1:]:
        h = layer(h)
    figure = viz.graph(losses.CrossEntropy().forward(h, target), target=target)
    assert {"target", "CrossEntropy", *(type(layer).__name__ for layer in model[1:])} <= set(words(figure))
    assert_legible(figure)


@given(st.lists(st.lists(st.integers(0, 99), max_size=3), min_size=2, max_size=25))
def test_nodes_and_passing_edges_never_overlap(inputs):
    edges = [(source % node, node) for node in range(1, len(inputs)) for source in inputs[node]]
    edges += [(node, len(inputs)) for node in range(len(inputs)) if all(source != node for source, _ in edges)]
    layout = lay_out([1.0] * (len(inputs) + 1), edges, 0.2)
    passing = [point for chain in layout.edges for point in chain[1:-1]]
    for i, (rank, place) in enumerate(layout.nodes):
        assert all(abs(place - other) > 1.19 for r, other in layout.nodes[:i] if r == rank)
        assert all(abs(place - other) > 0.69 for r, other in passing if r == rank)
    assert all(layout.nodes[source][0] < layout.nodes[target][0] for source, target in edges)


def test_drawing_leaves_the_users_style_alone():
    with matplotlib.rc_context({"figure.facecolor": "black", "font.size": 30}):
        assert viz.confusion([[1]]).get_facecolor() == (1, 1, 1, 1)
        assert matplotlib.rcParams["font.size"] == 30


def test_numbers_in_few_characters():
    assert " ".join(map(number, [-0.0, 0.012345, 1e-4, -1.25e7, 99999, np.nan])) == "0 0.0123 1e-4 -1.25e7 1e5 nan"
    assert [scaled(999_999, "B"), scaled(0.00123, "s"), scaled(4000, "s")] == ["1 MB", "1.23 ms", "4000 s"]


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: viz.parameters(nn.ReLU()), "no parameters"),
        (lambda: viz.parameters([1]), "module or a dict"),
        (lambda: viz.parameters({"a": "b"}), "'a' is not one"),
        (lambda: viz.parameters(nn.Linear(2, 2), "head"), "matches no parameter"),
        (lambda: viz.curves(), "no run"),
        (lambda: viz.curves(3), "run's directory"),
        (lambda: viz.schedules(0.1), "draws schedules"),
        (lambda: viz.schedules(schedule.Constant(0.1), steps=0), "steps"),
        (lambda: viz.confusion([1, 2]), "square"),
        (lambda: viz.confusion([[-1]]), "counts"),
        (lambda: viz.confusion([[1]], ["a", "b"]), "2 names"),
        (lambda: viz.graph(np.ones(2)), "draws a Tensor"),
        (lambda: viz.graph(sum([mg.Tensor(1.0, True)] * 500)), "at most 120"),
    ],
)
def test_bad_input(draw, cause):
    with pytest.raises(mg.MinigradError, match=cause):
        draw()
