"""What `mg.save` writes and `mg.load` accepts."""

import io
import json
import sys
import zipfile

import h5py
import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.cli import main
from minigrad.records import files, hdf5
from tests.optim.models import Weights, frozen, mlp, noisy, snapshot, train, value


@pytest.fixture(params=["h5", "safetensors", "npz"])
def path(request, tmp_path):
    if request.param == "safetensors":
        pytest.importorskip("safetensors")
    return tmp_path / f"model.{request.param}"


@pytest.fixture
def run(tmp_path):
    model, optimizer = noisy(), optim.Adam()
    train(model, optimizer, 2)
    mg.save(tmp_path / "run.h5", model, optimizer)
    return tmp_path / "run.h5", model, optimizer


def test_weights_and_buffers_come_back_on_any_backend(backend, path):
    model = noisy()
    train(model, optim.SGD(0.1))
    mg.save(path, model)
    with mg.use_backend("numpy"):
        fresh = noisy()
    assert mg.load(str(path.rename(path.with_name("no suffix"))), fresh) == ([], [])
    assert snapshot(fresh) == snapshot(model)


def test_odd_arrays_and_names_come_back(path):
    def build(fill):
        model = Weights(**{name: np.full(shape, fill) for name, shape in [("file", ()), ("a/b%2F", 2), ("é", (0, 3))]})
        model.counts, model.mask = mg.Buffer(np.full(2, int(fill))), mg.Buffer(np.full(2, bool(fill)))
        model.turned = mg.Parameter(np.zeros((3, 2)))
        model.turned.data = mg.asarray(fill * np.arange(6.0).reshape(2, 3)).T
        return model

    mg.save(path, build(3.0))
    fresh = build(0.0)
    mg.load(path, fresh)
    assert snapshot(fresh) == snapshot(build(3.0))


def test_wrapped_and_bare_models_load_each_others_files(tmp_path):
    bare, wrapped = mlp(), nn.LR(mlp(), 0.5)
    wrapped.module[0] = nn.Frozen(nn.LR(wrapped.module[0], 0.1))
    for source, target in [(wrapped, bare), (mlp(), wrapped)]:
        optimizer, fresh = optim.Adam(), optim.Adam()
        train(source, optimizer)
        mg.save(tmp_path / "run.h5", source, optimizer)
        mg.load(tmp_path / "run.h5", target, fresh)
        assert snapshot(target, fresh) == snapshot(source, optimizer)


def test_h5py_alone_reads_the_file(run):
    path, model, optimizer = run
    with h5py.File(path) as file:
        assert dict(file.attrs) == {"format": b"minigrad", "version": 1}
        assert frozen({name: dataset[...] for name, dataset in file["model"].items()}) == frozen(model.state_dict())
        assert all(dataset.fletcher32 for dataset in file["model"].values())
        state = file["optimizer/parameters/0.weight/state"]
        assert state.attrs["step"] == file["optimizer/groups/0/schedule"].attrs["steps"] == 2
        np.testing.assert_array_equal(state["mean"], optimizer.to_record()["parameters"]["0.weight"]["state"]["mean"])
        assert (file["random"].attrs["seed"], file["random"].attrs["draws"]) == mg.random.get_state()


def test_any_record_comes_back_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_CHUNK_BYTES", 64)
    record = {
        "": -(2**63),
        ".": 2**64 - 1,
        "%list": float("inf"),
        "a/b\0\udc80": "",
        "texts": ["é\udc80", "ends in\0", "long" * 2000],
        "mixed": [True, None, 0.1, [], {}, {"x": np.zeros(())}, np.arange(105.0).reshape(3, 5, 7), *range(12)],
    }
    files.write(tmp_path / "record.h5", {"record": record})
    read = files.read(tmp_path / "record.h5").sections["record"]
    assert frozen(read) == frozen(record)
    assert read["mixed"][:5] == record["mixed"][:5] and read["mixed"][0] is True


@pytest.mark.parametrize("item", [object(), 2**64, 1j, np.array(["a"]), np.array([None]), {1: 2}])
def test_what_a_record_cannot_hold_is_refused(item, tmp_path):
    with pytest.raises(mg.MinigradError, match="record"):
        files.write(tmp_path / "record.h5", {"record": {"item": item}})
    assert not list(tmp_path.iterdir())


def test_the_random_stream_returns_only_with_an_optimizer(run):
    saved, model = mg.random.get_state(), noisy()
    mg.seed(5)
    mg.load(run[0], model)
    assert mg.random.get_state() == (5, 0)
    mg.load(run[0], model, optim.Adam())
    assert mg.random.get_state() == saved


@pytest.mark.parametrize(
    ("precision", "weights", "rest"),
    [(None, "f8", "f8"), ("half", "f2", "f8"), ("full", "f4", "f4"), ("double", "f8", "f8")],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_precisions(precision, weights, rest, dtype, tmp_path):
    model, optimizer = noisy().astype(np.float64), optim.Adam()
    train(model, optimizer)
    mg.save(tmp_path / "run.h5", model, optimizer, precision)
    with h5py.File(tmp_path / "run.h5") as file:
        assert file["model/0.weight"].dtype == weights
        assert file["model/1.running_var"].dtype == file["optimizer/parameters/0.bias/state/square"].dtype == rest
    fresh, other = noisy().astype(dtype), optim.Adam()
    mg.load(tmp_path / "run.h5", fresh, other)
    np.testing.assert_array_equal(
        value(fresh[0].weight), value(model[0].weight).astype(weights).astype(dtype), strict=True
    )
    assert other.to_record()["parameters"]["0.bias"]["state"]["square"].dtype == dtype


def test_a_weight_that_would_overflow_is_refused(path):
    mg.save(path, Weights(w=[np.inf, 65504.0]), precision="half")
    before = path.read_bytes()
    with pytest.raises(mg.MinigradError, match=r"w holds 70000.*half"):
        mg.save(path, Weights(w=[1.0, 70000.0]), precision="half")
    assert path.read_bytes() == before


def test_a_file_that_does_not_fit_changes_nothing(path):
    mg.save(path, mlp())
    model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 4))
    before = snapshot(model)
    for strict in (True, False):
        with pytest.raises(mg.MinigradError, match=rf"{path.name}.*2.weight has shape \(2, 5\).*\(4, 5\)"):
            mg.load(path, model, strict=strict)
    assert snapshot(model) == before


def test_partial_loading_reports_what_it_left_out(path):
    source, model = mlp(), nn.Sequential(body=nn.Linear(3, 5), head=nn.Linear(5, 4))
    mg.save(path, source)
    with pytest.raises(mg.MinigradError, match="strict=False"):
        mg.load(path, model, rename={"0": "body"})
    for rename in ({"0": "body"}, {"0.": "body.", "2": None}, lambda name: name.replace("0.", "body.")):
        missing, unused = mg.load(path, model, strict=False, rename=rename)
        assert (missing, sorted(unused)) == (["head.weight", "head.bias"], ["2.bias", "2.weight"])
        assert snapshot(model.body) == snapshot(source[0])


def test_renaming_goes_by_whole_segments_and_the_longest_wins(path):
    mg.save(path, Weights(**{"a.b.c": 1.0, "a.d": 2.0, "ab": 3.0}), rename={"a": "x", "a.b": "", "": "y"})
    assert sorted(files.read(path).sections["model"]) == ["c", "x.d", "y.ab"]
    with pytest.raises(mg.MinigradError, match="gives both"):
        mg.load(path, Weights(w=0.0), rename=lambda name: "w")


def test_optimizer_state_is_renamed_and_left_out_with_its_weights(run):
    model, optimizer = nn.Sequential(body=nn.Linear(3, 5)), optim.Adam()
    mg.load(run[0], model, optimizer, strict=False, rename={"0": "body"})
    assert list(optimizer.to_record()["parameters"]) == ["body.weight", "body.bias"]


def test_files_of_numpy_and_the_counter_of_torch_load(tmp_path):
    model = noisy()
    arrays = {name: np.asfortranarray(array).astype(">f8") for name, array in model.state_dict().items()}
    np.savez_compressed(tmp_path / "weights.npz", **arrays, **{"1.num_batches_tracked": 7})
    fresh = noisy()
    assert mg.load(tmp_path / "weights.npz", fresh) == ([], [])
    assert snapshot(fresh) == snapshot(model)


def safetensors_bytes(dtype, shape, data):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    return len(header).to_bytes(8, "little") + header + data


@pytest.mark.parametrize(("dtype", "bits"), [("BF16", [0x3FC0, 0xC020]), ("F16", [0x3E00, 0xC100])])
def test_half_and_bfloat16_weights_load(dtype, bits, tmp_path):
    pytest.importorskip("safetensors")
    (tmp_path / "w.safetensors").write_bytes(safetensors_bytes(dtype, [2], np.array(bits, "<u2").tobytes()))
    model = Weights(w=np.zeros(2, np.float32))
    mg.load(tmp_path / "w.safetensors", model)
    assert value(model.w).tolist() == [1.5, -2.5]


def test_declared_sizes_of_other_formats_are_checked(tmp_path):
    pytest.importorskip("safetensors")
    (tmp_path / "w.safetensors").write_bytes(safetensors_bytes("F32", [10**6, 10**6], bytes(8)))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    with zipfile.ZipFile(tmp_path / "w.npz", "w") as archive:
        archive.writestr("w.npy", header.getvalue())
    for name in ("w.safetensors", "w.npz"):
        with pytest.raises(mg.errors.FileError, match=f"{name}.*damaged"):
            mg.load(tmp_path / name, Weights(w=[0.0]))


def test_a_missing_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors.numpy", None)
    with pytest.raises(mg.MinigradError, match=r"pip install.*safetensors"):
        mg.save(tmp_path / "w.safetensors", mlp())
    assert not list(tmp_path.iterdir())


def test_likely_mistakes_say_their_fix(run, tmp_path):
    path, model, optimizer = run
    mg.save(tmp_path / "bare.h5", model)
    for mistake, message in [
        (lambda: mg.save(model, path), "file comes first"),
        (lambda: mg.save(path, model.state_dict()), "Expected a module"),
        (lambda: mg.save(path, model, "half"), "Expected an optimizer"),
        (lambda: mg.save(path, model, precision="float16"), "'half'"),
        (lambda: mg.save(path, noisy(), optimizer), "first model"),
        (lambda: mg.save(tmp_path / "w.npz", model, optimizer), "weights only"),
        (lambda: mg.save(tmp_path / "no" / "w.h5", model), "no folder"),
        (lambda: mg.save(tmp_path, model), "directory"),
        (lambda: mg.load(tmp_path, model), "directory"),
        (lambda: mg.load(tmp_path / "none.h5", model), "none.h5: there is no such file"),
        (lambda: mg.load(tmp_path / "bare.h5", model, optimizer), "bare.h5. It holds no optimizer"),
    ]:
        with pytest.raises(mg.MinigradError, match=message):
            mistake()


def test_inspect_lists_a_checkpoint(run, capsys):
    assert main(["inspect", str(run[0])]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"0.weight float32 (5, 3)", "parameters 6 × adam, version 1: step 2, mean, square", "random"} <= set(lines)
    main(["inspect", "--all", str(run[0])])
    assert "parameters.4.bias.state.square" in capsys.readouterr().out


def test_inspect_reads_every_format_and_refuses_damage(path, capsys):
    mg.save(path, Weights(**{"\x1b[2Jw": np.zeros((2, 3), np.float32)}))
    main(["inspect", str(path)])
    assert "\x1b" not in capsys.readouterr().out
    main(["inspect", "--json", str(path)])
    assert json.loads(capsys.readouterr().out)["sections"] == {
        "model": {"\x1b[2Jw": {"dtype": "float32", "shape": [2, 3]}}
    }
    path.write_bytes(path.read_bytes()[:-9])
    assert main(["inspect", str(path)]) == 2
    assert path.name in capsys.readouterr().err


def test_loading_keeps_few_datasets_open(tmp_path, monkeypatch):
    """Each open one has a chunk cache, so a file of many small arrays would take many times its size."""
    files.write(tmp_path / "many.h5", {"model": {str(i): np.ones(3) for i in range(50)}})
    counts, read = [], hdf5._checked_size

    def counting(dataset, *rest):
        counts.append(h5py.h5f.get_obj_count(h5py.h5i.get_file_id(dataset), h5py.h5f.OBJ_DATASET))
        return read(dataset, *rest)

    monkeypatch.setattr(hdf5, "_checked_size", counting)
    files.read(tmp_path / "many.h5")
    assert counts == [1] * 50
