"""`python -m bench SUITE`. docs/performance.md has the method and the figures."""

import argparse
import importlib
import sys

import minigrad as mg

from . import footprint, timings

HELP = {
    "steps": "whole training steps of five models, beside PyTorch and JAX",
    "sweep": "steps of many other models, beside PyTorch, in search of cliffs",
    "derivatives": "a gradient penalty, per-sample gradients and other work for the tape, beside PyTorch",
    "functions": "compiled gradients of free-form array code, beside jax.jit and torch.func",
    "ops": "each hot op, forward and backward, with its share of this machine's peak",
}
# These read their own arguments.
APART = {
    "generation": (".generation", "tokens a second and memory of two language models, beside PyTorch"),
    "large": (".large", "steps of a ResNet and a transformer beside PyTorch, also with bfloat16 products"),
    "first-run": (".first_run", "a first command with an empty cache of kernels, beside another checkout"),
    "gpu-report": (".gpu_report", "the GPU tests and `steps` on this machine's card, as one file"),
    "learner": (".learner", "what `fit` adds to bare steps, and how it scales with the rows"),
    "onnx": (".onnx_inference", "inference of imported models, beside ONNX Runtime"),
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("minigrad bench", description="Set MINIGRAD_NUM_THREADS to use fewer cores.")
    suites = parser.add_subparsers(dest="suite", required=True)
    for suite, text in HELP.items():
        timings.add_arguments(suites.add_parser(suite, help=text, description=text), suite)
    footprint.add_arguments(suites.add_parser("footprint", help="start-up, memory, and a step beside a busy process"))
    for suite, (_, text) in APART.items():
        suites.add_parser(suite, help=text)
    try:
        if argv and argv[0] in APART:
            importlib.import_module(APART[argv[0]][0], __package__).main(argv[1:])
        else:
            args = parser.parse_args(argv)
            (footprint if args.suite == "footprint" else timings).run(args)
    except mg.MinigradError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
