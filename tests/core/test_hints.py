"""Habits from PyTorch either work, or get an error that says what to write instead."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn, optim, schedule

X = np.array([[-1, 2]], np.float32)


@pytest.mark.parametrize(
    ("habit", "remedy"),
    [
        (lambda: nn.ReLU().eval(), "traced_forward"),
        (lambda: nn.LR(nn.ReLU(), 1).named_parameters(), r"parameters\(\).items"),
        (lambda: nn.Linear(1, 1).weight.grad, "backprop"),
        (lambda: setattr(nn.Linear(1, 1).weight, "requires_grad", False), "nn.Frozen"),
        (lambda: setattr(nn.Linear(2, 1), "weight", X), r"weight.data\[...\]"),
        (lambda: nn.ModuleList, "plain list"),
        (lambda: losses.MSELoss, "losses.MSE"),
        (lambda: mg.no_grad, "keeps nothing"),
        (lambda: nn.Linear(1, 1, device="cpu"), "Linear.*'device'.*model.to"),
        (lambda: nn.GRU(1, 1, batch_first=False), "swapaxes"),
        (lambda: nn.MultiheadAttention(2, 1)(X, X, X, need_weights=False), "several in order.*need_weights"),
        (lambda: optim.Adam({}, lr=0.1), "takes no parameters"),
        (lambda: optim.SGD(foreach=True), "SGD.*Leave it out"),
        (lambda: optim.Adam().zero_grad(), "nothing keeps them"),
        (lambda: schedule.Cosine(0.1, T_max=5), "num_iters"),
        (lambda: nn.Linear(1, 1).rand_params(0), "default_rng"),
        (lambda: nn.Linear(1, 1).load_state_dict("run.h5"), "mg.load"),
        (lambda: nn.Linear(2, 1)([[1, 2], [3]]), "differ in length"),
    ],
)
def test_the_error_has_the_remedy(habit, remedy):
    with pytest.raises(mg.MinigradError, match=remedy):
        habit()


def test_harmless_arguments_are_taken():
    assert mg.to_numpy(nn.ReLU(inplace=True)(X)).tolist() == [[0, 2]] and X[0, 0] == -1
    assert repr(nn.Dropout(0.1, True)) == "Dropout(p=0.1)"
    assert repr(nn.LSTM(1, 2, 2, True, True, 0.5, True)) == repr(nn.LSTM(1, 2, 2, dropout=0.5, bidirectional=True))
    assert nn.TransformerEncoderLayer(2, 1, 2, 0.0, "relu", 1e-5, True, True).norm_first
    assert nn.Conv2d(1, 1, np.array([3, 2])).kernel_size == (3, 2)
    assert mg.random.normal(3).shape == (3,)


def test_the_absent_names_are_free_to_use():
    model = nn.Sequential(train=nn.ReLU())
    assert isinstance(model.train, nn.ReLU) and not hasattr(model, "eval")


def test_a_type_error_inside_a_constructor_is_left_alone():
    class Broken(nn.Module):
        def __init__(self):
            len(1)

    with pytest.raises(TypeError, match="has no len") as raised:
        Broken()
    assert not isinstance(raised.value, mg.MinigradError)


def test_overriding_forward_alone_warns():
    with pytest.warns(UserWarning, match="Skip overrides `forward` alone"):

        class Skip(nn.Sequential):
            def forward(self, x):
                return x + super().forward(x)


def test_a_layer_is_not_replaced_through_a_wrapper():
    model = nn.LR(nn.Sequential(fc=nn.Linear(2, 3)), 0.1)
    with pytest.raises(mg.MinigradError, match=r"\.module\.fc"):
        model.fc = nn.Linear(2, 5)
    model.module.fc = nn.Linear(2, 5)
    assert model[0] is model.fc and model(X).shape == (1, 5)


def test_append_takes_the_next_free_number():
    model = nn.Sequential(nn.ReLU(), nn.Linear(2, 3))[1:].append(nn.Linear(3, 1, bias=False))
    assert list(model.parameters()) == ["1.weight", "1.bias", "2.weight"]
