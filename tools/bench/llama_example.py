"""examples/generate.py, as a module that benchmarks can use."""

import runpy
import sys
import types
from pathlib import Path

_EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
sys.path.append(str(_EXAMPLES))  # For the modules that it imports.
example = types.SimpleNamespace(**runpy.run_path(str(_EXAMPLES / "generate.py")))
