"""Llama and GPT-2 in plain PyTorch, straight from the hub's weights: the peer of `examples/`, in tests and in timings.

There are no modules to go through, the cache is allocated once, and attention is PyTorch's fused kernel.
"""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch.nn import functional as F


class LanguageModel:
    def __init__(self, folder: Path) -> None:
        self.config, self.weights = json.loads((folder / "config.json").read_bytes()), {}
        for path in folder.glob("model*.safetensors"):
            for name in _names(path):  # the file is mapped anew for each, so that its pages do not stay resident
                with safe_open(path, "pt") as file:
                    self.weights[name.removeprefix("transformer.")] = file.get_tensor(name).to(torch.float32, copy=True)
        self.cache: dict[int, Any] = {}
        self.start = self.capacity = 0

    @torch.inference_mode()
    def logits(self, ids: Any) -> Any:
        """The scores at every position of ids (B, T)."""
        self.cache, self.start, self.capacity = {}, 0, ids.shape[1]
        return self._head(self._hidden(torch.as_tensor(ids))).numpy()

    @torch.inference_mode()
    def generate(self, prompt: list[int], length: int) -> list[int]:
        """The likeliest token, `length` times."""
        self.cache, self.start, self.capacity = {}, 0, len(prompt) + length
        unread, written = prompt, []
        for _ in range(length):
            scores = self._head(self._hidden(torch.tensor([unread]))[0, -1])
            self.start += len(unread)
            unread = [int(scores.argmax())]
            written += unread
        return written

    def _hidden(self, ids: Any) -> Any:
        return self._llama(ids) if self.config["model_type"] == "llama" else self._gpt2(ids)

    def _head(self, x: Any) -> Any:
        names = "lm_head.weight", "model.embed_tokens.weight", "wte.weight"
        return F.linear(x, next(self.weights[name] for name in names if name in self.weights))

    def _attend(self, layer: int, q: Any, k: Any, v: Any) -> Any:
        if not self.start:
            self.cache[layer] = k.new_empty((2, *k.shape[:2], self.capacity, k.shape[3]))
        (keys, values), stop = self.cache[layer], self.start + k.shape[2]
        keys[:, :, self.start : stop], values[:, :, self.start : stop] = k, v
        k, v, grouped = keys[:, :, :stop], values[:, :, :stop], k.shape[1] < q.shape[1]
        y = F.scaled_dot_product_attention(q, k, v, is_causal=not self.start, enable_gqa=grouped)
        return y.transpose(1, 2).flatten(2)

    def _llama(self, ids: Any) -> Any:
        w, width, eps = self.weights, self.config["hidden_size"], self.config["rms_norm_eps"]
        size = width // self.config["num_attention_heads"]
        speeds = self.config["rope_theta"] ** (-torch.arange(0, size, 2) / size)
        angles = torch.outer(torch.arange(self.start, self.start + ids.shape[1]), speeds)
        sin, cos = torch.cat([-angles.sin(), angles.sin()], 1), angles.cos().repeat(1, 2)
        x = w["model.embed_tokens.weight"][ids]
        for layer in range(self.config["num_hidden_layers"]):
            at = f"model.layers.{layer}."
            h = F.rms_norm(x, (width,), w[at + "input_layernorm.weight"], eps)
            projected = (F.linear(h, w[f"{at}self_attn.{which}_proj.weight"]) for which in "qkv")
            q, k, v = (each.unflatten(2, (-1, size)).transpose(1, 2) for each in projected)
            q, k = (torch.addcmul(each * cos, each.roll(size // 2, 3), sin) for each in (q, k))
            x = x + F.linear(self._attend(layer, q, k, v), w[at + "self_attn.o_proj.weight"])
            h = F.rms_norm(x, (width,), w[at + "post_attention_layernorm.weight"], eps)
            h = F.silu(F.linear(h, w[at + "mlp.gate_proj.weight"])) * F.linear(h, w[at + "mlp.up_proj.weight"])
            x = x + F.linear(h, w[at + "mlp.down_proj.weight"])
        return F.rms_norm(x, (width,), w["model.norm.weight"], eps)

    def _gpt2(self, ids: Any) -> Any:
        w, eps = self.weights, self.config["layer_norm_epsilon"]

        def norm(x: Any, name: str) -> Any:
            return F.layer_norm(x, x.shape[-1:], w[name + ".weight"], w[name + ".bias"], eps)

        def dense(x: Any, name: str) -> Any:
            return F.linear(x, w[name + ".weight"].T, w[name + ".bias"])

        x = w["wte.weight"][ids] + w["wpe.weight"][self.start : self.start + ids.shape[1]]
        for layer in range(self.config["n_layer"]):
            at = f"h.{layer}."
            qkv = dense(norm(x, at + "ln_1"), at + "attn.c_attn").unflatten(2, (3, self.config["n_head"], -1))
            x = x + dense(self._attend(layer, *qkv.permute(2, 0, 3, 1, 4)), at + "attn.c_proj")
            h = F.gelu(dense(norm(x, at + "ln_2"), at + "mlp.c_fc"), approximate="tanh")
            x = x + dense(h, at + "mlp.c_proj")
        return norm(x, "ln_f")


def _names(path: Path) -> list[str]:
    """Those of the weights: GPT-2's files also hold its causal masks."""
    with safe_open(path, "pt") as file:
        return [name for name in list(file.keys()) if not name.endswith(".attn.bias")]
