"""Andon beside other libraries that bring their own LLVM."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "order",
    [
        "andon lavapipe llvmlite vulkan",
        "llvmlite lavapipe andon vulkan",
        pytest.param("andon llvmlite torch backend", marks=pytest.mark.full),
    ],
)
def test_each_library_compiles_and_runs_in_any_order(order):
    script = Path(__file__).with_name("import_order.py")
    environment = {**os.environ, "ANDON_CACHE_DIR": "off"}
    subprocess.run([sys.executable, script, *order.split()], env=environment, check=True)


def test_importing_andon_imports_no_framework():
    code = "import andon, sys; assert not {'torch', 'onnx', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
