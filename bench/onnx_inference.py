"""Imported models beside ONNX Runtime on the same files: `python -m bench onnx`.

The method is that of `contest`: a process for each contestant, the same results first, then alternating rounds.
ONNX Runtime has every graph optimisation on, and as many threads as minigrad.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.table import Table

import minigrad as mg
from minigrad.backend.choice import resolve
from minigrad.errors import import_extra

from .contest import SETTLE, BenchError
from .report import machine

MINILM = "Xenova/all-MiniLM-L6-v2"
PEER = "onnxruntime"
TOLERANCE = 1e-4  # of the largest output
LEAST_CALLS = 5


class Case(NamedTuple):
    model: str
    batch: int
    length: int = 0  # tokens; an image is 224 × 224

    def inputs(self) -> dict[str, Any]:
        rng, shape = np.random.default_rng(0), (self.batch, self.length)
        if not self.length:
            return {"images": rng.standard_normal((self.batch, 3, 224, 224), np.float32)}
        lengths = np.linspace(self.length, self.length // 2, self.batch)[:, None]  # the shorter ones are padded
        mask = (np.arange(self.length) < lengths).astype(np.int64)
        ids = rng.integers(1000, 30000, shape) * mask
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros(shape, np.int64)}


# PyTorch's exporter folds BatchNorm into the convolutions, unless it is told not to: "resnet18-bn" keeps it.
CASES = {
    **{f"{name} {batch}": Case(name, batch) for name in ("resnet18", "resnet18-bn") for batch in (1, 8)},
    **{f"minilm {b}x{t}": Case("minilm", b, t) for b, t in ((1, 16), (1, 128), (8, 128), (32, 32))},
}


def export_resnet18(path: Path, keep_norms: bool) -> None:
    """ResNet-18 with random weights and statistics, as PyTorch exports it."""
    torch = import_extra("torch", "peers", "Exporting ResNet-18")
    nn = torch.nn

    def normed(inputs: int, outputs: int, size: int, stride: int) -> Any:
        norm = nn.BatchNorm2d(outputs)
        for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
            values += 0.2 * torch.rand(outputs)
        return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), norm)

    class Block(nn.Module):  # type: ignore[name-defined]
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            self.first, self.second = normed(inputs, outputs, 3, stride), normed(outputs, outputs, 3, 1)
            self.shortcut = nn.Identity() if stride == 1 else normed(inputs, outputs, 1, stride)

        def forward(self, x: Any) -> Any:
            return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()

    torch.manual_seed(0)
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    model = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head).eval()
    settings = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (torch.zeros(2, 3, 224, 224),), path, do_constant_folding=not keep_norms, **settings)


def model_file(name: str, folder: Path) -> str:
    if name == "minilm":
        hub = import_extra("huggingface_hub", "peers", "Fetching MiniLM")
        try:
            return str(hub.hf_hub_download(MINILM, "onnx/model.onnx"))
        except Exception as error:  # the hub's client has errors of many families
            raise BenchError(f"{MINILM} cannot be fetched: {error}") from error
    if not (path := folder / f"{name}.onnx").exists():
        export_resnet18(path, keep_norms=name.endswith("-bn"))
    return str(path)


_work: Callable[[], Any]  # in a contestant's process: one call of the case that was last prepared


def _prepare(contestant: str, threads: int, path: str, case: Case) -> Any:
    global _work
    inputs = case.inputs()
    if contestant == PEER:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        _work = lambda: session.run(None, inputs)[0]  # noqa: E731
    else:
        from minigrad.onnx import load

        mg.set_backend(contestant)
        mg.set_num_threads(threads)
        model, x = load(path), tuple(inputs.values()) if len(inputs) > 1 else inputs["images"]
        _work = lambda: mg.to_numpy(model(x))  # noqa: E731
    return _work()


def _round(seconds: float) -> float:
    """The median time of a call, after a warm-up."""
    _work()
    times: list[float] = []
    while len(times) < LEAST_CALLS or sum(times) < seconds:
        start = time.perf_counter()
        _work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(name: str, path: str, processes: dict[str, Any], rounds: int, seconds: float) -> dict[str, float]:
    """Each contestant's seconds for one call: the median of its best round."""
    settings = (mg.get_num_threads(), path, CASES[name])
    found, expected = (process.submit(_prepare, who, *settings).result() for who, process in processes.items())
    if found.shape != expected.shape or not np.allclose(found, expected, 0, TOLERANCE * np.abs(expected).max()):
        raise BenchError(f"The contestants disagree on {name}, so it is not timed.")
    best = dict.fromkeys(processes, np.inf)
    for _ in range(rounds):
        for who, process in processes.items():
            time.sleep(SETTLE)
            best[who] = min(best[who], process.submit(_round, seconds).result())
    return best


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("minigrad bench onnx", description="Imported models beside ONNX Runtime.")
    parser.add_argument("names", nargs="*", help="only the cases whose names contain one of these")
    parser.add_argument("--backend", default="cpu", help="numpy, cpu, cuda or auto; the peer stays on the CPU")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a round")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results there")
    args = parser.parse_args(argv)
    args.cases = [case for case in CASES if not args.names or any(name in case for name in args.names)]
    if not args.cases:
        raise BenchError(f"No case matches {' '.join(args.names)}. There are: {', '.join(CASES)}.")
    if args.rounds < 1:
        raise BenchError("--rounds must be at least 1.")
    if args.json and not args.json.resolve().parent.is_dir():
        raise BenchError(f"{args.json} cannot be written, because its folder does not exist.")
    return args


def main(argv: list[str]) -> None:
    args = _arguments(argv)
    import_extra(PEER, "peers", "This benchmark")
    ours, seconds = resolve(args.backend), {}
    with ExitStack() as stack:
        folder, fresh = Path(stack.enter_context(tempfile.TemporaryDirectory())), multiprocessing.get_context("spawn")
        processes = {who: stack.enter_context(ProcessPoolExecutor(1, fresh)) for who in (ours, PEER)}
        for name in args.cases:
            print(f"timing {name}", file=sys.stderr)
            seconds[name] = race(name, model_file(CASES[name].model, folder), processes, args.rounds, args.seconds)

    facts = machine(ours) | {PEER: metadata.version(PEER)}
    table = Table("ms", box=None)
    for heading in (ours, PEER, "ratio"):
        table.add_column(heading, justify="right")
    for name, times in seconds.items():
        table.add_row(name, *(f"{1e3 * each:.1f}" for each in times.values()), f"{times[PEER] / times[ours]:.2f}")
    Console(width=120, highlight=False).print(table)
    print(f"A ratio is {PEER}'s time over ours, so above 1 minigrad is faster.")
    print(", ".join(f"{name} {value}" for name, value in facts.items()))
    if args.json:
        results = {"suite": "onnx", "ours": ours, "machine": facts, "seconds": seconds}
        args.json.write_text(json.dumps(results, indent=2) + "\n")
