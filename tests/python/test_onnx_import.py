"""Small models, written in ONNX's text form. ONNX Runtime gives the right answers."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import andon
import andon.onnx
from andon.onnx import Backend, UnsupportedError


def model(text, opset=18):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "mine" : 1]>\n{text}'
    )


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


def expect_like_peer(proto, *calls, device="cpu", **options):
    """One import must serve every call."""
    executable = andon.compile(andon.onnx.load(proto), device=device, **options)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    for inputs in calls:
        results = executable(inputs).values()
        for ours, theirs in zip(results, session.run(None, inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)
    return executable


@pytest.mark.parametrize(("opset", "total"), [(11, 2), (13, 8)])
def test_softmax_has_the_meaning_of_its_opset(opset, total):
    proto = model("g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis=1>(x) }", opset)
    x = normal(2, 3, 4)
    assert expect_like_peer(proto, {"x": x})(x=x)["y"].sum() == pytest.approx(total)


def test_a_chain_of_shape_ops_folds_at_import():
    proto = model("""g (float[b,s,6] x) => (float[?,?,?,?] y) {
        shape = Shape(x)
        first = Constant<value_ints=[0, 1]>()
        minus = Constant<value_ints=[-1]>()
        two = Constant<value_ints=[2]>()
        leading = Gather(shape, first)
        is_open = Equal(leading, minus)
        kept = Where(is_open, two, leading)
        width = Gather(shape, minus)
        half = Div(width, two)
        target = Concat<axis=0>(kept, half, minus)
        y = Reshape(x, target)
    }""")
    graph = andon.onnx.load(proto)
    assert graph.outputs[0].shape == (andon.Size("b"), andon.Size("s"), 3, 2)
    assert graph.to_text().count("prim.") == 1
    expect_like_peer(proto, {"x": normal(1, 1, 6)}, {"x": normal(2, 5, 6)})


def test_arithmetic_on_dynamic_sizes_has_the_meaning_of_onnx():
    proto = model("""g (float[n] x) => (int64[1] q, bool[1] e, float[?] r, float[?] tail) {
        n = Shape(x)
        five = Constant<value_ints=[5]>()
        two = Constant<value_ints=[2]>()
        less = Sub(n, five)
        q = Div(less, two)
        e = Equal(n, five)
        scalar = Squeeze(n)
        real = Cast<to=1>(scalar)
        start = Constant<value_float=1.0>()
        step = Constant<value_float=2.0>()
        r = Range(start, real, step)
        tail = Slice(x, less, n)
    }""")
    expect_like_peer(proto, *({"x": normal(n)} for n in (0, 2, 4, 5, 8)))


def test_dynamic_axes_become_named_sizes_and_expressions():
    labels = {"a": "s69", "b": "s98", "c": "s69 + s98", "d": "batch-size", "e": None, "f": "?"}
    inputs = [onnx.helper.make_tensor_value_info(n, 1, [size]) for n, size in labels.items()]
    proto = onnx.helper.make_model(onnx.helper.make_graph([], "g", inputs, inputs[:1]))
    sizes = [str(port.shape[0]) for port in andon.onnx.load(proto).inputs]
    assert sizes == ["s69", "s98", "s69 + s98", '"batch-size"', "e_0", "f_0"]
    assert andon.onnx.load(proto, shapes={"e": ["s69"], "f": [3]}).inputs[5].shape == (3,)
    with pytest.raises(andon.InputError, match="no input 'z'"):
        andon.onnx.load(proto, shapes={"z": [3]})


def test_initialisers_become_weights_unless_they_are_scalars_or_shapes():
    proto = model("""g (float[n,2] x) => (float[?] y)
        <float[2,2] w = {1, 2, 3, 4}, float half = {0.5}, int64[1] flat = {-1}> {
        t = Transpose(w)
        p = MatMul(x, t)
        h = Mul(p, half)
        y = Reshape(h, flat)
    }""")
    assert list(andon.onnx.load(proto).weight_values) == ["w"]
    expect_like_peer(proto, {"x": normal(3, 2)})


def test_the_exporters_attention_is_one_kernel_and_a_masked_row_trips_no_guard(device):
    proto = model("""g (float[b,2,s,16] q, float[b,2,s,16] k, float[b,2,s,16] v, bool[b,1,s,s] seen)
        => (float[b,2,s,16] y) <float scale = {0.5}, float zero = {0}, float hidden = {-inf}> {
        kt = Transpose<perm=[0,1,3,2]>(k)
        qs = Mul(q, scale)
        ks = Mul(kt, scale)
        scores = MatMul(qs, ks)
        mask = Where(seen, zero, hidden)
        masked = Add(scores, mask)
        p = Softmax(masked)
        bad = IsNaN(p)
        safe = Where(bad, zero, p)
        y = MatMul(safe, v)
    }""")
    x, seen = normal(2, 2, 9, 16), np.tril(np.ones((2, 1, 9, 9), bool), -1)
    inputs = {"q": x, "k": x[::-1].copy(), "v": x + 1, "seen": seen}
    executable = expect_like_peer(proto, inputs, device=device, guard="on")
    assert executable.plan(inputs).skeletons == ["attention"]


def test_a_guard_names_the_node():
    proto = model("g (float[3] x) => (float[3] y) { l = Log(x) y = Neg(l) }")
    proto.graph.node[0].name = "/head/Log"
    with pytest.raises(andon.GuardError, match="/head/Log") as caught:
        andon.compile(andon.onnx.load(proto), device="cpu")(x=np.float32([1, -1, 2]))
    assert caught.value.report.origin.source.op == "Log"


def test_a_models_own_functions_are_expanded():
    proto = model("""g (float[4] x) => (float[4] y) { y = mine.Act<slope=0.25>(x) }
        <domain: "mine", opset_import: ["" : 18]>
        Act<slope>(a, low) => (c) { b = LeakyRelu<alpha: float = @slope>(a) c = Clip(b, low) }""")
    y = andon.compile(andon.onnx.load(proto), device="cpu")(x=np.float32([-4, 0, 1, 2]))["y"]
    assert y.tolist() == [-1, 0, 1, 2]


def test_a_patch_convolution_is_a_matmul_at_any_image_size():
    proto = model("""g (float[b,3,h,w] x, float[5,3,4,4] f, float[5] bias) => (float[b,5,?,?] y) {
        y = Conv<strides=[4,4]>(x, f, bias) }""")
    weights = {"f": normal(5, 3, 4, 4), "bias": normal(5)}
    calls = [{"x": normal(*shape), **weights} for shape in ((1, 3, 8, 8), (2, 3, 13, 22))]
    assert "matmul" in expect_like_peer(proto, *calls).plan(calls[0]).skeletons
    assert "gather" not in andon.onnx.load(proto).to_text()


# ONNX's node tests have none of these in a type that Andon has.
@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("Conv<group=2, dilations=[2,1], pads=[1,0,2,1]>", [(2, 4, 7, 5), (6, 2, 3, 2)]),
        ("Conv<strides=[2], pads=[1,1]>", [(1, 3, 9), (4, 3, 3)]),
        ("Conv<strides=[2,2]>", [(1, 3, 5, 4), (4, 3, 1, 1)]),
        ("ReduceLogSumExp<keepdims=0>", [(3, 4)]),
    ],
)
def test_ops_match_the_peer(op, shapes):
    inputs = {f"x{i}": normal(*shape) for i, shape in enumerate(shapes)}
    declared = ", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items())
    proto = model(f"g ({declared}) => (float[] y) {{ y = {op}({', '.join(inputs)}) }}")
    expect_like_peer(proto, inputs)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 3, 4, 5), (3, 5, 6)]),
        ("i,j,jk->ki", [(2,), (3,), (3, 4)]),
        ("ijk->kj", [(2, 3, 4)]),
    ],
)
def test_einsum_matches_numpy(equation, shapes):
    operands = [normal(*shape) for shape in shapes]
    names = [f"x{i}" for i in range(len(shapes))]
    node = onnx.helper.make_node("Einsum", names, ["y"], equation=equation)
    (y,) = Backend.run_node(node, operands)
    np.testing.assert_allclose(y, np.einsum(equation, *operands), atol=1e-5, strict=True)


def test_softplus_keeps_its_small_values_and_its_large_ones(device):
    x = np.float32([-80, -30, -17, -1, 0, 30, 100])
    node = onnx.helper.make_node("Softplus", ["x"], ["y"])
    (y,) = Backend.run_node(node, [x], device.upper())
    np.testing.assert_allclose(y, np.logaddexp(0, x.astype(np.float64)), rtol=1e-5)


def test_one_error_lists_all_that_is_unsupported_with_counts():
    proto = model("""g (float[2,2] x, double[2] d) => (float y) {
        a = Det(x)
        b = Relu(a)
        c = Det(b)
        e = mine.Fancy(c)
        f = Cast<to=12>(e)
        y = Cast<to=1>(f)
    }""")
    with pytest.raises(UnsupportedError, match="2 x Det") as caught:
        andon.onnx.load(proto)
    expected = {"Det": 2, "mine.Fancy": 1, "the type DOUBLE": 1, "the type UINT32": 1}
    assert pickle.loads(pickle.dumps(caught.value)).counts == expected
    assert not Backend.is_compatible(proto)


def test_an_op_with_an_older_meaning_is_refused():
    with pytest.raises(UnsupportedError, match="Add of opset 6"):
        andon.onnx.load(model("g (float[2] x) => (float[2] y) { y = Add(x, x) }", 6))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("y = MatMul(x, x)", r"MatMul 'y': inner sizes differ.*\[2, 3\]"),
        ("y = Add(x, nowhere)", "Add 'y'.*'nowhere'"),
        ("y = Softmax<axis=2>(x)", "Softmax 'y': axis 2"),
        ("y = Softmax<axes=1>(x)", "Softmax 'y'.*axes"),
    ],
)
def test_a_wrong_node_is_named(statement, message):
    with pytest.raises(andon.InputError, match=f"<model>: {message}"):
        andon.onnx.load(model(f"g (float[2,3] x) => (float[] y) {{ {statement} }}"))


def test_a_shape_that_is_an_input_needs_its_value_which_the_backend_supplies():
    proto = model("g (float[6] x, int64[2] to) => (float[?,?] y) { y = Reshape(x, to) }")
    with pytest.raises(UnsupportedError, match="values of to"):
        andon.onnx.load(proto)
    assert andon.onnx.load(proto, values={"to": [3, 2]}).outputs[0].shape == (3, 2)
    prepared = Backend.prepare(proto)
    for shape in ((2, 3), (6, 1), (2, 3)):
        assert prepared.run([normal(6), np.array(shape)])["y"].shape == shape


def test_the_backend_lets_a_dynamic_axis_broadcast():
    prepared = Backend.prepare(
        model("g (float[n] a, float[m] b) => (float[?] y) { y = Add(a, b) }")
    )
    assert prepared.run({"a": np.float32([1, 2]), "b": np.float32([10])}).y.tolist() == [11, 12]
    with pytest.raises(andon.InputError, match="broadcast"):
        prepared.run([normal(2), normal(3)])


def test_the_backend_runs_one_node_with_guards_off_unless_asked(device):
    node, x = onnx.helper.make_node("Log", ["x"], ["y"]), np.float32([0, 1])
    assert Backend.supports_device(device.upper())
    assert not Backend.supports_device("CUDA")
    assert Backend.run_node(node, [x], device.upper())[0].tolist() == [-np.inf, 0]
    with pytest.raises(andon.GuardError):
        Backend.run_node(node, [x], device.upper(), guard="on")
