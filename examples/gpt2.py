"""GPT-2 out of the library's own blocks, and how its weights on the Hugging Face hub fit them. chat.py runs it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn

Config = dict[str, Any]  # a model's config.json
ADAPTED = ["*.self_attn", "*.linear1", "*.linear2"]  # the layers that fine-tuning adapts

# Settings in which other members of the family differ, and this model does not.
FIXED = {"activation_function": "gelu_new", "scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}

NAMES = {
    "attn.c_attn.": "self_attn.in_proj_",
    "attn.c_proj": "self_attn.out_proj",
    "mlp.c_fc": "linear1",
    "mlp.c_proj": "linear2",
    "ln_1": "norm1",
    "ln_2": "norm2",
}
TRANSPOSED = ["*.in_proj_weight", "*.out_proj.weight", "*.linear?.weight"]  # the file has them as (in, out)


class Decoder(nn.Taped):
    """ids (B, T) → (B, T, width). Or (ids, real), where `real` is False for padding and covers cached tokens too."""

    def __init__(self, config: Config) -> None:
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        sizes = width, config["n_head"], config.get("n_inner") or 4 * width
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.LearnedPositions(config["n_positions"], width)
        self.h = nn.Sequential()
        for _ in range(config["n_layer"]):
            self.h.append(nn.TransformerEncoderLayer(*sizes, 0.0, nn.GELU("tanh"), eps, norm_first=True, causal=True))
        self.ln_f = nn.LayerNorm(width, eps)

    def call(self, inputs: Any) -> Any:
        ids, real = inputs if isinstance(inputs, tuple) else (inputs, None)
        positions = None if real is None else (np.cumsum(real, 1) - real)[:, -ids.shape[1] :]
        x, _ = self.h((self.wpe((self.wte(ids), positions)), None if real is None else nn.Mask(real == 0)))
        return self.ln_f(x)


def build(config: Config) -> nn.Sequential:
    """ids → the scores (B, T, vocabulary) of the token that comes next."""
    for name, setting in FIXED.items():
        if config.get(name, setting) != setting:
            raise mg.MinigradError(f"This GPT-2 has {name}={setting}, not {config[name]}.")
    decoder, head = Decoder(config), nn.Linear(config["n_embd"], config["vocab_size"], bias=False)
    head.weight = decoder.wte.weight
    return nn.Sequential(model=decoder, lm_head=head)


def our_name(name: str) -> str | None:
    if name.endswith((".attn.bias", ".attn.masked_bias")):  # the causal mask, which is no weight
        return None
    for theirs, ours in NAMES.items():
        name = name.replace(theirs, ours)
    return name if name.startswith("lm_head") else f"model.{name.removeprefix('transformer.')}"


def load(folder: Path) -> nn.Sequential:
    """The model in a folder that holds its config.json and its safetensors."""
    with mg.undrawn():
        model = build(json.loads((folder / "config.json").read_bytes()))
    mg.load(folder, model, rename=our_name, transform=dict.fromkeys(TRANSPOSED, np.transpose))
    return model
