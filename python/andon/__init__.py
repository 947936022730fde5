"""Andon compiles tensor graphs to fused kernels, and names the op where a number went bad."""

import importlib
from typing import TYPE_CHECKING, Any

from andon import arrays, ops
from andon._core import (
    DType,
    Size,
    Tensor,
    __version__,
    cache_info,
    clear_cache,
    devices,
    op_table,
    quantization_formats,
    set_log_level,
    statistics,
)
from andon.arrays import *  # noqa: F403 - It lists them in `__all__`.
from andon.dtypes import as_dtype, bf16, boolean, f16, f32, i8, i32, i64, u8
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
from andon.gguf import GgufFile, load_gguf
from andon.graph import Graph, Value
from andon.ops import *  # noqa: F403 - The generated module lists them in `__all__`.
from andon.quantization import from_blocks, from_codes, quantize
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
from andon.tracing import GradientWarning, JitFunction, jit

__all__ = [
    "CacheInfo",
    "DType",
    "Device",
    "DeviceError",
    "Error",
    "Executable",
    "FaultStep",
    "GgufFile",
    "GradientWarning",
    "Graph",
    "GuardError",
    "GuardReport",
    "IndexRangeError",
    "InputError",
    "InputTypeError",
    "InternalError",
    "JitFunction",
    "LimitError",
    "OutOfMemoryError",
    "Plan",
    "Port",
    "Profile",
    "Size",
    "Source",
    "Statistics",
    "SystemCallError",
    "Tensor",
    "Value",
    "as_dtype",
    "bf16",
    "boolean",
    "cache_info",
    "clear_cache",
    "compile",
    "devices",
    "f16",
    "f32",
    "from_blocks",
    "from_codes",
    "i8",
    "i32",
    "i64",
    "jit",
    "load_gguf",
    "load_npy",
    "load_safetensors",
    "op_table",
    "quantization_formats",
    "quantize",
    "save_npy",
    "save_safetensors",
    "set_log_level",
    "statistics",
    "u8",
]
__all__ += arrays.__all__
__all__ += ops.__all__

if TYPE_CHECKING:
    from andon import onnx, torch
else:

    def __getattr__(name: str) -> Any:
        # The front ends import their frameworks, so each is imported on its first use.
        if name in ("onnx", "torch"):
            return importlib.import_module(f"andon.{name}")
        raise AttributeError(f"module 'andon' has no attribute {name!r}")
