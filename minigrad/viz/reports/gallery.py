"""The part of a report that shows what the model gets wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.train.run.reader import Run
from minigrad.viz.plots.confusion import confusion
from minigrad.viz.reports.markup import Html, png, svg, table, tag
from minigrad.viz.text import number, shortened

MOST_NUMBERS = 12  # of one sample, in a table
LARGEST_IMAGE = 128  # pixels a side


def mistakes_section(run: Run) -> list[Html]:
    """The confusion matrix of a classifier, and the worst validation samples: as images if they are, or in a table."""
    found = run.mistakes
    if found is None:
        cause = "They are found when a run with validation data ends, if its model gives a class or a few numbers."
        return [tag("p", f"No mistakes were recorded. {cause}", class_="missing")]
    about = run.about if isinstance(run.about, dict) else {}
    rows, searched = found["row"].tolist(), int(found["rows_searched"])
    parts = []
    if "predicted" in found:
        count, classes = found["output"].shape[1], about.get("classes")
        names = classes if isinstance(classes, list) and len(classes) == count else range(count)
        true, predicted = ([shortened(names[i], 60) for i in found[name].tolist()] for name in ("target", "predicted"))
        errors, measure = list(map(number, found["error"].tolist())), "Margin"
        meaning = "The margin is how far the predicted class outscored the true one."
        if "confusion" in found:
            parts.append(svg(confusion(found["confusion"], names), "Confusion matrix"))
    else:
        targets, outputs = (_unscaled(found[name], about) for name in ("target", "output"))
        true, predicted = list(map(_numbers, targets)), list(map(_numbers, outputs))
        errors, measure = [_numbers(np.abs(a - b).mean()) for a, b in zip(targets, outputs, strict=True)], "Error"
        meaning = "The error is the mean absolute difference."

    inputs = found.get("input")
    said = f"The {len(rows)} worst of {searched:,} validation samples (numbered from 0). {meaning}"
    if not rows:
        listed = [tag("p", f"None of the {searched:,} validation samples is wrong.")]
    elif "cells" in found:
        said = (
            f"The {len(rows)} worst of {searched:,} held-out rows, numbered as a spreadsheet shows the file. {meaning}"
        )
        headings = ["Row", "True", "Predicted", measure, *found["columns"].tolist()]
        facts = zip(found["file_row"].tolist(), true, predicted, errors, found["cells"].tolist(), strict=True)
        listed = [tag("p", said, class_="note"), table(headings, ([*fact[:4], *fact[4]] for fact in facts))]
    elif inputs is not None and (images := _as_images(inputs)):
        cards = (
            tag(
                "figure",
                tag("img", src=image, alt=f"Sample {row}"),
                tag("figcaption", tag("b", right), tag("span", f"taken for {wrong}", class_="wrong")),
                tag("small", f"#{row} · {measure.lower()} {error}"),
            )
            for image, row, right, wrong, error in zip(images, rows, true, predicted, errors, strict=True)
        )
        listed = [tag("p", said, class_="note"), tag("div", cards, class_="cards")]
    else:
        columns = {"Sample": rows, "True": true, "Predicted": predicted, measure: errors}
        columns |= {} if inputs is None else {"Input, as the model takes it": list(map(_numbers, inputs))}
        listed = [tag("p", said, class_="note"), table(columns, zip(*columns.values(), strict=True))]
    return [tag("div", parts, tag("div", listed), class_="mistakes")]


def _unscaled(values: Array, about: Mapping[str, Any]) -> Array:
    """In the target's own units, if the run says how it was scaled."""
    return values.astype(np.float64) * np.array(about.get("target_std", 1.0)) + np.array(about.get("target_mean", 0.0))


def _numbers(sample: Any) -> str:
    values = np.ravel(sample)
    each = (f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else number(value) for value in values[:MOST_NUMBERS].tolist())
    return "  ".join(each) + "  …" * (values.size > MOST_NUMBERS)


def _as_images(inputs: Array) -> list[str]:
    """PNGs on one scale, if samples are (H, W), (C, H, W) or (H, W, C). Unless C is 3, only channel 0 is drawn."""
    from PIL import Image

    if inputs.ndim == 4:
        channels_last = inputs.shape[3] in (1, 3) and inputs.shape[1] not in (1, 3)
        inputs = inputs if channels_last else inputs.transpose(0, 2, 3, 1)
        inputs = inputs if inputs.shape[3] == 3 else inputs[..., 0]
    elif inputs.ndim != 3:
        return []
    if min(inputs.shape[1:3]) < 4:
        return []
    values = np.nan_to_num(inputs.astype(np.float64), posinf=0, neginf=0)
    pixels = ((values - values.min()) / (np.ptp(values) or 1) * 255).round().astype(np.uint8)
    images = list(map(Image.fromarray, pixels))
    for image in images:
        image.thumbnail((LARGEST_IMAGE, LARGEST_IMAGE))
    return list(map(png, images))
