"""`python -m bench large`: steps of a ResNet and a transformer beside PyTorch, in float32 and with bfloat16."""

import argparse
import sys

from minigrad.backend.info import describe

from . import report
from .contest import BenchError, race, started
from .workloads import LARGE

FLOAT32, BFLOAT16 = ("cpu", "torch"), ("cpu-bfloat16", "torch-autocast")
PRODUCT = 2048


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("minigrad bench large", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(LARGE), help=" or ".join(LARGE))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args(argv)
    if args.rounds < 1 or not set(args.names) <= LARGE.keys():
        raise BenchError(f"--rounds must be at least 1, and the cases are: {', '.join(LARGE)}.")

    native = describe().get("bfloat16_products") == "native"
    pairs = [FLOAT32, BFLOAT16] if native else [FLOAT32]
    notes = [] if native else ["Bfloat16 products do not run on an instruction here, so they were not timed."]
    rows = []
    with started([name for pair in pairs for name in pair], notes) as contestants:
        for case in args.names:
            print(f"timing {case}", file=sys.stderr)
            seconds = {who: times[0] for who, times in race(case, contestants, args.rounds, 0).items()}
            row = {"ms": case, **{name: f"{1e3 * time:.0f}" for name, time in seconds.items()}}
            for ours, peer in pairs:
                if peer in seconds:
                    row[f"{peer} / ours"] = f"{seconds[peer] / seconds[ours]:.2f}"
            rows.append(row)
        # Much of a lead on dense models is in the products, and PyTorch's are not equally fast on every make of CPU.
        rates = {"NumPy": contestants[0].ask("product_rate", PRODUCT, True)}
        rates |= {each.name: each.ask("product_rate", PRODUCT, False) for each in contestants}
    notes.append(
        f"GFLOP/s of a product of {PRODUCT} rows and columns: "
        + ", ".join(f"{n} {r / 1e9:.0f}" for n, r in rates.items())
    )
    report.show_rows(rows, report.machine("cpu"), notes)
