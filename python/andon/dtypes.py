"""Element types."""

from typing import Any

from andon._core import DType
from andon.errors import InputTypeError

f32 = DType.f32
f16 = DType.f16
bf16 = DType.bf16
i32 = DType.i32
i64 = DType.i64
i8 = DType.i8
u8 = DType.u8
boolean = DType.bool

_BY_NAME = {
    **DType.__members__,
    "float32": f32,
    "float16": f16,
    "bfloat16": bf16,
    "int32": i32,
    "int64": i64,
    "int8": i8,
    "uint8": u8,
}


def is_float(dtype: DType) -> bool:
    return dtype in (f32, f16, bf16)


def is_byte(dtype: DType) -> bool:
    return dtype in (i8, u8)


def as_dtype(dtype: Any) -> DType:
    """The DType for one of Andon's, NumPy's or PyTorch's types, or for its name."""
    if isinstance(dtype, DType):
        return dtype
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in _BY_NAME:
        raise InputTypeError(f"dtype {name} is not one of {', '.join(DType.__members__)}")
    return _BY_NAME[name]
