"""What setup.cfg lists is what a wheel gets."""

import configparser
from fnmatch import fnmatch
from pathlib import Path

import minigrad

ROOT = Path(__file__).parents[1]
SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg", encoding="utf-8")
FILES = [
    path.relative_to(ROOT)
    for folder in ("minigrad", "kernels", "bench")
    for path in (ROOT / folder).rglob("*.*")
    if "__pycache__" not in path.parts
]


def test_every_package_is_listed():
    found = {".".join(path.parent.parts) for path in FILES}
    named = {name if name.startswith("minigrad") else f"minigrad.{name}" for name in found}
    assert named == set(SETUP["options"]["packages"].split())


def test_every_data_file_is_shipped():
    patterns = ["*.py", *SETUP["options.package_data"]["*"].replace(",", " ").split()]
    assert [path for path in FILES if not any(fnmatch(path.name, pattern) for pattern in patterns)] == []


def test_the_version_is_the_same_in_both_places():
    assert SETUP["metadata"]["version"] == minigrad.__version__
