"""Running the command line in this process."""

import contextlib
import csv
import io
import json
from typing import NamedTuple

from minigrad.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out.splitlines()[-1])

    @property
    def rows(self):
        return list(csv.reader(io.StringIO(self.out)))


def attempt(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(list(map(str, arguments)))
    return Result(status, out.getvalue(), err.getvalue())


def succeed(command, *arguments):
    """Run on the numpy backend, which compiles nothing, unless the arguments name another."""
    result = attempt(command, "--backend", "numpy", *arguments)
    assert result.status == 0, result.err
    return result


def refusal(command, *arguments):
    """The message of a command that must fail on its input."""
    result = attempt(command, "--backend", "numpy", *arguments)
    assert result.status == 2 and "Traceback" not in result.err, result
    return result.err
