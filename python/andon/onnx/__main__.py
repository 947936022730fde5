"""Converts an ONNX model to a .andon graph and a .safetensors file of its weights."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import andon
from andon.onnx import load


def _shape(argument: str) -> tuple[str, list[str]]:
    name, equals, sizes = argument.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected INPUT=SIZE,SIZE,..., found {argument!r}")
    return name, [size for size in sizes.split(",") if size]


def _value(argument: str) -> tuple[str, Any]:
    name, _, value = argument.rpartition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected INPUT=JSON, found {argument!r}") from None


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m andon.onnx", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path(),
        metavar="DIR",
        help="the folder for both files, which are named after the model",
    )
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="INPUT=1,seq",
        help="fixes or renames an input's dynamic axes",
    )
    parser.add_argument(
        "--value",
        type=_value,
        action="append",
        default=[],
        metavar="INPUT=[2,3]",
        help="turns an input into a constant",
    )
    options = parser.parse_args(arguments)
    text = options.output / f"{options.model.stem}.andon"
    weights = text.with_suffix(".safetensors")
    try:
        graph = load(options.model, shapes=dict(options.shape), values=dict(options.value))
        # A checkpoint of the same name often lies beside the model, and is not ours to replace.
        if weights.exists() and not text.exists():
            raise andon.InputError(f"{weights} exists already; choose another folder with -o")
        options.output.mkdir(parents=True, exist_ok=True)
        andon.save_safetensors(weights, graph.weight_values)
        graph.save(text)
    except (andon.Error, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2 if isinstance(error, andon.InputError | andon.LimitError) else 1
    print(f"wrote {text} and {weights}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
