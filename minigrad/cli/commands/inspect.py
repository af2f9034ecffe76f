"""List what a file of weights or a checkpoint holds."""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from minigrad.core.trees import entries, flatten, join, map_leaves
from minigrad.records import files
from minigrad.records.atomic import as_path

_LONGEST_TEXT = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file of minigrad's, a .safetensors or .npz file, or a run")
    parser.add_argument("--all", action="store_true", help="list each parameter's optimizer state too")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every entry")


def run(args: argparse.Namespace) -> None:
    from minigrad.cli.run_directory import weights_of

    file = weights_of(as_path(args.file)) if as_path(args.file).is_dir() else args.file
    contents = files.read(file)
    if args.json:
        sections = {name: map_leaves(_as_json, section) for name, section in contents.sections.items()}
        print(json.dumps({"format": contents.format, "version": contents.version, "sections": sections}))
        return
    checked = "" if contents.version is None else f" format {contents.version}, checksums verified"
    print(f"{file}: {contents.format}{checked}")
    for name, section in contents.sections.items():
        arrays = [leaf for leaf in flatten(section).values() if isinstance(leaf, np.ndarray)]
        numbers, size = sum(array.size for array in arrays), sum(array.nbytes for array in arrays)
        print(
            f"\n{_shown(name)}" + (f": {len(arrays):,} arrays, {numbers:,} numbers, {size:,} bytes" if arrays else "")
        )
        rows = list(_rows(section, "", args.all))
        width = max((len(path) for path, _ in rows), default=0)
        for path, text in rows:
            print(f"  {path:{width}}  {text}")


def _rows(branch: Any, prefix: str, everything: bool) -> Iterator[tuple[str, str]]:
    for name, item in entries(branch):
        path = join(prefix, _shown(name))
        if isinstance(item, np.ndarray):
            yield path, f"{item.dtype} {item.shape}"
        elif not isinstance(item, dict | list):
            text = _shown(str(item))
            yield path, text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}... ({len(text):,} characters)"
        elif name == "parameters" and not everything:
            counts = Counter(_outline(record) for _, record in entries(item))
            yield from ((path, f"{count} × {outline}") for outline, count in counts.items())
        else:
            yield from _rows(item, path, everything)


def _outline(record: Any) -> str:
    """What the states of many parameters have in common."""
    if not isinstance(record, dict) or not isinstance(record.get("state"), dict):
        return "parameter"
    names = [f"{name} {item}" if isinstance(item, int) else name for name, item in record["state"].items()]
    return _shown(f"{record.get('kind')}, version {record.get('version')}: {', '.join(names)}")


def _shown(text: str) -> str:
    """Text from the file, with control characters escaped."""
    return text if text.isprintable() else ascii(text)


def _as_json(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return {"dtype": str(item.dtype), "shape": item.shape}
    return str(item) if isinstance(item, float) and not np.isfinite(item) else item
