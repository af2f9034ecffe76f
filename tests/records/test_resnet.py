"""Weights from elsewhere, at full size."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn, optim

torch = pytest.importorskip("torch")
pytest.importorskip("huggingface_hub")
load_file = pytest.importorskip("safetensors.torch").load_file
pytestmark = pytest.mark.peers

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "finetune_resnet.py"))


@pytest.fixture(scope="module")
def weights():
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    try:
        return EXAMPLE["download"]()
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")


def torch_resnet18(w, x):
    """The network in PyTorch's functions, on the file's own names."""
    f = torch.nn.functional

    def conv_norm(x, conv, norm, stride):
        x = f.conv2d(x, w[f"{conv}.weight"], stride=stride, padding=w[f"{conv}.weight"].shape[-1] // 2)
        return f.batch_norm(x, *(w[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")))

    x = f.max_pool2d(conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in [f"layer{i}.{j}" for i in (1, 2, 3, 4) for j in (0, 1)]:
        stride = 2 if f"{block}.downsample.0.weight" in w else 1
        y = conv_norm(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        y = conv_norm(y, f"{block}.conv2", f"{block}.bn2", 1)
        x = (y + (x if stride == 1 else conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2))).relu()
    return f.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])


@pytest.mark.too_large_to_emulate
def test_resnet18_gives_the_logits_of_torch(backend, weights, rng):
    model = EXAMPLE["resnet18"]()
    assert mg.load(weights, model, rename=EXAMPLE["from_timm"]) == ([], [])
    x = rng.standard_normal((2, 3, 224, 224), np.float32)
    expected = torch_resnet18(load_file(weights), torch.tensor(x)).numpy()
    np.testing.assert_allclose(mg.to_numpy(model(x)), expected, rtol=0, atol=1e-3)


def test_the_backbone_learns_at_a_tenth_of_the_rate_of_a_new_head(weights, rng):
    model = nn.Sequential(backbone=nn.LR(EXAMPLE["resnet18"]().backbone, 0.1), head=nn.Linear(512, 3))
    report = mg.load(weights, model, strict=False, rename=EXAMPLE["from_timm"])
    assert report == (["head.weight", "head.bias"], ["fc.bias", "fc.weight"])
    before = model.state_dict()
    y, trace = model.traced_forward(rng.standard_normal((4, 3, 32, 32)))
    optim.Adam(0.01).step(model, model.backprop_params(trace, losses.CrossEntropy()(y, np.array([0, 1, 2, 0]))[1]))
    moves = {path: np.abs(array - before[path]).max() for path, array in model.state_dict().items()}
    assert (moves["backbone.conv1.weight"], moves["head.weight"]) == pytest.approx((0.001, 0.01), rel=1e-2)
