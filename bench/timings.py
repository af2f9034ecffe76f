"""The suites that race contestants against each other: `steps`, `sweep`, `derivatives`, `functions` and `ops`."""

import argparse
import sys
from collections.abc import Collection
from pathlib import Path

from minigrad.backend.choice import resolve
from minigrad.errors import import_extra

from . import report
from .contest import BenchError, cases_of, race, started
from .derivatives import DERIVATIVES
from .functions import FUNCTIONS
from .hot_ops import HOT_OPS
from .workloads import STEPS, SWEEP

# Each suite's cases, and its peers on a CPU.
SUITES: dict[str, tuple[Collection[str], list[str]]] = {
    "steps": (STEPS, ["torch", "torch.compile", "jax"]),
    "sweep": (SWEEP, ["torch"]),
    "derivatives": (DERIVATIVES, ["torch"]),
    "functions": (FUNCTIONS, ["torch", "jax"]),
    "ops": (HOT_OPS, ["torch"]),
}


def add_arguments(parser: argparse.ArgumentParser, suite: str) -> None:
    parser.add_argument("names", nargs="*", help="only the cases whose names contain one of these")
    parser.add_argument("--backend", default="cpu", help="numpy, cpu, cuda or auto (default: cpu)")
    parser.add_argument("--peers", nargs="*", choices=SUITES[suite][1], help="which peers to run (default: all)")
    parser.add_argument("--rounds", type=int, default=5 if suite == "steps" else 3)
    parser.add_argument("--seconds", type=float, default=0.2 if suite == "ops" else 0.5, help="the length of a round")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results there")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw them, as PNG or SVG")
    parser.add_argument("--beside", type=Path, metavar="DIR", help="a checkout of another commit, as a contestant")
    parser.add_argument("--compare", type=Path, metavar="FILE", help="compare with the JSON of an earlier run")


def run(args: argparse.Namespace) -> None:
    known, peers = SUITES[args.suite]
    cases = [case for case in known if not args.names or any(name in case for name in args.names)]
    _check(args, cases)
    earlier = report.read_earlier(args.compare, args.suite) if args.compare else None
    ours, peers = resolve(args.backend), peers if args.peers is None else args.peers
    if ours == "cuda":
        peers = ["torch-cuda", "torch-cuda-nhwc"] if "torch" in peers else []
    backends = [ours, *(name for name in ("cpu", "numpy") if args.suite == "ops" and name != ours)]

    results = report.Results(args.suite, ours, report.machine(ours))
    if args.beside:
        shared = cases_of(args.beside, args.suite)
        results.notes += [f"{case} was skipped: {args.beside} lacks it" for case in cases if case not in shared]
        if not (cases := [case for case in cases if case in shared]):
            raise BenchError(f"{args.beside} has none of these cases of `{args.suite}`.")
    with started([*backends, *peers], results.notes, args.beside) as contestants:
        for case in cases:
            print(f"timing {case}", file=sys.stderr)
            rounds = race(case, contestants, args.rounds, args.seconds)
            results.seconds[case] = {who: times[0] for who, times in rounds.items()}
            results.spread[case] = rounds[ours][len(rounds[ours]) // 2] / rounds[ours][0] - 1
            if args.suite == "functions":
                first = ", ".join(f"{each.name} {1e3 * each.ask('first_call'):.0f} ms" for each in contestants)
                results.notes.append(f"the first call of {case}: {first}")
        if args.suite == "ops":
            _add_rates(results, contestants[ours == "numpy"].ask("peaks"))
    report.show(results, earlier)
    if args.json:
        report.write_json(results, args.json)
    if args.chart:
        report.draw(results, args.chart)


def _check(args: argparse.Namespace, cases: list[str]) -> None:
    """Whatever can go wrong with the arguments does so before minutes are spent."""
    if not cases:
        raise BenchError(f"No case matches {' '.join(args.names)}. There are: {', '.join(SUITES[args.suite][0])}.")
    if args.rounds < 1:
        raise BenchError("--rounds must be at least 1.")
    if args.beside and not (args.beside / "bench" / "worker.py").is_file():
        raise BenchError(f"{args.beside} is not a checkout of minigrad.")
    for path in args.json, args.chart:
        if path and not path.resolve().parent.is_dir():
            raise BenchError(f"{path} cannot be written, because its folder does not exist.")
    if args.chart:
        import_extra("matplotlib", "viz", "A chart")
        if args.chart.suffix.lower() not in (".png", ".svg"):
            raise BenchError(f"A chart is a .png or an .svg file, not {args.chart}.")


def _add_rates(results: report.Results, peaks: dict[str, float]) -> None:
    results.notes.append(f"measured peak: {peaks['flops'] / 1e9:.0f} GFLOP/s, {peaks['bytes'] / 1e9:.0f} GB/s")
    for case, seconds in results.seconds.items():
        amount, kind = HOT_OPS[case].work(backward=case.endswith("backward"))
        rate, unit = amount / seconds[results.ours], "GFLOP/s" if kind == "flops" else "GB/s"
        results.rates[case] = {"rate": rate / 1e9, "unit": unit, "share": rate / peaks[kind]}
