# docs/command-line.md:96
from pathlib import Path
from minigrad.cli import main

Path("net.py").write_text("""
import math
from minigrad import nn

def build(input_shape, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), 64), nn.GELU(), nn.Linear(64, outputs))
""")
# The same as `minigrad train digits ...` in a shell.
assert main("train digits --model net.py:build --epochs 2 --backend numpy --out mine".split()) == 0
assert main("evaluate mine digits --backend numpy".split()) == 0
