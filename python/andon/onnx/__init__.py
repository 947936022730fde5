"""Imports ONNX models. It needs the `onnx` package."""

from andon.onnx.backend import Backend
from andon.onnx.errors import UnsupportedError
from andon.onnx.importer import load, supported_ops
