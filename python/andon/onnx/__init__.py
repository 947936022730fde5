"""Imports ONNX models. It needs the `onnx` package: `pip install andon[onnx]`."""

from andon.onnx.backend import Backend
from andon.onnx.errors import UnsupportedError
from andon.onnx.importer import load, supported_ops
