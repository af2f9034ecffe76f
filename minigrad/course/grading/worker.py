"""Mark one exercise: `python -m minigrad.course.grading.worker FOLDER NUMBER SECONDS RESULT`."""

import json
import os
import re
import sys
import threading
import time
import traceback
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from minigrad.course.assignments.exercises import EXERCISES, Exercise
from minigrad.course.assignments.handout import GAP
from minigrad.course.grading import engine_checks, network_checks
from minigrad.course.grading.compare import Wrong
from minigrad.course.grading.loading import load_key, load_student
from minigrad.course.grading.processes import WAIT_FACTOR, Mark

CHECKS = vars(engine_checks) | vars(network_checks)
LIBRARIES = {"minigrad", "torch", "jax", "tensorflow", "keras", "autograd", "scipy", "sklearn"}
MOST_BYTES = 2**29
LONGEST_ERROR = 300
MOST_CAUSES = 3
BARE_PARAMETER = re.compile(r"\bself\.(?:weight|bias|tokens|positions)\b(?!\.data)")


def mark(folder: Path, exercise: Exercise) -> Mark:
    """Run an exercise's check in this process."""
    key = load_key(exercise.file)
    skipped: list[BaseException] = []
    try:
        student = load_student(folder, exercise, key, skipped)
        with _without_libraries(), np.errstate(all="ignore"):
            CHECKS[f"check_{exercise.name}"](student, key)
    except (Wrong, LibraryCall) as error:
        return Mark("wrong", " ".join([str(error), *getattr(error, "__notes__", ())]))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        if isinstance(error, NotImplementedError) and str(error).startswith(f"{GAP}: exercise {exercise.number} "):
            return Mark("unwritten", f"Fill in the gap at {_place(frames, folder)}. The task is in {exercise.task}.")
        for cause in skipped[:MOST_CAUSES] if isinstance(error, NameError) else ():
            reason = _describe(cause, traceback.extract_tb(cause.__traceback__), folder)
            error.add_note(f"A statement outside the functions was skipped. {reason}")
        return Mark("crashed", " ".join([_describe(error, frames, folder), *getattr(error, "__notes__", ())]))
    return Mark("passed")


def _describe(error: BaseException, frames: traceback.StackSummary, folder: Path) -> str:
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__} at {Path(error.filename or '').name}, line {error.lineno}: {error.msg}."
    text = f"{type(error).__name__}: {str(error)[:LONGEST_ERROR].strip().rstrip('.')}".removesuffix(": ")
    if place := _place(frames, folder):
        line = next(frame.line for frame in reversed(frames) if Path(frame.filename).parent == folder)
        bare = BARE_PARAMETER.search(line or "")
        return f"At {place}: {text}." + (f" `{bare[0]}` is a Parameter, whose array is its `.data`." if bare else "")
    return f"What your code returned or defined could not be used: {text}."


def _place(frames: traceback.StackSummary, folder: Path) -> str:
    """The innermost lines of the student's files. The mistake may be in a call to code that was given."""
    own = [frame for frame in reversed(frames) if Path(frame.filename).parent == folder]
    places = dict.fromkeys(f"{Path(frame.filename).name}, line {frame.lineno}" for frame in own)
    return ", called from ".join(list(places)[:3])


class LibraryCall(BaseException):
    """Not an Exception, so that no `except Exception` in the library that was called can swallow it."""


@contextmanager
def _without_libraries() -> Iterator[None]:
    """Refuse calls into libraries that would do the exercise. To import one, say for a comparison, is allowed."""

    def watch(frame: FrameType, event: str, function: Any) -> None:
        module = str(function.__module__ if event == "c_call" else frame.f_globals.get("__name__"))
        library = module.partition(".")[0]
        if library in LIBRARIES and not module.startswith(__package__):
            raise LibraryCall(f"It calls {library}. The exercise is to write this yourself, with NumPy alone.")

    earlier = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(earlier)


def main(folder: Path, number: str, seconds: float, result: Path) -> NoReturn:
    finishing = threading.Lock()

    def finish(outcome: Mark) -> NoReturn:
        with finishing:
            result.write_text(json.dumps(outcome), encoding="ascii")
            os._exit(0)  # also if the student's code is still running

    def watchdog(main_thread: int) -> None:
        cpu_deadline, deadline = time.process_time() + seconds, time.monotonic() + WAIT_FACTOR * seconds
        late = False
        while not late and tracemalloc.get_traced_memory()[0] < MOST_BYTES:
            time.sleep(0.02)
            late = time.process_time() > cpu_deadline or time.monotonic() > deadline
        what = f"was still running after {seconds:g} s" if late else f"took more than {MOST_BYTES >> 20} MB of memory"
        place = _place(traceback.extract_stack(sys._current_frames()[main_thread]), folder)
        finish(Mark("stopped", f"It {what}{place and ', at '}{place}. Is there a loop that never ends?"))

    sys.dont_write_bytecode = True  # grading leaves the student's folder as it is
    sys.path.append(str(folder))  # for files that the student added
    tracemalloc.start()
    threading.Thread(target=watchdog, args=[threading.get_ident()], daemon=True).start()
    finish(mark(folder, next(exercise for exercise in EXERCISES if exercise.number == number)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), Path(sys.argv[4]))
