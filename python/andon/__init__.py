"""Andon compiles tensor graphs to fused kernels, and names the op where a number went bad."""

import importlib
from typing import TYPE_CHECKING, Any

from andon._core import (
    DType,
    Size,
    Tensor,
    __version__,
    cache_info,
    clear_cache,
    devices,
    op_table,
    set_log_level,
    statistics,
)
from andon.dtypes import as_dtype, bf16, boolean, f16, f32, i32, i64
from andon.errors import (
    DeviceError,
    Error,
    GuardError,
    IndexRangeError,
    InputError,
    InputTypeError,
    InternalError,
    LimitError,
    OutOfMemoryError,
    SystemCallError,
)
from andon.executable import Executable, compile
from andon.files import load_npy, load_safetensors, save_npy, save_safetensors
from andon.graph import Graph, Value
from andon.ops import (
    abs,
    add,
    all,
    any,
    argmax,
    attention,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    broadcast_to,
    cast,
    ceil,
    concat,
    cos,
    cumsum,
    div,
    eq,
    erf,
    exp,
    exp_sub,
    floor,
    floor_div,
    ge,
    gelu,
    gemm,
    gt,
    guard,
    isinf,
    isnan,
    layer_norm,
    le,
    log,
    log_softmax,
    logical_and,
    logical_not,
    logical_or,
    lt,
    matmul,
    max,
    maximum,
    mean,
    min,
    minimum,
    mod,
    mul,
    narrow,
    ne,
    neg,
    normalize,
    pow,
    relu,
    reshape,
    rms_norm,
    round,
    rsqrt,
    sigmoid,
    silu,
    sin,
    slice,
    softmax,
    sqrt,
    sub,
    sum,
    take,
    take_along_axis,
    tanh,
    transpose,
    trunc,
    where,
)
from andon.records import (
    CacheInfo,
    Device,
    FaultStep,
    GuardReport,
    Plan,
    Port,
    Profile,
    Source,
    Statistics,
)
from andon.tracing import JitFunction, jit

if TYPE_CHECKING:
    from andon import onnx, torch
else:

    def __getattr__(name: str) -> Any:
        # The front ends import their frameworks, so each waits for its first use.
        if name in ("onnx", "torch"):
            return importlib.import_module(f"andon.{name}")
        raise AttributeError(f"module 'andon' has no attribute {name!r}")
