"""Run a script with the emulator in place of a GPU: `python -m tests.docs.emulate 15-kernels.py`."""

import argparse
import runpy

import pytest

from tests.kernels.cuda import stand_in

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run a script with the CUDA emulator in place of a GPU.")
    parser.add_argument("script")
    try:
        with stand_in.installed() as device:
            device.guard = True
            runpy.run_path(parser.parse_args().script, run_name="__main__")
    except pytest.skip.Exception as missing:
        parser.error(f"the emulator {missing.msg}")
