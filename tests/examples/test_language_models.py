"""llama.py, gpt2.py and chat.py: with small random weights, and with the real ones where the hub can be reached."""

import importlib
import json
import re
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn

save_file = pytest.importorskip("safetensors.numpy").save_file

CONFIGS = {
    "llama": {
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_hidden_layers": 2,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100,
        "max_position_embeddings": 40,
    },
    "gpt2": {"n_embd": 16, "n_head": 4, "n_layer": 2, "n_positions": 40, "layer_norm_epsilon": 1e-5},
}
IDS = np.random.default_rng(0).integers(0, 12, (2, 9))


@pytest.fixture(autouse=True)
def examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")


@pytest.fixture
def chat():
    for library in ("huggingface_hub", "jinja2", "tokenizers"):
        pytest.importorskip(library)
    return importlib.import_module("chat")


@pytest.fixture(params=CONFIGS)
def family(request, tmp_path, rng):
    """The example's module. `tmp_path` gets a small model of its kind, as the hub would have it."""
    module = importlib.import_module(request.param)
    config = {"model_type": request.param, "vocab_size": 12, **CONFIGS[request.param]}
    weights = {}
    for name, array in module.build(config).state_dict().items():
        if request.param == "gpt2":
            for theirs, ours in module.NAMES.items():
                name = name.replace(ours, theirs)
            name, array = name.replace("model.", "transformer."), array.T if ".h." in name else array
        weights[name] = 0.4 * rng.standard_normal(array.shape, np.float32) + (array == 1)
    save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    return module


def assert_close(got, expected, tolerance=1e-4):
    np.testing.assert_allclose(mg.to_numpy(got), mg.to_numpy(expected), rtol=0, atol=tolerance)


def test_a_padded_batch_behind_a_cache_equals_its_rows_alone(backend, family, tmp_path):
    model, real = family.load(tmp_path), np.arange(9) >= np.array([[0], [3]])
    cache = nn.KVCache().extend(model, (IDS[:, :6], real[:, :6]))[1]
    for t in range(6, 9):
        scores, cache = cache.extend(model, (IDS[:, t : t + 1], real[:, : t + 1]))
        assert_close(scores[0, 0], model(IDS[:1])[0, t])
        assert_close(scores[1, 0], model(IDS[1:, 3:])[0, t - 3])


def test_a_setting_that_the_model_lacks_is_refused(family):
    with pytest.raises(mg.MinigradError, match="not relu"):
        family.build({"hidden_act": "relu", "activation_function": "relu"})


@pytest.mark.peers
def test_random_weights_give_pytorchs_logits_and_text(family, tmp_path, capsys):
    pytest.importorskip("torch")
    from bench.__main__ import main
    from bench.torch_language_models import LanguageModel

    assert_close(family.load(tmp_path)(IDS), LanguageModel(tmp_path).logits(IDS))
    if family.__name__ == "llama":
        assert main(["generation", str(tmp_path), "--tokens", "5", "--rounds", "1"]) == 0
        assert "cpu / torch" in capsys.readouterr().out


@pytest.mark.peers
def test_it_learns_a_text_and_its_adapter_loads(chat, family, tmp_path, capsys):
    vocabulary = {letter: i for i, letter in enumerate("abcdefghijkl")}
    tokenizer = {"version": "1.0", "added_tokens": [], "decoder": {"type": "Fuse"}}
    tokenizer["model"] = {"type": "BPE", "vocab": vocabulary, "merges": []}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "text.txt").write_text("abcd" * 20)
    common, adapter = ["ab", f"--model={tmp_path}", "--length=6", "--temperature=0"], tmp_path / "adapter.npz"
    chat.main(
        [*common, f"--train={tmp_path / 'text.txt'}", f"--save={adapter}", "--steps=60", "--context=8", "--lr=.02"]
    )
    assert capsys.readouterr().out.endswith("\ncdabcd\n")
    with np.load(adapter) as saved:
        assert saved and all(re.search(r"\.lora_[AB]\b", name) for name in saved)
    chat.main([*common, f"--adapter={adapter}"])
    assert capsys.readouterr().out == "cdabcd\n"


@pytest.mark.peers
@pytest.mark.parametrize(
    ("name", "kind", "prompt", "answer"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "llama", "What is the capital of France?", "Paris"),
        ("distilbert/distilgpt2", "gpt2", "The United States of", "America"),
    ],
)
def test_the_real_models_give_pytorchs_logits_and_an_answer(chat, name, kind, prompt, answer, capsys):
    pytest.importorskip("torch")
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    from bench.torch_language_models import LanguageModel

    try:
        folder = chat.download(name)
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    ids = np.random.default_rng(0).integers(0, 5000, (1, 24))
    assert_close(chat.FAMILIES[kind].load(folder)(ids), LanguageModel(folder).logits(ids), 1e-3)
    chat.main([prompt, "--model", name, "--length", "8", "--temperature", "0"])
    assert answer in capsys.readouterr().out
