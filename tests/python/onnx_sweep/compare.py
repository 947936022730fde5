"""Runs a sample in each form, and compares it with its peers."""

import contextlib
import copy
import warnings

import numpy as np
import onnx
import onnx.reference
import onnxruntime
from onnx.reference.op_run import OpRun

import andon
import andon.onnx
from andon.onnx.known import widened
from andon.onnx.schemas import FIRST_OPSET, LAST_OPSET
from onnx_sweep import (  # noqa: F401 - They fill DRAWS.
    arithmetic,
    fused,
    images,
    layers,
    movement,
    quantization,
)
from onnx_sweep.sample import DRAWS, Sample, schema_of


def opsets(op):
    """Those that Andon claims, that the installed onnx knows, and that have the op."""
    last = min(LAST_OPSET, onnx.defs.onnx_opset_version())
    if "." in op:
        return [last]  # An op of another domain doesn't depend on ONNX's opset.
    # ScatterElements and Resize took their places, and the checker refuses them from then on.
    last = {"Scatter": 10, "Upsample": 9}.get(op, last)
    return [opset for opset in range(FIRST_OPSET, last + 1) if onnx.defs.has(op, opset)]


def draw(op, opset, seed):
    sample = Sample(op, opset, seed)
    DRAWS[op](sample)
    return sample


def _onnx_runtime(model, feeds):
    fragile = ("Einsum", "LpNormalization", "OneHot", "ReduceLogSum")
    if model.graph.node[0].op_type in fragile and any(x.size == 0 for x in feeds.values()):
        raise NotImplementedError("ONNX Runtime 1.24 crashes on this op's empty inputs")
    # It lags behind onnx's opsets, so it is given the first one in which the op is the same.
    model = copy.deepcopy(model)
    opset, node = model.opset_import[0], model.graph.node[0]
    schema = schema_of(f"{node.domain}.{node.op_type}".lstrip("."), opset.version)
    opset.version = opset.version if opset.version <= 25 else max(schema.since_version, FIRST_OPSET)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


class QLinearMatMul(OpRun):
    """As the standard has it. The evaluator's own wraps around where it should saturate."""

    def _run(self, a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero):
        product = (a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)
        codes = np.rint(product * (a_scale * b_scale / y_scale)) + y_zero
        limits = np.iinfo(y_zero.dtype)
        return (np.clip(codes, limits.min, limits.max).astype(y_zero.dtype).reshape(product.shape),)


def _reference_evaluator(model, feeds):
    with warnings.catch_warnings(action="ignore"):
        return onnx.reference.ReferenceEvaluator(model, new_ops=[QLinearMatMul]).run(None, feeds)


_PEERS = {"ONNX Runtime": _onnx_runtime, "the reference evaluator": _reference_evaluator}


def _andon(model, feeds, device):
    graph = andon.onnx.load(model)
    feeds = {name: widened(array) for name, array in feeds.items()}
    results = andon.compile(graph, device=device, guard="off")(feeds)
    return [np.asarray(result) for result in results.values()]


def _difference(results, expected, halves):
    """Integers must be equal. With `halves`, the peer may have computed in f16."""
    for ours, theirs in zip(results, map(np.asarray, expected), strict=False):
        ours, theirs = widened(ours), widened(theirs)
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"{ours.dtype}{ours.shape}, and not {theirs.dtype}{theirs.shape}"
        if ours.dtype.kind == "f":
            scale = np.max(abs(theirs[np.isfinite(theirs)]).astype(float), initial=1)
            tolerance = 4e-3 if halves else 2e-5
            same = np.isclose(ours.astype(float), theirs, 0, tolerance * scale, equal_nan=True)
        else:
            same = ours == theirs
        if not np.all(same):
            return f"{ours[~same][:4]}, and not {theirs[~same][:4]}"
    return None


def _other_forms(sample, device):
    """The results with constant inputs, which may be folded, and with dynamic axes."""
    yield "constant", _andon(sample.model(feeds={}), {}, device)
    feeds = sample.feeds()
    # These can't be imported without knowing a size, as the manual says.
    needs_sizes = sample.op in ("ReduceProd", "Resize", "Squeeze", "Upsample")
    with contextlib.suppress(*[andon.onnx.UnsupportedError] * needs_sizes):
        # Equal sizes share a name here, so that they are proved equal at import.
        shared = sample.model(lambda _, size: 1 if size == 1 and sample.broadcasts else f"n{size}")
        yield "shared names", _andon(shared, feeds, device)
    distinct = sample.model(lambda name, _: name)
    if needs_sizes or sample.broadcasts:
        yield "backend", andon.onnx.Backend.using(device=device).run_model(distinct, feeds)
    else:
        yield "distinct names", _andon(distinct, feeds, device)


def compare(sample, device):
    """Gives the peer that agrees, or None if neither runs the sample. Asserts on a difference."""
    model, feeds = sample.model(), sample.feeds()
    halves = any(given and given.array.dtype == np.float16 for given in sample.inputs)
    try:
        results = _andon(model, feeds, device)
    except andon.Error as error:
        results = error
    differences, agreeing = [], None
    for peer, run in _PEERS.items():
        try:
            expected = run(model, feeds)
        except Exception:  # Each lacks some versions and types, and has many kinds of error.
            continue
        failed = isinstance(results, Exception)
        if not (difference := results if failed else _difference(results, expected, halves)):
            agreeing = f"{peer} against ONNX Runtime" if differences else peer
            break
        differences.append(f"against {peer}: {difference}")
    assert agreeing or not differences, "; ".join(differences)
    if not isinstance(results, Exception):
        for form, others in _other_forms(sample, device):
            difference = _difference(others, results, halves)
            assert difference is None, f"{form} against fixed: {difference}"
    return agreeing
