"""Train a character-level GPT on a text file, then let it write.

python examples/char_gpt.py book.txt --prompt "Once upon a time"
python examples/char_gpt.py                                      # learns from minigrad's own source
python examples/char_gpt.py --steps 20 --width 32 --layers 1     # the short form
"""

import argparse
import codecs
import time
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim, schedule

HELD_OUT = 0.1  # the end of the text, which training never sees
REPORTS = 10


def build_gpt(vocabulary: int, context: int, width: int, heads: int, layers: int, dropout: float) -> nn.Module:
    """Ids (B, T) in, and at each place the scores (B, T, vocabulary) of the character that comes next."""
    blocks = [
        nn.TransformerEncoderLayer(width, heads, 4 * width, dropout, "gelu", norm_first=True, causal=True)
        for _ in range(layers)
    ]
    return nn.Sequential(
        tokens=nn.Embedding(vocabulary, width),
        positions=nn.LearnedPositions(context, width),
        blocks=nn.Sequential(*blocks),
        norm=nn.LayerNorm(width),
        head=nn.Linear(width, vocabulary),
    )


def draw_batch(ids: np.ndarray, size: int, context: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Random stretches of the text, and the same stretches one character later."""
    places = rng.integers(len(ids) - context, size=(size, 1)) + np.arange(context)
    return ids[places], ids[places + 1]


def train(model: nn.Module, ids: np.ndarray, args: argparse.Namespace, rng: np.random.Generator) -> None:
    cut = len(ids) - max(int(HELD_OUT * len(ids)), args.context + 1)
    held_out = [draw_batch(ids[cut:], args.batch_size, args.context, rng) for _ in range(4)]
    rate = schedule.Cosine(args.lr, min_lr=args.lr / 10, num_iters=args.steps)
    learner = mg.Learner(model, losses.CrossEntropy(), optim.AdamW(lr=rate))
    start, recent = time.perf_counter(), []
    for step in range(1, args.steps + 1):
        recent.append(float(learner.step(*draw_batch(ids[:cut], args.batch_size, args.context, rng))))
        if step % max(args.steps // REPORTS, 1) == 0 or step == args.steps:
            unseen, seconds = learner.evaluate(held_out)["loss"], time.perf_counter() - start
            print(f"step {step:5d}  loss {np.mean(recent):.3f}  held out {unseen:.3f}  {seconds:.0f} s", flush=True)
            recent.clear()


def sample(model: nn.Module, prompt: list[int], args: argparse.Namespace, rng: np.random.Generator) -> list[int]:
    """Continue the prompt. The cache holds the earlier characters' keys and values, so each step reads one more."""
    ids, cache, unread = list(prompt), nn.KVCache(), prompt[-args.context :]
    for _ in range(args.length):
        if cache.length + len(unread) > args.context:  # the model knows no later positions: start again, half full
            cache, unread = nn.KVCache(), ids[-max(args.context // 2, 1) :]
        scores, cache = cache.extend(model, np.array([unread]))
        # The largest of the scores plus Gumbel noise is a draw from their softmax.
        noise = args.temperature * rng.gumbel(size=scores.shape[-1])
        unread = [int(np.argmax(mg.to_numpy(scores[0, -1]) + noise))]
        ids += unread
    return ids


def read_text(path: Path | None) -> str:
    if path is None:
        return "\n".join(read_text(source) for source in sorted(Path(mg.__file__).parent.rglob("*.py")))
    raw = path.read_bytes()
    try:
        text = raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", nargs="?", type=Path, help="a text file (default: minigrad's own source)")
    parser.add_argument("--steps", type=positive, default=1500)
    parser.add_argument("--batch-size", type=positive, default=16)
    parser.add_argument("--context", type=positive, default=64, help="how many characters the model sees")
    parser.add_argument("--width", type=positive, default=128)
    parser.add_argument("--heads", type=positive, default=4)
    parser.add_argument("--layers", type=positive, default=4)
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--prompt", help="what the sample starts with (default: the text's first character)")
    parser.add_argument("--length", type=positive, default=400, help="how many characters to write")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 always takes the likeliest character")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def run(args: argparse.Namespace) -> None:
    text = read_text(args.text)
    if len(text) < 2 * (args.context + 1):
        raise mg.MinigradError(
            f"A context of {args.context} needs {2 * (args.context + 1)} characters, not {len(text)}."
        )
    alphabet, prompt = sorted(set(text)), args.prompt or text[0]
    number = {character: i for i, character in enumerate(alphabet)}
    if unknown := set(prompt) - number.keys():
        raise mg.MinigradError(f"The prompt has characters that the text lacks: {''.join(sorted(unknown))!r}.")

    mg.seed(args.seed)
    rng = np.random.default_rng(args.seed)
    model = build_gpt(len(alphabet), args.context, args.width, args.heads, args.layers, args.dropout)
    size = sum(parameter.data.size for parameter in model.parameters().values())
    print(f"{len(text):,} characters of {len(alphabet)} kinds, {size:,} parameters")
    train(model, np.array([number[character] for character in text]), args, rng)
    written = sample(model, [number[character] for character in prompt], args, rng)
    print("\n" + "".join(alphabet[i] for i in written))


def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    try:
        run(parser.parse_args(argv))
    except (mg.MinigradError, OSError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
