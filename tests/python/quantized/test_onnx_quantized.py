"""Quantised ONNX models: their weights stay quantised, and their integer products are exact."""

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import andon
import andon.onnx

INT4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)


def model(text, **initialisers):
    proto = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>\n{text}'
    )
    arrays = {name: np.asarray(array) for name, array in initialisers.items()}
    proto.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in arrays.items())
    return proto


def codes(shape, dtype=np.int8, seed=0):
    low, high = (-8, 8) if dtype == INT4 else (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def reals(*shape):
    return np.random.default_rng(len(shape)).uniform(0.5, 2, shape).astype(np.float32)


def stored(graph):
    """Each weight's block format, or else its type, with its shape."""
    return [(w.quantization or w.dtype.name, w.shape) for w in graph.weight_values.values()]


def expect_like_the_standard(proto, device, source=None, **inputs):
    graph = andon.onnx.load(source or proto)
    results = andon.compile(graph, device=device)(inputs).values()
    expected = onnx.reference.ReferenceEvaluator(proto).run(None, inputs)
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 0, 1e-5 * abs(theirs).max(), strict=True)
    return graph


@pytest.mark.parametrize(
    ("attributes", "scales", "dtype", "expected"),
    [
        ("", (), np.uint8, ("u8_g70", (24, 70))),
        ("<axis=1>", (24,), np.int8, ("u8_g70", (24, 70))),
        ("<axis=0, block_size=32>", (3, 24), INT4, ("u4_g32", (24, 70))),
        # These scales change along the sum with each element, so the codes stay a plain weight.
        ("<axis=0>", (70,), np.int8, ("i8", (70, 24))),
        ("<axis=1, block_size=8>", (70, 3), INT4, ("i8", (70, 24))),
    ],
)
def test_a_product_reads_codes_and_no_float_copy(device, attributes, scales, dtype, expected):
    proto = model(
        f"""g (float[m, 70] x) => (float[m, 24] y) {{
            w = DequantizeLinear{attributes}(q, s, z)
            y = MatMul(x, w)
        }}""",
        q=codes((70, 24), dtype),
        s=reals(*scales),
        z=codes(scales, dtype, 1),
    )
    weights = stored(expect_like_the_standard(proto, device, x=reals(5, 70)))
    assert [weight for weight in weights if np.prod(weight[1]) == 70 * 24] == [expected]


def test_a_gather_and_products_share_one_tied_weight(device):
    proto = model(
        """g (int64[m] ids) => (float[m, 50] y, float[m, 50] z) {
            table = DequantizeLinear<axis=1, block_size=16>(q, s)
            again = DequantizeLinear<axis=1, block_size=16>(q, s)
            x = Gather(table, ids)
            head = Transpose(again)
            y = MatMul(x, head)
            z = Gemm<transB=1>(x, table)
        }""",
        q=codes((50, 32), INT4),
        s=reals(50, 2),
    )
    graph = expect_like_the_standard(proto, device, ids=np.array([3, 49, -1, 0]))
    assert stored(graph) == [("u4_g16", (50, 32))]


def test_a_convolution_reads_its_filters_as_quantised_rows(device):
    proto = model(
        """g (float[1, 4, 5, 5] x) => (float[1, 6, 3, 3] y) {
            w = DequantizeLinear<axis=0>(q, s)
            y = Conv(x, w)
        }""",
        q=codes((6, 4, 3, 3)),
        s=reals(6),
    )
    graph = expect_like_the_standard(proto, device, x=reals(1, 4, 5, 5))
    assert stored(graph) == [("u8_g36", (6, 36))]


def test_four_bit_codes_load_from_an_external_file(tmp_path):
    text = "g (float[2, 5] x) => (float[2, 3] y) { w = DequantizeLinear(q, s)\n y = MatMul(x, w) }"
    proto, saved = (model(text, q=codes((5, 3), INT4), s=reals()) for _ in range(2))
    onnx.save(saved, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    expect_like_the_standard(proto, "cpu", tmp_path / "m.onnx", x=reals(2, 5))


@pytest.mark.parametrize("form", ["a weight", "an input", "an input of named depth"])
@pytest.mark.parametrize("rows", [1, 37])
def test_an_integer_product_is_exact_far_beyond_the_digits_of_f32(device, form, rows):
    depth = 3001
    a, b = codes((rows, depth), np.uint8), codes((depth, 20), np.uint8, 1)
    # The first row and columns have the largest sums that there are, and odd terms.
    a[0], a[0, ::7], b[:, :2], b[::5, 1] = 0, 1, 255, 254
    a_zero, b_zero = np.uint8(255), np.minimum(codes(20, np.uint8, 2), 9 * (np.arange(20) > 1))
    b_zero = b_zero.astype(np.uint8)
    k = "k" if "named" in form else depth
    given, declared = ({}, "") if form == "a weight" else ({"b": b}, f", uint8[{k}, 20] b")
    proto = model(
        f"""g (uint8[m, {k}] a, uint8 a_zero{declared}) => (int32[m, 20] y) {{
            y = MatMulInteger(a, b, a_zero, b_zero)
        }}""",
        b_zero=b_zero,
        **({} if given else {"b": b}),
    )
    y = andon.compile(andon.onnx.load(proto), device=device)(a=a, a_zero=a_zero, **given)["y"]
    expected = (a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)
    assert abs(expected).max() > 2**27
    np.testing.assert_array_equal(y, expected.astype(np.int32), strict=True)


@pytest.mark.parametrize("rows", [1, 37])
def test_a_weight_near_its_zero_point_is_one_piece_and_still_exact(device, rows):
    a = np.where(codes((rows, 8192)) > 100, 126, 127).astype(np.int8)
    b = (250 + codes((8192, 20), np.uint8) % 6).astype(np.uint8)
    text = 'g (int8[m, 8192] a) => (int32[m, 20] y) { y = MatMulInteger(a, b, "", z) }'
    graph = andon.onnx.load(model(text, b=b, z=np.uint8(249)))
    assert stored(graph) == [("u8_g8192", (20, 8192))]
    expected = a.astype(np.int32) @ (b.astype(np.int32) - 249)
    np.testing.assert_array_equal(andon.compile(graph, device=device)(a=a)["y"], expected)


def test_a_nan_that_is_quantised_trips_a_guard(device):
    proto = model("""g (float[4] x) => (uint8[4] y) {
        [root] r = Sqrt(x)
        y, scale, zero = DynamicQuantizeLinear(r)
    }""")
    with pytest.raises(andon.GuardError, match="root"):
        andon.compile(andon.onnx.load(proto), device=device)(x=np.float32([1, 4, -1, 0]))


def test_four_bit_values_are_bytes_in_the_graph_and_int4_in_the_backend():
    proto = model(
        "g (float[3] x) => (int4[3] y) { y = QuantizeLinear(x, s, z) }",
        s=np.float32(2),
        z=np.array(1, INT4),
    )
    x = np.float32([-100, 5, 100])
    y = andon.compile(andon.onnx.load(proto))(x=x)["y"]
    np.testing.assert_array_equal(y, np.int8([-8, 3, 7]), strict=True)
    assert andon.onnx.Backend.run_model(proto, [x])[0].dtype == INT4
    with pytest.raises(andon.onnx.UnsupportedError, match="the type INT4"):
        andon.onnx.load(model("g (int4[2, 3] x) => (int4[3, 2] y) { y = Transpose(x) }"))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("DequantizeLinear<axis=0>(q, s)", r"scales have the shape \[3\], and must have \[32\]"),
        ("DequantizeLinear<axis=1>(q, s, s)", "the zero point is float32"),
        ("MatMulInteger(q, q)", "inner sizes differ"),
        ("com.microsoft.MatMulNBits<K=32, N=3, block_size=32>(x, q, s)", "96 bytes of codes"),
        ("com.microsoft.MatMulNBits<K=32, N=3, block_size=24>(x, q, s)", "a power of two"),
        ("com.microsoft.MatMulNBits<K=32, N=3, block_size=32, bits=3>(x, q, s)", "of 3 bits"),
    ],
)
def test_a_wrong_node_is_named_with_its_cause(node, message):
    text = f"g (float[2, 32] x) => (float y) {{ y = {node} }}"
    with pytest.raises(andon.InputError, match=message):
        andon.onnx.load(model(text, q=codes((32, 3), np.uint8), s=reals(3)))


@pytest.mark.parametrize("symmetric", [True, False])
def test_a_model_from_onnx_runtimes_own_quantiser_matches(device, symmetric):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    numbers = np.random.default_rng(0)
    proto = model(
        """g (float[b, m, 96] x) => (float[b, m, 40] y) {
            h = MatMul(x, up)
            r = Tanh(h)
            y = MatMul(r, down)
        }""",
        up=numbers.standard_normal((96, 200), np.float32) / 8,
        down=numbers.standard_normal((200, 40), np.float32),
    )
    quantiser = MatMulNBitsQuantizer(proto, block_size=32, is_symmetric=symmetric)
    quantiser.process()
    proto = quantiser.model.model
    graph = andon.onnx.load(proto)
    assert sorted(stored(graph)) == [("u4_g32", (40, 200)), ("u4_g32", (200, 96))]
    executable = andon.compile(graph, device=device)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    for shape in [(1, 1, 96), (2, 19, 96)]:
        inputs = {"x": numbers.standard_normal(shape, np.float32)}
        (expected,) = session.run(None, inputs)
        np.testing.assert_allclose(executable(inputs)["y"], expected, 0, 1e-4 * abs(expected).max())
