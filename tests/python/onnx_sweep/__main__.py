"""The long form: `python -m onnx_sweep`, from tests/python."""

import argparse
import collections
import sys

import andon
import andon.onnx
from onnx_sweep.compare import compare, draw, opsets

parser = argparse.ArgumentParser(description="Tries each op at each opset against its peers.")
parser.add_argument("ops", nargs="*", default=andon.onnx.supported_ops())
parser.add_argument("--samples", type=int, default=10, help="for each op and opset")
parser.add_argument("--seed", type=int, default=0, help="the first sample's")
parser.add_argument("--device", default="reference")
parser.add_argument("--verbose", action="store_true", help="list what the peers don't settle")
arguments = parser.parse_args()

outcomes = collections.Counter()
for op in arguments.ops:
    for opset in opsets(op):
        for seed in range(arguments.seed, arguments.seed + arguments.samples):
            sample = draw(op, opset, seed)
            try:
                peer = compare(sample, arguments.device)
                outcomes[f"agree with {peer}" if peer else "have no peer"] += 1
                if arguments.verbose and (peer is None or "against" in peer):
                    print(f"[{peer}] {sample}")
            except (AssertionError, andon.Error) as error:
                outcomes["differ"] += 1
                print(f"{sample}\n    {error}", flush=True)
print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
sys.exit(outcomes["differ"] > 0)
