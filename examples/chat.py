"""Run a language model from the Hugging Face hub, and fine-tune it with LoRA on a text file.

    pip install huggingface_hub tokenizers jinja2 ".[safetensors]"
    python examples/chat.py "Why is the sky blue?"
    python examples/chat.py "Once upon a time" --model distilbert/distilgpt2
    python examples/chat.py "Chapter 1" --raw --train book.txt --save book.h5     # fine-tune, then write
    python examples/chat.py "Chapter 2" --raw --adapter book.h5

The default is HuggingFaceTB/SmolLM2-135M-Instruct (Apache 2.0): 270 MB, downloaded once. llama.py and gpt2.py have
the models.
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import gpt2
import llama
import numpy as np
from charset_normalizer import from_path
from huggingface_hub import snapshot_download
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

import minigrad as mg
from minigrad import losses, nn, optim, schedule

FAMILIES = {"llama": llama, "gpt2": gpt2}
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model*.safetensors", "model*.index.json"]


def download(name: str) -> Path:
    """The folder of a model: one of your own, or a copy of the hub's."""
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=FILES))


def generate(model: Any, prompt: list[int], length: int, temperature: float, rng: np.random.Generator) -> Iterator[int]:
    """The tokens that follow a prompt, one by one."""
    cache, unread = nn.KVCache(check=False), prompt  # both models are tested against a pass over the whole sequence
    for _ in range(length):
        hidden, cache = cache.extend(model.model, np.array([unread]))
        scores = mg.to_numpy(model.lm_head(hidden[0, -1]))
        # The largest of the scores plus Gumbel noise is a draw from their softmax.
        unread = [int(np.argmax(scores + temperature * rng.gumbel(size=len(scores)) if temperature else scores))]
        yield unread[0]


def stream(tokens: Iterable[int], tokenizer: Any, ends: list[int]) -> None:
    """Print the text as it comes. A character may take several tokens, and waits for the last of them."""
    written, shown = [], 0
    for token in takewhile(lambda token: token not in ends, tokens):
        written.append(token)
        text = tokenizer.decode(written).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[shown:], end="", flush=True)
        shown = len(text)
    print()


def as_conversation(prompt: str, folder: Path) -> str:
    """The prompt as a user's turn, if the model was trained on conversations."""
    path = folder / "tokenizer_config.json"
    settings = json.loads(path.read_bytes()) if path.exists() else {}
    if "chat_template" not in settings:
        return prompt
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(
        settings["chat_template"]
    )
    return template.render(settings, messages=[{"role": "user", "content": prompt}], add_generation_prompt=True)


def adapt(model: Any, patterns: list[str], rank: int) -> nn.Module:
    """Freeze the model, and put LoRA around some of its layers. Returns a module of just their new parameters."""
    nn.freeze(model)
    nn.wrap(model, patterns, lambda layer: nn.LoRA(layer, rank, alpha=2 * rank))
    adapter = nn.Module()
    vars(adapter).update(mg.unflatten({path: p for path, p in model.parameters().items() if not p.frozen}))
    return adapter


def fine_tune(model: Any, ids: np.ndarray, args: argparse.Namespace, rng: np.random.Generator) -> None:
    context = min(args.context, len(ids) - 1)
    rate = schedule.Cosine(args.lr, min_lr=args.lr / 10, num_iters=args.steps)
    learner = mg.Learner(model, losses.CrossEntropy(), optim.AdamW(rate, weight_decay=0.0))
    for step in range(1, args.steps + 1):
        places = rng.integers(len(ids) - context, size=(args.batch_size, 1)) + np.arange(context)
        print(f"step {step:4d}  loss {float(learner.step(ids[places], ids[places + 1])):.3f}", flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, and do not answer it")
    parser.add_argument("--length", type=positive, default=200, help="the most tokens to write")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 always takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    tuning = parser.add_argument_group("fine-tuning")
    tuning.add_argument("--train", type=Path, metavar="TEXT", help="fine-tune on this file first")
    tuning.add_argument("--save", type=Path, metavar="FILE", help="write LoRA's weights there")
    tuning.add_argument("--adapter", type=Path, metavar="FILE", help="start from those of an earlier --save")
    tuning.add_argument("--rank", type=positive, default=8)
    tuning.add_argument("--steps", type=positive, default=100)
    tuning.add_argument("--batch-size", type=positive, default=2)
    tuning.add_argument("--context", type=positive, default=128, help="tokens in each stretch of the text")
    tuning.add_argument("--lr", type=float, default=1e-3)
    return parser


def run(args: argparse.Namespace) -> None:
    if args.save and not (args.train and args.save.parent.is_dir()):
        raise mg.MinigradError("--save needs --train, and a folder that exists.")
    folder = download(args.model)
    config = json.loads((folder / "config.json").read_bytes())
    if config.get("model_type") not in FAMILIES:
        raise mg.MinigradError(f"{args.model} is a {config.get('model_type')}, not one of: {', '.join(FAMILIES)}.")
    family, tokenizer = FAMILIES[config["model_type"]], Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # 1.x or 0.x
    prompt = list(tokenizer.encode(args.prompt if args.raw else as_conversation(args.prompt, folder)).ids)
    room = (config.get("max_position_embeddings") or config["n_positions"]) - len(prompt)
    if not prompt or room < 1:
        raise mg.MinigradError(f"The prompt has {len(prompt)} tokens, and needs from 1 to {len(prompt) + room - 1}.")

    mg.seed(args.seed)
    rng, model = np.random.default_rng(args.seed), family.load(folder)
    if args.adapter or args.train:
        adapter = adapt(model, family.ADAPTED, args.rank)
        if args.adapter:
            mg.load(args.adapter, adapter)
        if args.train:
            ids = np.array(tokenizer.encode(str(from_path(args.train).best() or "")).ids)
            if len(ids) < 2:
                raise mg.MinigradError(f"{args.train} needs to be text of at least two tokens.")
            fine_tune(model, ids, args, rng)
        if args.save:
            mg.save(args.save, adapter)
        nn.wrap(model, nn.LoRA, nn.LoRA.merge)
    tokens = generate(model, prompt, min(args.length, room), args.temperature, rng)
    stream(tokens, tokenizer, np.ravel(config.get("eos_token_id")).tolist())


def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    try:
        run(parser.parse_args(argv))
    except (mg.MinigradError, OSError, ValueError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
