"""A Llama-style language model, with the names that its weights have on the Hugging Face hub. chat.py runs it.

Beside a GPT it has RMSNorm, rotary positions, heads of queries that share their keys, and a gated feed-forward part.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn
from minigrad.autodiff import functional as F

Config = dict[str, Any]  # a model's config.json
ADAPTED = ["*.q_proj", "*.k_proj", "*.v_proj", "*.o_proj"]  # the layers that fine-tuning adapts

# Settings in which other members of the family differ, and this model does not.
FIXED = {
    "hidden_act": "silu",
    "rope_scaling": None,
    "rope_parameters": None,
    "attention_bias": False,
    "mlp_bias": False,
}


class Attention(nn.Taped):
    def __init__(self, config: Config) -> None:
        width, heads = config["hidden_size"], config["num_attention_heads"]
        self.head_dim = config.get("head_dim") or width // heads
        queries, keys = heads * self.head_dim, config.get("num_key_value_heads", heads) * self.head_dim
        self.q_proj = nn.Linear(width, queries, bias=False)
        self.k_proj = nn.Linear(width, keys, bias=False)
        self.v_proj = nn.Linear(width, keys, bias=False)
        self.o_proj = nn.Linear(queries, width, bias=False)
        self.rotary = nn.RotaryPositions(self.head_dim, base=config.get("rope_theta", 10000))

    def call(self, inputs: Any) -> Any:
        x, positions, padding = inputs
        q = self.rotary((self.by_head(self.q_proj(x)), positions))
        k = self.rotary((self.by_head(self.k_proj(x)), positions))
        y = F.attention(q, k, self.by_head(self.v_proj(x)), padding, causal=True)  # a KVCache adds the earlier k and v
        return self.o_proj(y.swapaxes(1, 2).reshape(*x.shape[:2], -1))

    def by_head(self, x: Any) -> Any:
        """(B, T, heads · D) as (B, heads, T, D)."""
        return x.reshape(*x.shape[:2], -1, self.head_dim).swapaxes(1, 2)


class FeedForward(nn.Taped):
    def __init__(self, config: Config) -> None:
        width, hidden = config["hidden_size"], config["intermediate_size"]
        self.gate_proj = nn.Linear(width, hidden, bias=False)
        self.up_proj = nn.Linear(width, hidden, bias=False)
        self.down_proj = nn.Linear(hidden, width, bias=False)

    def call(self, x: Any) -> Any:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Taped):
    def __init__(self, config: Config) -> None:
        self.input_layernorm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])
        self.mlp = FeedForward(config)

    def call(self, inputs: Any) -> Any:
        x, positions, padding = inputs
        x = x + self.self_attn((self.input_layernorm(x), positions, padding))
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(nn.Taped):
    """ids (B, T) → (B, T, width). Or (ids, real), where `real` is False for padding and covers cached tokens too."""

    def __init__(self, config: Config) -> None:
        self.embed_tokens = nn.Embedding(config["vocab_size"], config["hidden_size"])
        self.layers = [Block(config) for _ in range(config["num_hidden_layers"])]
        self.norm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])

    def call(self, inputs: Any) -> Any:
        ids, real = inputs if isinstance(inputs, tuple) else (inputs, None)
        positions = None if real is None else (np.cumsum(real, 1) - real)[:, -ids.shape[1] :]
        padding = None if real is None else (real == 0)[:, None, None]
        x = self.embed_tokens(ids)
        for layer in self.layers:
            x = layer((x, positions, padding))
        return self.norm(x)


def build(config: Config) -> nn.Sequential:
    """ids → the scores (B, T, vocabulary) of the token that comes next."""
    for name, setting in FIXED.items():
        if config.get(name, setting) != setting:
            raise mg.MinigradError(f"This Llama has {name}={setting}, not {config[name]}.")
    decoder, head = Decoder(config), nn.Linear(config["hidden_size"], config["vocab_size"], bias=False)
    if config.get("tie_word_embeddings"):
        head.weight = decoder.embed_tokens.weight
    return nn.Sequential(model=decoder, lm_head=head)


def load(folder: Path) -> nn.Sequential:
    """The model in a folder that holds its config.json and its safetensors."""
    with mg.undrawn():
        model = build(json.loads((folder / "config.json").read_bytes()))
    mg.load(folder, model)
    return model
