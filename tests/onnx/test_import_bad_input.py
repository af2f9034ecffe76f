"""What the importer refuses, and that it then writes nothing."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper

import minigrad as mg
from minigrad.cli import main
from minigrad.errors import FileError, InputTypeError, MissingFileError, ShapeError, UnsupportedError
from minigrad.onnx import convert, load
from minigrad.onnx.importer import limits
from tests.onnx.graphs import floats, from_nodes, model, run

LINEAR = "g (float[N, 40] x) => (float[N, 40] y) { y = MatMul(x, w) }"


@pytest.fixture
def saved(tmp_path):
    onnx.save(model(LINEAR, w=(40, 40)), tmp_path / "linear.onnx")
    return tmp_path / "linear.onnx"


def test_all_that_is_unsupported_is_reported_together_and_nothing_is_written(tmp_path, capsys):
    nodes = [
        helper.make_node("Mystery", ["x"], ["a"], "first"),
        helper.make_node("Relu", ["a"], ["b"], "second", slope=2, offset=1),
        helper.make_node("Gelu", ["x"], ["c"], "third", approximate="roughly"),
        helper.make_node("FusedThing", ["b", "c"], ["d"], "fourth", domain="com.example"),
        helper.make_node("Softmax", ["x"], ["e"], "fifth", axis="last"),
        helper.make_node("Sum", ["d", "e"], ["y"], "innocent"),
    ]
    onnx.save(from_nodes(nodes, {"x": [2]}, ["y"]), tmp_path / "m.onnx")
    assert main(["import-onnx", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "out")]) == 2
    assert capsys.readouterr().err.splitlines()[1:-1] == [
        "  Mystery (node 'first') is not supported.",
        "  Relu (node 'second') has the unknown attribute 'offset'; has the unknown attribute 'slope'.",
        "  Gelu (node 'third') has the unsupported attribute approximate='roughly'.",
        "  com.example.FusedThing (node 'fourth') is not supported.",
        "  Softmax (node 'fifth') has the attribute 'axis' of a wrong type.",
    ]
    assert not (tmp_path / "out").exists()


def test_subgraphs_and_functions_are_searched_too():
    text = """g (float[2] x, bool c) => (float[2] y) {
        h = local.Outer(x)
        y = If<
            then_branch = a () => (float[2] p) { p = InThen(h) }, else_branch = b () => (float[2] q) { q = InElse(h) }
        >(c)
    }
    <domain: "local", opset_import: ["" : 21]> Outer (v) => (w) { w = InFunction(v) }"""
    with pytest.raises(UnsupportedError, match=r"(?s)InFunction \(node 'h/InFunction'\).*InThen.*InElse"):
        load(model(text, domains=["local"]))


def test_a_node_is_not_blamed_for_the_unknown_type_of_its_input():
    with pytest.raises(UnsupportedError) as caught:
        load(model("g (float[2] x) => (float[2] y) { i = Mystery(x)  y = Gather(x, i) }"))
    assert "Mystery" in str(caught.value) and "Gather" not in str(caught.value)


@pytest.mark.parametrize(
    ("nodes", "opset", "reason"),
    [
        ("y = Add(x, x)", 6, "meaning has changed by opset 7"),
        ("y = Relu(x)", 999, "knows only up to"),
        ("y = Celu(x)", 11, "not supported in opset 11"),
        ("y = minigrad.SiLU(x)", 21, "is not supported"),
        ("y = Concat(x, x)", 21, "lacks the attribute 'axis'"),
        ("y = Add(x)", 21, "is invalid"),
        ("y = Transpose<perm = [0, 5]>(x)", 21, "is invalid"),
        ('y = Einsum<equation = "ab);print(1">(x)', 21, "Einsum"),
        ("y = Cast<to = 8>(x)", 21, "text"),
    ],
)
def test_a_node_that_does_not_fit_its_definition_is_refused(nodes, opset, reason):
    with pytest.raises(UnsupportedError, match=reason):
        load(model(f"g (float[2, 2] x) => (float[2, 2] y) {{ {nodes} }}", opset))


def with_side_file(folder, location, **entries):
    """The path of a model in `folder` whose weight is said to lie in `location`."""
    proto = model(LINEAR, w=(40, 40))
    tensor = proto.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def link(path, target):
    path.symlink_to(target, target.is_dir())
    if os.name == "nt" and not path.is_symlink():
        pytest.skip("wine reports success and makes no link")


@pytest.mark.parametrize("location", ["../w.bin", "sub/../../w.bin", "{root}/w.bin", "link.bin", "up/w.bin"])
def test_external_data_outside_the_folder_is_refused(location, tmp_path):
    np.ones(1600, np.float32).tofile(tmp_path / "w.bin")
    path = with_side_file(tmp_path / "model", location.format(root=tmp_path))
    if location == "link.bin":
        link(path.parent / "link.bin", tmp_path / "w.bin")
    if location == "up/w.bin":
        link(path.parent / "up", tmp_path)
    with pytest.raises(FileError, match="outside the model's folder"):
        load(path)


def test_a_download_cache_may_link_the_model_and_its_data_into_one_store(tmp_path):
    blob, snapshot = with_side_file(tmp_path / "blobs", "w.bin"), tmp_path / "snapshot"
    np.ones(1600, np.float32).tofile(blob.with_name("3f9a"))
    snapshot.mkdir()
    link(snapshot / "m.onnx", blob)
    link(snapshot / "w.bin", blob.with_name("3f9a"))
    assert run(load(snapshot / "m.onnx"), np.ones((1, 40), np.float32))[0, 0] == 40


@pytest.mark.parametrize(
    ("location", "entries", "reason"),
    [
        ("gone.bin", {}, "not beside it"),
        pytest.param("pipe", {}, "not beside it", marks=pytest.mark.skipif(os.name != "posix", reason="needs a FIFO")),
        ("w.bin", {"offset": 4}, "cut short"),
        ("w.bin", {"offset": -4}, "cut short"),
        ("w.bin", {"length": 8}, "has 8 bytes"),
        ("w.bin", {"offset": "soon"}, "no number"),
    ],
)
def test_external_data_that_is_not_all_there_is_refused(location, entries, reason, tmp_path):
    np.ones(1600, np.float32).tofile(tmp_path / "w.bin")
    if location == "pipe":
        os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FileError, match=reason):
        load(with_side_file(tmp_path, location, **entries))


def test_external_data_needs_the_models_path(tmp_path):
    with pytest.raises(FileError, match="Pass the model's path"):
        load(onnx.load(with_side_file(tmp_path, "w.bin"), load_external_data=False))


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("a = Add(x, y)  y = Relu(a)", "cycle"),
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, ghost)", "'ghost', which nothing gives"),
        ("y = Relu(x)  y = Neg(x)", "two nodes give"),
    ],
)
def test_a_graph_that_cannot_be_put_in_order_is_refused(nodes, reason):
    with pytest.raises(FileError, match=reason):
        load(model(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_nodes_that_are_merely_out_of_order_are_sorted():
    assert run(load(model("g (float[1] x) => (float[1] y) { y = Neg(a)  a = Abs(x) }")), floats([-2])) == -2


def with_functions(bodies):
    """A model that calls F0. Each body gives `w` from `v`."""
    head = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = [f"{head} F{number} (v) => (w) {{ {body} }}" for number, body in enumerate(bodies)]
    return model("g (float[1] x) => (float[1] y) { y = local.F0(x) }" + "\n".join(functions), domains=["local"])


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(FileError, match="calls itself"):
        load(with_functions(["w = local.F1(v)", "w = local.F0(v)"]))


def test_functions_whose_calls_multiply_are_refused_before_any_is_inlined():
    tenfold = "a0 = Neg(v) " + " ".join(f"a{i + 1} = local.F{{0}}(a{i})" for i in range(10)) + " w = Neg(a10)"
    with pytest.raises(UnsupportedError, match="more than 200,000 nodes"):
        load(with_functions([*(tenfold.format(level + 1) for level in range(12)), "w = Neg(v)"]))


def nested_loops(depth):
    body = f"r{depth} = Neg(s{depth})"
    for i in reversed(range(depth)):
        head = f"b (int64 i{i}, bool c{i}, float[1] s{i + 1}) => (bool c{i}, float[1] r{i + 1})"
        body = f"r{i} = Loop<body = {head} {{ {body} }}>(n, , s{i})"
    return model(f"g (float[1] s0, int64 n) => (float[1] r0) {{ {body} }}")


def test_nesting_works_up_to_the_limit_and_is_refused_past_it():
    assert run(load(nested_loops(limits.MOST_NESTING)), (floats([2]), np.array(1))) == -2
    chain = [*(f"w = local.F{level + 1}(v)" for level in range(limits.MOST_NESTING)), "w = Neg(v)"]
    for proto in (nested_loops(limits.MOST_NESTING + 1), with_functions(chain)):
        with pytest.raises(UnsupportedError, match="more than 16 deep"):
            load(proto)


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Constant<value_ints = [1000000, 1000000]>()  c = ConstantOfShape(s)",
        "s = Constant<value_ints = [1000000000000]>()  o = Constant<value_floats = [1.0]>()  c = Tile(o, s)",
        "s = Constant<value_ints = [100000, 100000]>()  o = Constant<value_float = 1.0>()  c = Expand(o, s)",
        "a = Constant<value_float = 0.0>()  b = Constant<value_float = 1e12>()  d = Constant<value_float = 1.0>()"
        "  c = Range(a, b, d)",
    ],
)
def test_a_huge_folded_constant_is_refused_before_it_is_made(nodes):
    tracemalloc.start()
    try:
        with pytest.raises(UnsupportedError, match="more than 1 GiB of constants"):
            load(model(f"g (float[1] x) => (float[?] y) {{ {nodes}  y = Add(x, c) }}"))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_a_tensor_cannot_claim_more_numbers_than_it_has():
    proto = model(LINEAR, w=(40, 40))
    proto.graph.initializer[0].dims[0] = 10**12
    with pytest.raises(FileError, match="do not fit its shape"):
        load(proto)


def test_a_file_cut_anywhere_is_refused_by_name(saved):
    whole = saved.read_bytes()
    for length in [*range(120), *range(120, len(whole), 97), *range(len(whole) - 80, len(whole))]:
        saved.write_bytes(whole[:length])
        with pytest.raises(FileError, match=r"linear\.onnx"):
            load(saved)


def test_a_damaged_byte_gives_a_model_or_a_clear_error(tmp_path, rng):
    text = """g (float[N, 2, 4] x) => (float[N, ?] y) {
        c = Conv<pads = [1, 1], strides = [2]>(x, w)  f = Flatten<axis = 1>(c)  y = Softmax<axis = -1>(f)
    }"""
    whole, refused = model(text, w=(2, 2, 3)).SerializeToString(), 0
    for place in range(len(whole)):
        (tmp_path / "m.onnx").write_bytes(whole[:place] + bytes([rng.integers(256)]) + whole[place + 1 :])
        try:
            load(tmp_path / "m.onnx")
        except mg.MinigradError:
            refused += 1
    assert refused > len(whole) / 2


def test_what_is_no_onnx_file_is_refused(tmp_path):
    (tmp_path / "page.onnx").write_text("<html>Not found</html>")
    with pytest.raises(FileError, match="is not an ONNX model"):
        load(tmp_path / "page.onnx")
    for path in (tmp_path / "gone.onnx", tmp_path):
        with pytest.raises(MissingFileError):
            load(path)
    with pytest.raises(InputTypeError, match="got a bytes"):
        load(b"\x08\x0a")


@pytest.mark.parametrize("name", ["model.py", "model.h5"])
def test_an_existing_file_is_not_overwritten_unasked(name, saved, tmp_path, capsys):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("my work")
    assert main(["import-onnx", str(saved), "-o", str(out)]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert {file.name: file.read_text() for file in out.iterdir()} == {name: "my work"}
    assert main(["import-onnx", str(saved), "-o", str(out), "--overwrite"]) == 0
    assert "class Model" in (out / "model.py").read_text()


def test_a_failed_write_leaves_both_earlier_files(saved, tmp_path, monkeypatch):
    from minigrad.records import hdf5

    def full(*_):
        raise OSError(28, "No space left on device")

    convert(model("g (float[1] x) => (float[1] y) { y = Neg(x) }"), out := tmp_path / "out")
    before = {file.name: file.read_bytes() for file in out.iterdir()}
    monkeypatch.setattr(hdf5, "write", full)
    with pytest.raises(FileError, match="No space left"):
        convert(saved, out, overwrite=True)
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before


def test_wrong_inputs_are_named_and_never_converted():
    text = "g (float[N, 2] x, int64[M] ids) => (float[N, 2] y) { e = Gather(table, ids)  y = Add(x, e) }"
    imported, x, ids = load(model(text, table=(5, 2))), np.zeros((3, 2), np.float32), np.arange(3)
    for given, error, reason in [
        (x, InputTypeError, r"a tuple of 2, \(x, ids\)"),
        ((x, ids.astype(np.float32)), InputTypeError, "ids needs dtype int64"),
        ((x.T, ids), ShapeError, r"x needs shape \(n, 2\), but got \(2, 3\)"),
        ((x, ids[:2]), ShapeError, r"cannot run on inputs of shape \(3, 2\), \(2,\)"),
        ((x, ids + 3), mg.MinigradError, "5"),
    ]:
        with pytest.raises(error, match=reason):
            imported(given)
