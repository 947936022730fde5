"""Draws for the ops that ONNX Runtime's optimiser fuses."""

import numpy as np

from onnx_sweep.sample import draws


def fused(ops):
    return draws(" ".join(f"com.microsoft.{op}" for op in ops.split()))


def _floats(s, *shape, optional=False):
    given = not optional or s.flip()
    s.add(s.values(shape, np.dtype(np.float32)) / np.float32(2) if given else None)
    return given


def _integers(s, low, high, shape, dtype=np.int32):
    return s.numbers.integers(low, high, shape).astype(dtype)


@fused("Gelu BiasGelu FastGelu QuickGelu")
def _gelu(s):
    shape = s.shape(1, 3, least=1)
    _floats(s, *shape)
    s.vary(alpha=[1.5])
    if s.op.endswith(("BiasGelu", "FastGelu")):
        _floats(s, shape[-1], optional=s.op.endswith("FastGelu"))


@fused("FusedMatMul")
def _matmul(s):
    s.vary(alpha=[0.5], transA=[0, 1], transB=[0, 1], transBatchA=[0, 1], transBatchB=[0, 1])
    batch = s.shape(1, 2, least=1)
    for letter, matrix in (("A", [2, 3]), ("B", [3, 4])):
        rows, columns = matrix[::-1] if s.attributes.get(f"trans{letter}") else matrix
        leading = [rows, *batch] if s.attributes.get(f"transBatch{letter}") else [*batch, rows]
        _floats(s, *leading, columns)


@fused("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _skip_norm(s):
    shape = [s.between(1, 3), s.between(1, 3), 8]
    s.vary(epsilon=[0.25])
    for each in (shape, shape[s.between(0, 1) :], [8]):
        _floats(s, *each)
    for _ in range(1 if "Simplified" in s.op else 2):
        _floats(s, 8, optional=True)


@fused("EmbedLayerNormalization")
def _embed(s):
    shape, has_segments = [s.between(1, 3), s.between(1, 5)], s.flip()
    s.vary(epsilon=[0.25], mask_index_type=[1])
    s.add(_integers(s, 0, 9, shape))
    s.add(_integers(s, 0, 2, shape) if has_segments else None)
    _floats(s, 9, 8)
    _floats(s, 6, 8)
    _floats(s, 2, 8) if has_segments else s.add(None)
    _floats(s, 8)
    _floats(s, 8)
    s.add(s.pick(None, _integers(s, 0, 2, shape)))
    s.add(s.pick(None, _integers(s, 0, 6, shape)))
    s.output_count = 3


def _key_mask(s, batch, keys):
    """Every query sees the first key."""
    mask = _integers(s, 0, 2, [batch, keys])
    mask[:, 0] = 1
    return s.pick(None, mask, _integers(s, 1, keys + 1, [batch]))


@fused("Attention")
def _attention(s):
    batch, length, past = s.between(1, 3), s.between(1, 4), s.pick(0, 0, 3)
    s.set(num_heads=2)
    s.vary(unidirectional=[0, 1], scale=[0.25], mask_filter_value=[-1000.0])
    s.vary(do_rotary=[0], past_present_share_buffer=[0], rotary_embedding_dim=[32])
    if not past:
        s.vary(qkv_hidden_sizes=[[8, 8, 4]])
    width = sum(s.attributes.get("qkv_hidden_sizes", [8] * 3))
    _floats(s, batch, length, 6)
    _floats(s, 6, width)
    s.inputs[-1].constant = True
    _floats(s, width)
    s.add(_key_mask(s, batch, past + length))
    if past:
        _floats(s, 2, batch, 2, past, 4)
        s.output_count = 2
    else:
        s.add(None)
        _floats(s, batch, 2, length, length, optional=True)


@fused("MultiHeadAttention")
def _multi_head_attention(s):
    batch, length, past = s.between(1, 3), s.between(1, 4), s.pick(0, 0, 3)
    s.set(num_heads=2)
    s.vary(unidirectional=[0, 1], scale=[0.25], mask_filter_value=[-1000.0])
    keys = length if past or s.attributes.get("unidirectional") else s.between(1, 5)
    by_heads = not past and s.pick(True, False, False)
    _floats(s, batch, length, 8)
    for _ in range(2):
        _floats(s, *([batch, 2, keys, 4] if by_heads else [batch, keys, 8]))
    _floats(s, 24, optional=True)
    s.add(_key_mask(s, batch, past + keys))
    _floats(s, batch, 2, length, past + keys, optional=True)
    if past:
        _floats(s, batch, 2, past, 4)
        _floats(s, batch, 2, past, 4)
        s.output_count = 3


def _rotation_tables(s, half):
    for _ in range(2):
        _floats(s, 12, half)
        s.inputs[-1].constant = True


@fused("RotaryEmbedding")
def _rotary_embedding(s):
    batch, length, half = s.between(1, 2), s.between(1, 4), s.pick(2, 4)
    s.vary(interleaved=[0, 1], scale=[1.0], is_packed_batching=[0])
    s.set(num_heads=3, rotary_embedding_dim=2 * half if half < 4 else s.pick(None, 0))
    _floats(s, *s.pick([batch, 3, length, 8], [batch, length, 24]))
    s.add(_integers(s, 0, 8, s.pick([1], [batch, length]), np.int64))
    _rotation_tables(s, half)


@fused("GroupQueryAttention")
def _group_query_attention(s):
    past = s.pick(0, 3, 5)
    batch, length = s.pick((1, 3), (2, 1)) if past else (s.between(1, 2), s.between(1, 4))
    s.set(num_heads=4, kv_num_heads=2)
    s.vary(scale=[0.25], local_window_size=[-1, 2], do_rotary=[0, 1], rotary_interleaved=[0, 1])
    s.vary(softcap=[0.0], smooth_softmax=[-1], qk_output=[0])
    for width in s.pick([64, 32, 32], [128, 0, 0]):
        _floats(s, batch, length, width) if width else s.add(None)
    for _ in range(2):
        _floats(s, batch, 2, past, 16) if past else s.add(None)
    # In a step of one token, the sequences may have pasts of different lengths.
    s.add((past + length - 1 - np.arange(batch) * (past > 0)).astype(np.int32))
    s.constant(past + length, np.int32)
    if s.attributes.get("do_rotary"):
        _rotation_tables(s, 8)
    s.output_count = 3
