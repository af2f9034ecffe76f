"""Loading large models: undrawn weights, transforms, shards, PyTorch's tensors, and the memory that it takes."""

import json
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.errors import ConfigError, FileError, StateError
from minigrad.records import deferred

save_file = pytest.importorskip("safetensors.numpy").save_file


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(deferred, "BLOCK", 10)


def net():
    return nn.Sequential(nn.Linear(4, 7), nn.LayerNorm(7), nn.Linear(7, 3))


def assert_holds(model, weights):
    for path, array in model.state_dict().items():
        np.testing.assert_array_equal(array, weights[path])


def write_shards(folder, weights):
    homes = {name: f"part-{name[0]}.safetensors" for name in weights}
    for home in homes.values():
        save_file({name: weights[name] for name in weights if homes[name] == home}, folder / home)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))


def test_shards_load_by_their_index_or_their_folder(backend, tmp_path):
    weights = net().state_dict()
    write_shards(tmp_path, weights)
    for path in (tmp_path, tmp_path / "model.safetensors.index.json"):
        mg.load(path, model := net())
        assert_holds(model, weights)


def index_of(homes):
    return lambda last: last.with_name("model.safetensors.index.json").write_text(json.dumps(homes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda last: last.unlink(), "part-2.*no such file"),
        (lambda last: last.write_bytes(last.read_bytes()[:-4]), "part-2.*truncated"),
        (lambda last: save_file({"other": np.ones(1)}, last), "holds '2.weight'"),
        (lambda last: save_file({"2.weight": np.ones(3), "2.bias": np.ones(3)}, last), r"2.weight has shape \(3,\)"),
        (index_of([]), "weight_map"),
        (index_of({"weight_map": {"0.bias": "sub/part-0.safetensors"}}), "beside it"),
    ],
)
def test_a_bad_last_shard_changes_nothing(tmp_path, damage, message):
    write_shards(tmp_path, net().state_dict())
    damage(tmp_path / "part-2.safetensors")
    before = (model := net()).state_dict()
    with pytest.raises((FileError, StateError), match=message):
        mg.load(tmp_path, model)
    assert_holds(model, before)


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz", "w.h5"])
def test_arrays_are_transformed_on_their_way_in(backend, tmp_path, name):
    source, model = nn.Sequential(old=nn.Linear(7, 4, bias=False)), nn.Sequential(new=nn.Linear(4, 7, bias=False))
    mg.save(tmp_path / name, source)
    before = model.state_dict()
    for transform, kind in [({"old.*": np.transpose}, ConfigError), ({"*": lambda w: w.reshape(5)}, StateError)]:
        with pytest.raises(kind, match="transform"):
            mg.load(tmp_path / name, model, rename={"old": "new"}, transform=transform)
        assert_holds(model, before)
    mg.load(tmp_path / name, model, rename={"old": "new"}, transform={"*.weight": lambda w: np.negative(w, out=w).T})
    assert_holds(model, {"new.weight": -source.state_dict()["old.weight"].T})


def test_undrawn_weights_are_drawn_where_a_load_has_none(backend):
    stream = mg.random.get_state()
    with mg.undrawn():
        model = net()
    assert mg.random.get_state() == stream
    assert not model[0].weight.data.any() and model[1].weight.data.all()
    model.load_state_dict({"0.weight": np.zeros((7, 4))}, strict=False)
    drawn = model.state_dict()
    assert not drawn["0.weight"].any() and drawn["2.weight"].all()
    model.load_state_dict({}, strict=False)
    assert_holds(model, drawn)


def test_the_peak_is_little_more_than_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "BLOCK", 4096)

    def build():
        return nn.Sequential(nn.Embedding(4096, 128), *[nn.Linear(256, 256) for _ in range(8)])

    with mg.use_backend("numpy"):
        mg.save(tmp_path / "w.safetensors", build())
        mg.load(tmp_path / "w.safetensors", build())  # its imports
        tracemalloc.start()
        with mg.undrawn():
            model = build()
        mg.load(tmp_path / "w.safetensors", model, transform={"[1-8].weight": np.transpose})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1.25 * sum(parameter.data.nbytes for parameter in model.parameters().values())


@pytest.mark.peers
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorchs_state_dict_loads_as_it_is(tmp_path, dtype):
    torch = pytest.importorskip("torch")
    layers = torch.nn.Linear(4, 7), torch.nn.BatchNorm1d(7)
    theirs = torch.nn.Sequential(*layers).to(getattr(torch, dtype))
    expected = {name: tensor.float().numpy() for name, tensor in theirs.state_dict().items()}
    pytest.importorskip("safetensors.torch").save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    for load in (
        lambda model: model.load_state_dict(theirs.state_dict(keep_vars=True)),
        lambda m: mg.load(tmp_path, m),
    ):
        load(model := nn.Sequential(nn.Linear(4, 7), nn.BatchNorm1d(7)))
        assert_holds(model, expected)
