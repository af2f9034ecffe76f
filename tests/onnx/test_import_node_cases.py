"""ONNX's own tests of its operators, run through the generated source.

Each gives the right answer, or is in expected_refusals.txt and is refused at import.
"""

import ast
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import minigrad as mg
from minigrad.errors import UnsupportedError
from minigrad.onnx import backend
from minigrad.onnx.importer import source, table
from tests.onnx import conformance

# Another release has other cases.
pytestmark = pytest.mark.skipif(not onnx.__version__.startswith("1.24."), reason="the lists are those of onnx 1.24")

HERE = Path(__file__).parent
REFUSED = {line for line in (HERE / "expected_refusals.txt").read_text().splitlines() if line and line[0] != "#"}
BERNOULLI = [f"test_bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in ("", "_expanded")]
DROPOUT = [f"test_training_dropout{ratio}{mask}" for ratio in ("", "_default") for mask in ("", "_mask")]


@pytest.fixture(scope="module")
def cases():
    return {case.name: case for case in conformance.node_cases()}


@pytest.fixture(scope="module")
def exact(cases):
    return [case for name, case in cases.items() if name not in {*REFUSED, *BERNOULLI, *DROPOUT}]


def failures(check, cases, may_refuse=False):
    found = {}
    for case in cases:
        try:
            check(case)
        except Exception as error:
            if not (may_refuse and isinstance(error, UnsupportedError)):
                found[case.name] = f"{type(error).__name__}: {error}"[:200]
    return found


@pytest.mark.too_large_to_emulate
def test_every_case_that_is_not_listed_gives_the_right_answer(exact, backend):
    assert len(exact) >= 2150
    assert not failures(conformance.check, exact)


def test_the_listed_cases_are_refused_at_import(cases):
    for name in sorted(REFUSED):
        with pytest.raises(UnsupportedError, match="cannot be imported"):
            backend.prepare(cases[name].model)


@pytest.fixture(scope="module")
def variants(exact):
    """What fails with weights for inputs, and what with no size known; and the code that has run, by file name."""
    codes = {}

    def check(suffix, case):
        codes[f"{case.name.replace('-', '_').lower()}_{suffix}.py"] = conformance.check(case)._translation.code

    # The expanded attention cases are long, and differ little: every fifth will do.
    chosen = [case for i, case in enumerate(exact) if i % 5 == 0 or not re.search("attention.*expanded", case.name)]
    with mg.use_backend("numpy"):
        weighted = failures(partial(check, "weights"), map(conformance.with_weights, chosen))
        free = failures(partial(check, "free"), map(conformance.with_free_sizes, chosen), may_refuse=True)
    return weighted, free, codes


def ruff(*arguments):
    result = subprocess.run([sys.executable, "-m", "ruff", *arguments, "--no-cache"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


@pytest.fixture(scope="module")
def folder(variants, tmp_path_factory):
    """The variants' sources, after the passes of `source.formatted`. To start ruff for each would take minutes."""
    folder, wide = tmp_path_factory.mktemp("sources"), []
    for name, code in variants[2].items():
        (folder / name).write_text(code, encoding="utf-8")
        if max(map(len, code.splitlines())) > source.RUFF_WIDTH:
            wide.append(folder / name)
    ruff("format", "--isolated", folder)
    for _ in range(source.MOST_COMMA_PASSES):
        ruff("check", "--fix-only", "--select=COM812", "--isolated", *wide)
        ruff("format", "--isolated", *wide)
    return folder


def test_the_answer_does_not_depend_on_what_is_known_at_import(variants):
    assert variants[:2] == ({}, {})


def test_every_case_runs_on_the_tape_and_back(exact):
    with mg.use_backend("numpy"):
        assert not failures(conformance.check_training, [case for case in exact if "_expanded" not in case.name])


@pytest.mark.parametrize("settings", [["--isolated"], ["--config", str(HERE.parents[1] / "pyproject.toml")]])
def test_the_source_is_formatted_and_lint_clean(folder, settings):
    ruff("check", *settings, folder)
    ruff("format", "--check", *settings, folder)


def test_formatting_keeps_the_code_that_has_run(variants, folder):
    for name, code in variants[2].items():
        assert ast.dump(ast.parse((folder / name).read_bytes())) == ast.dump(ast.parse(code)), name


def test_the_importer_formats_one_source_as_the_folder_was(variants, folder):
    codes = variants[2]
    by_width = sorted(codes, key=lambda name: max(map(len, codes[name].splitlines())))
    for name in [*by_width[::100], *by_width[-5:]]:
        assert source.formatted(codes[name]) == (folder / name).read_text(encoding="utf-8"), name


def test_the_table_of_operators_is_current(exact):
    page = (HERE.parents[1] / "docs" / "onnx-operators.md").read_text(encoding="utf-8")
    assert page == table.page(), "Run: python -m minigrad.onnx.importer.table > docs/onnx-operators.md"
    inlined = page.partition("own definition")[2].split("\n\n")[1].rstrip(".").split(", ")
    tried = {node.op_type for case in exact for node in case.model.graph.node}
    assert set(inlined) <= tried and len(tried) >= 150


def run_often(case, times=300):
    """The outputs of many runs of a random case, stacked. A seed repeats its draws, so each run gets its own."""
    inputs, expected = (conformance.as_array(list(part)) for part in case.data_sets[0])
    model, runs = onnx.ModelProto.FromString(case.model.SerializeToString()), []
    for run in range(times):
        for seed in (item for node in model.graph.node for item in node.attribute if item.name == "seed"):
            seed.CopyFrom(helper.make_attribute("seed", run if seed.type == seed.INT else float(run)))
        runs.append(backend.run_model(model, inputs))
    assert [(y.shape, y.dtype) for y in runs[0]] == [(y.shape, y.dtype) for y in expected]
    return inputs, [np.stack(output) for output in zip(*runs, strict=True)]


@pytest.mark.parametrize("name", BERNOULLI)
def test_bernoulli_has_the_right_distribution(cases, name):
    (chances,), (draws,) = run_often(cases[name])
    assert set(np.unique(draws)) == {0, 1}
    # ONNX's expansion tests `uniform > p`, against the operator's own text. A graph means what its nodes say.
    reversed_ = "Greater" in (node.op_type for node in cases[name].model.graph.node)
    np.testing.assert_allclose(draws.mean(0), 1 - chances if reversed_ else chances, atol=0.12)


@pytest.mark.parametrize("name", DROPOUT)
def test_dropout_has_the_right_distribution(cases, name):
    (x, ratio, _), (y, *mask) = run_often(cases[name], times=60)
    assert (y == 0).mean() == pytest.approx(ratio, abs=0.03)
    np.testing.assert_allclose(y, (mask[0] if mask else y != 0) * x / (1 - ratio), rtol=1e-5)
