"""`python -m bench generation`: the language models of `examples/` write a text, beside PyTorch in float32."""

import argparse
import time
from pathlib import Path

from . import report
from .contest import SETTLE, BenchError, require_checkout, started

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]
PROMPT = 32  # tokens


def _folder(name: str) -> str:
    if Path(name).is_dir():
        return str(Path(name).resolve())
    try:
        from huggingface_hub import snapshot_download

        return snapshot_download(name, allow_patterns=["config.json", "model*.safetensors", "model*.index.json"])
    except (ImportError, OSError, ValueError) as error:
        raise BenchError(f"{name} is no folder, and cannot be downloaded: {error}") from error


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("minigrad bench generation", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names on the Hugging Face hub, or folders")
    parser.add_argument("--tokens", type=int, default=64, help=f"how many to write after a prompt of {PROMPT}")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args(argv)
    require_checkout("generation", "examples")
    if min(args.tokens, args.rounds) < 1:
        raise BenchError("--tokens and --rounds must be at least 1.")

    notes = [f"Each time covers a prompt of {PROMPT} tokens and {args.tokens} new ones. Memory is the whole process's."]
    rows = []
    for model, folder in {name: _folder(name) for name in args.models}.items():
        with started(["cpu", "torch"], notes) as contestants:  # new processes, for their peaks of memory
            texts = [each.ask("prepare_generation", folder, PROMPT, args.tokens) for each in contestants]
            if any(text != texts[0] for text in texts):
                raise BenchError(f"The contestants write different texts with {model}, so it is not timed.")
            best = {each.name: float("inf") for each in contestants}
            for _ in range(args.rounds):
                for each in contestants:
                    time.sleep(SETTLE)
                    best[each.name] = min(best[each.name], each.ask("once"))
            row = {"model": model, **{f"{name} tokens/s": f"{args.tokens / best[name]:.1f}" for name in best}}
            if "torch" in best:
                row["cpu / torch"] = f"{best['torch'] / best['cpu']:.2f}"
            rows.append(
                row | {f"{each.name} peak MB": f"{each.ask('memory', 0)['peak'] / 1e6:.0f}" for each in contestants}
            )
    report.show_rows(rows, report.machine("cpu"), notes)
