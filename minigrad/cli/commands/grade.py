"""Mark the course's assignments. This runs the code in the folder."""

import argparse
import shutil
import textwrap

from minigrad.cli.options import add_json, positive, print_json
from minigrad.errors import ConfigError, MissingFileError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a folder that `minigrad course` wrote, or its `assignments`")
    parser.add_argument("--only", nargs="+", metavar="N", help="mark only these assignments (2) or exercises (2.3)")
    parser.add_argument("--timeout", type=positive, default=20, metavar="S", help="CPU seconds each (default: 20)")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    from minigrad.course.assignments.exercises import EXERCISES
    from minigrad.course.grading.processes import grade
    from minigrad.records.atomic import as_path

    given = as_path(args.folder)
    if given.is_file():
        raise MissingFileError(f"{given} is a file. Give its folder, and choose exercises with `--only`.")
    folder = next((path for path in (given, given / "assignments") if (path / "engine.py").is_file()), None)
    if folder is None:
        raise MissingFileError(f"{given} has no engine.py. `minigrad course DIR` writes the assignments.")
    wanted = args.only or [exercise.number for exercise in EXERCISES]
    if unknown := set(wanted) - {name for exercise in EXERCISES for name in (exercise.number, exercise.assignment)}:
        numbers = ", ".join(exercise.number for exercise in EXERCISES)
        raise ConfigError(f"There is no assignment or exercise {min(unknown)}. The exercises are {numbers}.")
    exercises = [exercise for exercise in EXERCISES if exercise.number in wanted or exercise.assignment in wanted]

    rows = []
    width = max(min(shutil.get_terminal_size().columns, 100), 40)
    for exercise, mark in zip(exercises, grade(folder, exercises, args.timeout), strict=True):
        print(f"{exercise.number} {exercise.name:15} {mark.status}", flush=True)
        if mark.message:
            print(textwrap.fill(mark.message, width, initial_indent="    ", subsequent_indent="    "))
        rows.append({"number": exercise.number, "name": exercise.name, **mark._asdict()})
    passed = sum(row["status"] == "passed" for row in rows)
    print(f"{passed} of {len(rows)} passed.")
    if args.json:
        print_json({"passed": passed, "total": len(rows), "exercises": rows})
    if passed < len(rows):
        raise SystemExit(1)
