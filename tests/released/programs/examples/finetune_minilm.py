"""Import MiniLM from ONNX and fine-tune it as a text classifier, under a new head.

    pip install huggingface_hub tokenizers ".[onnx]"
    python examples/finetune_minilm.py                  # 80 requests to a shop's help desk, in four classes
    python examples/finetune_minilm.py --csv mine.csv   # your own: the columns `text` and `label`

The model is Xenova/all-MiniLM-L6-v2, an export of sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0): 90 MB,
downloaded once. The requests in support_requests.csv are made up: a language model wrote and labelled them.
"""

import argparse
import csv
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import minigrad as mg
import minigrad.onnx
from minigrad import data, losses, metrics, nn, optim, schedule

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
WIDTH = 384  # of MiniLM's vector for a token


class Classifier(nn.Taped):
    """(ids, mask), each (B, T) → (B, classes) logits, from the mean of the real tokens' vectors."""

    def __init__(self, encoder: nn.Module, classes: int) -> None:
        self.encoder = encoder
        self.head = nn.Linear(WIDTH, classes)

    def call(self, inputs: Any) -> Any:
        ids, mask = inputs
        tokens = self.encoder((ids, mask, np.zeros_like(ids)))  # the graph's three inputs, in its order
        real = mask[:, :, None].astype(np.float32)
        return self.head((tokens * real).sum(1) / real.sum(1))


def read(path: Path) -> tuple[list[str], list[str]]:
    """The texts and their labels."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.DictReader(file, restval="")
            rows = list(reader)
    except (OSError, UnicodeError, csv.Error) as error:
        raise SystemExit(f"Cannot read {path}: {error}") from error
    if not rows or not {"text", "label"} <= rows[0].keys():
        raise SystemExit(f"{path} needs a first line that names the columns `text` and `label`, and rows below it.")
    return [row["text"] for row in rows], [row["label"] for row in rows]


def tokenize(texts: list[str]) -> tuple[Any, Any]:
    """Ids and a mask of the real tokens, each (texts, 128): the tokenizer cuts or pads every text to that length."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    encoded = (tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).encode_batch(texts)  # 1.x or 0.x
    return np.array([text.ids for text in encoded]), np.array([text.attention_mask for text in encoded])


def trimmed(batch: Any) -> Any:
    """Without the padding that no text of this batch needs. The imported model takes any length."""
    ids, mask, labels = batch
    longest = int(mask.sum(1).max())
    return ids[:, :longest], mask[:, :longest], labels


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Fine-tune MiniLM, imported from ONNX, as a text classifier.")
    parser.add_argument("--csv", type=Path, default=Path(__file__).with_name("support_requests.csv"))
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--out", help="where to save the fine-tuned weights")
    args = parser.parse_args(argv)
    mg.seed(0)

    texts, labels = read(args.csv)
    classes, targets = np.unique(labels, return_inverse=True)
    train, test = data.split((*tokenize(texts), targets), 0.25)
    batches = data.Loader(train, batch_size=12, shuffle=True, transform=trimmed)
    held_out = data.Loader(test, batch_size=64, transform=trimmed)

    # The imported layers are the library's own, so they can be wrapped. The table of words, half of all the
    # weights, stays as it is, and the rest learns at a hundredth of the head's rate.
    encoder: Any = minigrad.onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    encoder.embeddings_word_embeddings = nn.Frozen(encoder.embeddings_word_embeddings)
    model = Classifier(nn.LR(encoder, 0.01), len(classes))

    rate = schedule.Cosine(1e-2, num_iters=args.epochs * len(batches))
    optimizer = optim.AdamW(rate, weight_decay=0.01, decay_bias_and_norm=False)
    learner = mg.Learner(model, losses.CrossEntropy(), optimizer, metrics=[metrics.Accuracy()])
    print(f"Held-out accuracy before: {learner.evaluate(held_out)['accuracy']:.1%}")
    learner.fit(batches, epochs=args.epochs)
    print(f"Held-out accuracy after: {learner.evaluate(held_out)['accuracy']:.1%}")
    if args.out:
        mg.save(args.out, model)


if __name__ == "__main__":
    main()
