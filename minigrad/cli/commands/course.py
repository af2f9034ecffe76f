"""Write the course's notebooks and assignments into a folder."""

import argparse
import os

from minigrad.errors import FileError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="files that are already there are kept as they are")
    parser.add_argument("--solutions", action="store_true", help="write the key, with every exercise solved")


def run(args: argparse.Namespace) -> None:
    from minigrad.course.assignments.handout import assignments
    from minigrad.course.notebooks import notebooks
    from minigrad.records.atomic import as_path, write_atomic

    folder = as_path(args.folder)
    parts = {"notebooks": notebooks(args.solutions), "assignments": assignments(args.solutions)}
    files = {folder / part / name: text.encode() for part, texts in parts.items() for name, text in texts.items()}
    missing = [path for path in files if not os.path.lexists(path)]
    same = [path for path, data in files.items() if path.is_file() and path.read_bytes() == data]
    changed = [path for path in files if path not in missing + same]
    if args.solutions and changed:
        raise FileError(f"{changed[0]} is already there, and differs from the key. Write the key to a new folder.")
    for path in (folder, *(folder / part for part in parts)):
        if os.path.lexists(path) and not path.is_dir():
            raise FileError(f"{path} is a file. The course needs a folder there.")

    for path in missing:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, files[path])
    for path in changed:
        print(f"Kept your {path}")
    print(f"Wrote {len(missing)} of the course's {len(files)} files to {folder}.")
    print(f"The chapters are in {folder / 'notebooks'}. For the assignments, read {folder / 'assignments/README.md'}.")
