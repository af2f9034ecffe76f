"""Fine-tune an ImageNet ResNet-18: a new head learns at the full rate, and the backbone at a tenth of it.

    pip install huggingface_hub ".[safetensors,images]"
    python examples/finetune_resnet.py                  # handwritten digits, enlarged
    python examples/finetune_resnet.py --images pets/   # your own: pets/cat/1.jpg, pets/dog/1.jpg, ...

The weights are timm/resnet18.a1_in1k (Wightman, Touvron and Jégou; Apache 2.0), 47 MB, downloaded once.
"""

import argparse
import re
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import data, losses, metrics, nn, optim, schedule

REPOSITORY = "timm/resnet18.a1_in1k"
MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)  # of ImageNet's pixels
STD = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)


def block(inputs: int, outputs: int, stride: int) -> nn.Module:
    """relu(branch(x) + x), with a 1×1 projection of x where the shape changes."""
    branch = nn.Sequential(
        conv1=nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        bn1=nn.BatchNorm2d(outputs),
        act=nn.ReLU(),
        conv2=nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        bn2=nn.BatchNorm2d(outputs),
    )
    shortcut = None
    if stride != 1:
        shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
    return nn.Sequential(sum=nn.Residual(branch, shortcut), act=nn.ReLU())


def resnet18(classes: int = 1000) -> nn.Sequential:
    """(B, 3, H, W) images → (B, classes) logits."""
    backbone = nn.Sequential(
        conv1=nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False),
        bn1=nn.BatchNorm2d(64),
        act=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, stride=2, padding=1),
        layer1=nn.Sequential(block(64, 64, 1), block(64, 64, 1)),
        layer2=nn.Sequential(block(64, 128, 2), block(128, 128, 1)),
        layer3=nn.Sequential(block(128, 256, 2), block(256, 256, 1)),
        layer4=nn.Sequential(block(256, 512, 2), block(512, 512, 1)),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
    )
    return nn.Sequential(backbone=backbone, fc=nn.Linear(512, classes))


def from_timm(name: str) -> str:
    """timm's `layer2.0.downsample.1.bias` is `backbone.layer2.0.sum.shortcut.1.bias` here."""
    if name.startswith("fc."):
        return name
    return "backbone." + re.sub(r"^(layer\d\.\d)", r"\1.sum", name).replace("downsample", "shortcut")


def download() -> str:
    """The path of the pretrained weights."""
    from huggingface_hub import hf_hub_download

    return hf_hub_download(REPOSITORY, "model.safetensors")


def enlarged_digits(batch: Any) -> Any:
    """8×8 grey digits as 32×32 colour images, scaled as ImageNet's were."""
    x, y = batch
    return (x.repeat(4, axis=2).repeat(4, axis=3) - MEAN) / STD, y


def scaled_photos(batch: Any) -> Any:
    """uint8 pixels, scaled as ImageNet's were."""
    x, y = batch
    return (x.astype(np.float32) / 255 - MEAN) / STD, y


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Fine-tune an ImageNet ResNet-18.")
    parser.add_argument("--images", help="a folder with one folder of images for each class (default: digits)")
    parser.add_argument("--size", type=int, default=224, help="the side that --images are resized to")
    parser.add_argument("--weights", help=f"a copy of model.safetensors of {REPOSITORY} (default: download it)")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--out", help="where to save the fine-tuned model")
    args = parser.parse_args(argv)
    mg.seed(0)

    if args.images:
        folder = data.ImageFolder(args.images, size=args.size, channels=3)
        (train, test), classes, transform = data.split(folder), folder.classes, scaled_photos
    else:
        (train, test, classes), transform = data.digits(), enlarged_digits
    batches = data.Loader(train, batch_size=32, shuffle=True, transform=transform)
    held_out = data.Loader(test, batch_size=64, transform=transform)

    # The new head has a new name, so ImageNet's is left in the file. A wrapper changes no path.
    model = nn.Sequential(backbone=nn.LR(resnet18().backbone, 0.1), head=nn.Linear(512, len(classes)))
    report = mg.load(args.weights or download(), model, strict=False, rename=from_timm)
    print(f"Starting afresh: {', '.join(report.missing)}. Left in the file: {', '.join(report.unused)}.")

    rate = schedule.warmup(schedule.Cosine(1e-2, num_iters=args.epochs * len(batches)), steps=10)
    optimizer = optim.AdamW(rate, weight_decay=0.05, decay_bias_and_norm=False)
    learner = mg.Learner(model, losses.CrossEntropy(), optimizer, metrics=[metrics.Accuracy()])
    learner.fit(batches, epochs=args.epochs)
    print(f"Held-out accuracy: {learner.evaluate(held_out)['accuracy']:.1%}")
    if args.out:
        mg.save(args.out, model)


if __name__ == "__main__":
    main()
