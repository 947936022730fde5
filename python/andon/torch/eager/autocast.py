"""Autocast on the device."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from andon.torch import storage
from andon.torch.eager.private import is_dispatched, without_autocast

aten = torch.ops.aten

#: The ops that matrix units run.
_NARROW = """_convolution addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d conv_transpose1d
    conv_transpose2d conv_transpose3d convolution einsum gru_cell linalg_multi_dot linalg_vecdot
    linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention"""
#: Those whose results need the range or the digits of f32.
_WIDE = """acos asin binary_cross_entropy binary_cross_entropy_with_logits cdist cosh
    cosine_embedding_loss cosine_similarity cross_entropy_loss cumprod cumsum dist erfinv exp expm1
    group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm linalg_matrix_norm
    linalg_vector_norm log log10 log1p log2 log_softmax logsumexp margin_ranking_loss mse_loss
    multi_margin_loss multilabel_margin_loss native_layer_norm nll_loss nll_loss2d norm pdist
    poisson_nll_loss pow prod reciprocal renorm rsqrt sinh smooth_l1_loss soft_margin_loss softmax
    softplus sum tan triplet_margin_loss"""
#: Those that refuse operands of different types, and get the widest.
_WIDEST = "bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"


def _is_cast(value: Any) -> bool:
    return storage.is_on_device(value) and value.is_floating_point()


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list | tuple):
        return [_cast(each, dtype) for each in value]
    return value.to(dtype) if _is_cast(value) else value


def _kernel(op: Any, choose: Callable[[Any], torch.dtype]) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with without_autocast():
            dtype = choose(args)
            return op(*_cast(args, dtype), **{name: _cast(x, dtype) for name, x in kwargs.items()})

    return kernel


def _narrow(args: Any) -> torch.dtype:
    return torch.get_autocast_dtype(storage.NAME)


def _widest(args: Any) -> torch.dtype:
    types = {each.dtype for each in args if _is_cast(each)}
    return types.pop() if len(types) == 1 else torch.float32


def kernels() -> Iterator[tuple[Any, Callable[..., Any]]]:
    for names, choose in ((_NARROW, _narrow), (_WIDE, lambda _: torch.float32), (_WIDEST, _widest)):
        for packet in (getattr(aten, name) for name in names.split()):
            for op in (getattr(packet, overload) for overload in packet.overloads()):
                takes_tensors = any("Tensor" in str(each.type) for each in op._schema.arguments)
                if takes_tensors and not op._schema.is_mutable and is_dispatched(op):
                    yield op, _kernel(op, choose)
