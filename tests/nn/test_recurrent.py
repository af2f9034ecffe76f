import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.core.trees import leaves
from minigrad.errors import ConfigError, InputTypeError, ShapeError

every_kind = pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM, nn.GRU])
X = np.random.default_rng(1).standard_normal((3, 5, 2)).astype(np.float32)


def assert_close(got, expected):
    for a, b in zip(leaves(got), leaves(expected), strict=True):
        np.testing.assert_allclose(mg.to_numpy(a), mg.to_numpy(b), atol=1e-5, equal_nan=False)


@every_kind
def test_a_carried_state_continues_the_sequence(backend, kind):
    layer = kind(2, 4, 2)
    whole, end = layer((X, None))
    _, middle = layer((X[:, :2], None))
    assert_close(layer((X[:, 2:], middle)), (whole[:, 2:], end))


@every_kind
def test_padded_rows_equal_rows_run_alone_whatever_the_padding_holds(backend, kind):
    layer, last, lengths = kind(2, 4, 2, bidirectional=True), nn.LastStep(bidirectional=True), [5, 1, 3]
    padded = np.where(np.arange(5)[:, None] < np.reshape(lengths, (3, 1, 1)), X, np.nan)
    (outputs, state), trace = layer.traced_forward((padded, None, lengths))
    (dx, dstate, dlengths), grads = layer.backprop(trace, (np.ones(outputs.shape), None))
    assert dstate is dlengths is None

    alone = [layer.traced_forward(X[row : row + 1, :length]) for row, length in enumerate(lengths)]
    backward = [layer.backprop(trace, np.ones(y.shape)) for y, trace in alone]
    for row, length in enumerate(lengths):
        assert_close((outputs[row, :length], dx[row, :length]), (alone[row][0][0], backward[row][0][0]))
        assert not mg.to_numpy(outputs[row, length:]).any()
        assert not mg.to_numpy(dx[row, length:]).any()
    assert_close(grads, {name: sum(found[name] for _, found in backward) for name in grads})
    assert_close(last((outputs, lengths)), np.hstack(mg.to_numpy(leaves(state)[0])[-2:]))


@every_kind
@pytest.mark.parametrize(("x", "lengths"), [(X[:, :0], None), (X, [0, 0, 0]), (X[:0], None)])
def test_no_steps_leave_the_state_and_its_gradient_as_they_were(backend, kind, x, lengths):
    layer, h = kind(2, 4), np.full((1, len(x), 4), 0.5, np.float32)
    state = (h, 2 * h) if kind is nn.LSTM else h
    (outputs, end), trace = layer.traced_forward((x, state, lengths))
    (dx, dstate, _), grads = layer.backprop(trace, (None, state))
    assert (outputs.shape, dx.shape) == ((*x.shape[:2], 4), x.shape)
    assert_close((end, dstate), (state, state))
    assert not any(mg.to_numpy(grad).any() for grad in grads.values())


def test_dropout_acts_between_layers_and_only_in_training(backend):
    single, stacked = nn.GRU(2, 4, dropout=0.5), nn.GRU(2, 4, 2, dropout=0.5)
    assert_close(single.traced_forward(X)[0], single(X))
    y = mg.to_numpy(stacked.traced_forward(X)[0])
    assert y.all()
    assert not np.allclose(y, mg.to_numpy(stacked(X)))
    with mg.inference(stacked):
        assert_close(stacked.traced_forward(X)[0], stacked(X))


def test_the_two_biases_get_gradients_of_their_own():
    layer = nn.LSTM(2, 4)
    y, trace = layer.traced_forward(X)
    grads = layer.backprop_params(trace, y)
    assert not np.shares_memory(grads["bias_ih_l0"], grads["bias_hh_l0"])


def test_last_step_takes_each_direction_where_it_ends(backend):
    x = mg.asarray(np.arange(12).reshape(2, 3, 2))
    assert nn.LastStep()(x).tolist() == [[4, 5], [10, 11]]
    assert nn.LastStep()((x, [1, 2])).tolist() == [[0, 1], [8, 9]]
    assert nn.LastStep(bidirectional=True)((x, [3, 2])).tolist() == [[4, 1], [8, 7]]


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: nn.RNN(2, 4, nonlinearity="gelu"), ConfigError, "nonlinearity"),
        (lambda: nn.LSTM(2, 4, 0), ConfigError, "num_layers"),
        (lambda: nn.LSTM(2, 4)(X[0, 0]), ShapeError, r"\(batch, time, 2\)"),
        (lambda: nn.LSTM(5, 4)(X), ShapeError, "5 features"),
        (lambda: nn.LSTM(2, 4)((X, np.zeros((1, 3, 4)))), InputTypeError, r"\(h, c\)"),
        (lambda: nn.GRU(2, 4)((X, np.zeros((3, 4)))), ShapeError, r"\(1, 3, 4\)"),
        (lambda: nn.GRU(2, 4)((X, np.array([5, 1, 2]))), ShapeError, "Lengths come third"),
        (lambda: nn.GRU(2, 4)((X, None, [5, 6, 1])), ShapeError, "from 0 to 5, but got 6"),
        (lambda: nn.GRU(2, 4)((X, None, [5, 1])), ShapeError, "3 sequences"),
        (lambda: nn.GRU(2, 4)((X, None, [5.0, 1.5, 1.0])), InputTypeError, "integer lengths"),
        (lambda: nn.GRU(2, 4)((X, None, None, None)), InputTypeError, "tuple of 4"),
        (lambda: nn.LastStep()((X, [1, 0, 1])), ShapeError, "from 1 to 5, but got 0"),
        (lambda: nn.LastStep()(X[:, :0]), ShapeError, "one step"),
        (lambda: nn.LastStep(bidirectional=True)(X[..., :1]), ShapeError, "even"),
        (lambda: nn.Sequential(nn.LSTM(2, 4), nn.LastStep())((X, None)), InputTypeError, r"\(outputs, state\)"),
    ],
)
def test_bad_input_is_refused_by_name(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
