"""Andon as a backend of `torch.compile`, and as a PyTorch device."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from andon.torch.compiler import backend
from andon.torch.eager import device
from andon.torch.notices import Explanation, FallbackError, FallbackWarning, explaining, reports


def explain(
    model: Callable[..., Any],
    *inputs: Any,
    options: Mapping[str, Any] | None = None,
    **named_inputs: Any,
) -> Explanation:
    """Compiles the model, calls it once, and tells which kernels ran and which ops fell back."""
    compiled = torch.compile(model, backend=backend, options=dict(options) if options else None)
    with explaining() as explanation:
        compiled(*inputs, **named_inputs)
    return explanation
