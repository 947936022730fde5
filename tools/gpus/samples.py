"""The graphs that ./dev gpus compiles: every skeleton, and each of its main methods.

`batch` is 4 and `seq` is 512. A weight whose name starts with a block format's is quantised, and a
sample whose name ends in `_i8` has that precision.
"""


def graph(result: str, **ports: str) -> str:
    lines = [
        f"{'weight' if name.startswith(('q4_0', 'q8_0')) else 'input'} {name}: {kind}"
        for name, kind in ports.items()
    ]
    return "\n".join([*lines, f"y = {result}", "output y", ""])


def product(dtype: str, m: int | str, n: int, k: int) -> str:
    return graph("matmul(a, b)", a=f"{dtype}[{m}, {k}]", b=f"{dtype}[{k}, {n}]")


def linear(rows: int | str, weight: str) -> str:
    ports = {"x": f"f16[{rows}, 2048]", weight: "f16[2048, 2048]"}
    return graph(f"matmul(x, transpose({weight}))", **ports)


def attention(dtype: str, queries: int | str, keys: int | str, depth: int) -> str:
    cache = f"{dtype}[8, {keys}, {depth}]"
    return graph(
        "attention(q, k, v, causal=true)", q=f"{dtype}[32, {queries}, {depth}]", k=cache, v=cache
    )


def convolution(dtype: str) -> str:
    return graph(
        "relu(conv(x, w, padding=1))", x=f"{dtype}[8, 64, 56, 56]", w=f"{dtype}[128, 64, 3, 3]"
    )


# The same kernels as the self-test's, which stops at its first wrong answer on a shim.
SELF_TEST = {
    "self_test_product": graph(
        "matmul(a, transpose(b), dtype=f32)", a="f16[72, 64]", b="f16[88, 64]"
    ),
    "self_test_attention": graph(
        "attention(q, k, v, scale=1.0)", q="f16[72, 64]", k="f16[88, 64]", v="f16[88, 64]"
    ),
}

SAMPLES = {
    "map": graph("gelu(add(x, b))", x="f16[seq, 4096]", b="f16[4096]"),
    "transpose": graph("exp(transpose(x))", x="f32[2048, 2048]"),
    "softmax": graph("softmax(x, axis=-1)", x="f32[4096, seq]"),
    "long_softmax": graph("softmax(x, axis=-1)", x="f32[64, 32000]"),
    "layer_norm": graph("layer_norm(x, w, b)", x="f16[seq, 4096]", w="f16[4096]", b="f16[4096]"),
    "column_sum": graph("sum(x, axis=0)", x="f32[8192, 1024]"),
    "scan": graph("cumsum(x, axis=-1)", x="f32[16, 100000]"),
    "sort": graph("sort(x)", x="f32[4, 32000]"),
    "top_k": graph("top_k(x, k=40)", x="f32[1, 32000]"),
    "scatter": graph(
        "scatter_add(x, i, v, axis=0)", x="f32[4096, 64]", i="i32[8192, 64]", v="f32[8192, 64]"
    ),
    "product_f32": product("f32", 2048, 2048, 2048),
    "product_f16": product("f16", 2048, 2048, 2048),
    "product_bf16": product("bf16", "seq", 1000, 1000),
    "long_product": product("f32", 256, 256, 65536),
    "skinny_product": product("f16", 4, 4096, 4096),
    "matvec": linear(1, "w"),
    "matvec_q4": linear(1, "q4_0"),
    "matvec_q8_i8": linear(1, "q8_0"),
    "product_q4": linear("seq", "q4_0"),
    "product_q8": linear(2048, "q8_0"),
    "attention_f32": attention("f32", "seq", "seq", 64),
    "attention_f16": attention("f16", 2048, 2048, 64),
    "deep_attention": attention("f16", "seq", "seq", 128),
    "decode_attention": attention("f16", 1, "seq", 128),
    "recomputed_scores": graph(
        "matmul(transpose(exp(sub(matmul(q, transpose(k)), m))), g)",
        q="f16[8, 1024, 64]",
        k="f16[8, 1024, 64]",
        m="f16[8, 1024, 1]",
        g="f16[8, 1024, 64]",
    ),
    "conv_f32": convolution("f32"),
    "conv_f16": convolution("f16"),
    "max_pool": graph("max_pool(x, kernel_size=3, stride=2, padding=1)", x="f16[8, 64, 112, 112]"),
}
