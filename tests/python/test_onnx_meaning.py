"""An import keeps a model's meaning or refuses it. These answers come from no peer."""

import math
import operator

import numpy as np
import onnx
import pytest

import andon
import andon.onnx
from andon.onnx import Backend, UnsupportedError
from andon.onnx.node import DEFINITIONS, Definition


def model(op, inputs, opset=18, dynamic=False, outputs=1, **attributes):
    """A list among the inputs is an initialiser of i64. Gives the model and its feeds."""
    named = {f"x{i}": each for i, each in enumerate(inputs)}
    feeds = {name: np.asarray(x) for name, x in named.items() if not isinstance(x, list)}
    declared = [
        onnx.helper.make_tensor_value_info(
            name,
            onnx.helper.np_dtype_to_tensor_dtype(x.dtype),
            [None] * x.ndim if dynamic else x.shape,
        )
        for name, x in feeds.items()
    ]
    constants = [
        onnx.numpy_helper.from_array(np.int64(x), n) for n, x in named.items() if n not in feeds
    ]
    results = [f"y{i}" for i in range(outputs)]
    node = onnx.helper.make_node(op, list(named), results, **attributes)
    infos = [onnx.helper.make_empty_tensor_value_info(name) for name in results]
    graph = onnx.helper.make_graph([node], "g", declared, infos, constants)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)]), feeds


@pytest.fixture(params=["reference", "cpu", "vulkan"])
def run(request):
    """Runs one node with fixed axes, with dynamic ones, and with constant inputs."""

    def call(graph, feeds):
        return np.asarray(andon.compile(graph, device=request.param, guard="off")(feeds)["y0"])

    def run_in_each_form(*arguments, **attributes):
        fixed, feeds = model(*arguments, **attributes)
        dynamic, _ = model(*arguments, dynamic=True, **attributes)
        calls = [(fixed, {}, feeds), (dynamic, {}, feeds), (fixed, feeds, {})]
        first, *others = (
            call(andon.onnx.load(proto, values=values), given) for proto, values, given in calls
        )
        for other in others:
            np.testing.assert_allclose(other, first, rtol=1e-5, atol=1e-6, strict=True)
            assert first.dtype.kind == "f" or other.tolist() == first.tolist()
        return first

    return run_in_each_form


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def test_an_attribute_or_an_input_that_the_import_does_not_read_is_refused(monkeypatch):
    monkeypatch.setitem(DEFINITIONS, "Trilu", Definition(lambda node: node.tensor()))
    x = normal(2, 2)
    assert andon.onnx.load(model("Trilu", [x], upper=1)[0]).outputs[0].shape == (2, 2)
    with pytest.raises(UnsupportedError, match="Trilu with the attribute upper"):
        andon.onnx.load(model("Trilu", [x], upper=0)[0])
    with pytest.raises(UnsupportedError, match="Trilu with input 1"):
        andon.onnx.load(model("Trilu", [x, np.int64(1)])[0])


def test_an_unknown_attribute_is_refused_where_the_checker_does_not_look():
    value = onnx.numpy_helper.from_array(np.float32([1]))
    with pytest.raises(UnsupportedError, match="ConstantOfShape with the attribute step"):
        andon.onnx.load(model("ConstantOfShape", [[2]], value=value, step=2)[0])


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Gelu", {"approximate": "sigmoid"}),
        ("DepthToSpace", {"blocksize": 2, "mode": "RCD"}),
        ("MaxPool", {"kernel_shape": [2, 2], "auto_pad": "SAME"}),
    ],
)
def test_an_unknown_mode_is_an_error(op, attributes):
    with pytest.raises(andon.InputError, match="must be one of"):
        andon.onnx.load(model(op, [normal(1, 4, 2, 2)], 20, **attributes)[0])


def test_attention_keeps_to_its_window_unless_onnx_is_too_old_to_have_one(run):
    q = np.zeros((1, 1, 5, 4), np.float32)
    v = np.arange(5, dtype=np.float32).reshape(1, 1, 5, 1)
    if "left_window_size" in onnx.defs.get_schema("Attention", 25).attributes:
        y = run("Attention", [q, q, v], 25, is_causal=1, left_window_size=2)
        np.testing.assert_allclose(y.ravel(), [0, 0.5, 1, 2, 3], atol=1e-6)
    else:
        with pytest.raises(andon.InputError, match="left_window_size"):
            run("Attention", [q, q, v], 25, is_causal=1, left_window_size=2)


def test_a_short_attention_mask_hides_the_last_keys(run):
    q = np.zeros((1, 1, 3, 4), np.float32)
    v = np.float32([1, 3, 100]).reshape(1, 1, 3, 1)
    for length, mean in ((1, 1), (2, 2)):
        y = run("Attention", [q, q, v, np.ones((3, length), bool)], 24)
        np.testing.assert_allclose(y.ravel(), [mean] * 3, rtol=1e-6)


@pytest.mark.parametrize("dynamic", [False, True])
def test_einsum_broadcasts_the_labels_that_it_sums(device, dynamic):
    inputs = [np.float32([[1], [2], [3]]), np.ones((1, 3), np.float32)]
    proto, feeds = model("Einsum", inputs, dynamic=dynamic, equation="ij,ij->")
    assert Backend.run_model(proto, feeds, device.upper())[0] == 18


def test_einsum_checks_each_label_and_not_only_their_product():
    proto, feeds = model("Einsum", [normal(2, 3), normal(3, 2)], dynamic=True, equation="ij,ij->")
    with pytest.raises(andon.InputError, match="broadcast"):
        andon.compile(andon.onnx.load(proto), device="reference")(feeds)


def test_an_average_counts_padding_but_not_what_overhangs_it(run):
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    x = np.ones((1, 1, 6, 6), np.float32)
    y = run("AveragePool", [x], ceil_mode=1, count_include_pad=1, **window)
    along = [2 / 3, 1, 1, 1 / 2]
    np.testing.assert_allclose(y[0, 0], np.outer(along, along), rtol=1e-6)


@pytest.mark.parametrize("length", [0, 1, 3])
def test_a_backward_slice_starts_no_earlier_than_the_first_element(run, length):
    x = np.float32([7, 8, 9])[:length]
    assert run("Slice", [x, [-4], [-(2**63)], [0], [-1]]).tolist() == [7][:length]


@pytest.mark.parametrize(
    ("op", "dtype", "identity"),
    [
        ("ReduceMax", np.float32, -math.inf),
        ("ReduceMin", np.float16, math.inf),
        ("ReduceMax", np.int64, -(2**63)),
        ("ReduceMin", np.int32, 2**31 - 1),
        ("ReduceMin", np.bool_, True),
        ("ReduceLogSumExp", np.float32, -math.inf),
    ],
)
def test_a_reduction_of_nothing_is_its_identity(run, op, dtype, identity):
    assert run(op, [np.zeros((2, 0), dtype), [1]], 20).tolist() == [[identity]] * 2


BIG = 1_700_000_001


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("Pow", [np.int64([3, BIG]), np.int64([39, 2])], {}, [3**39, BIG**2]),
        ("Pow", [np.int64([BIG**2, BIG**2 - 1]), np.float32(0.5)], {}, [BIG, BIG - 1]),
        ("Pow", [np.int64([BIG, -BIG]), np.float32(1)], {}, [BIG, -BIG]),
        ("Pow", [np.float32([-1, 1]), np.int64(BIG)], {}, [-1, 1]),
        ("ReduceL2", [np.int64([3 * BIG, 4 * BIG])], {}, [5 * BIG]),
        ("ReduceL2", [np.int32([BIG, 1])], {}, [BIG]),
        ("ReduceMean", [np.int32([BIG, BIG + 2])], {}, [BIG + 1]),
        ("ReduceLogSum", [np.int64([[1318815734], [1318815735]]), [1]], {}, [[20], [21]]),
        ("ReduceLogSumExp", [np.int64([BIG] * 3)], {}, [BIG + 1]),
        ("ReduceLogSumExp", [np.int64([-BIG] * 3)], {}, [-BIG + 2]),
        ("Shrink", [np.int32([BIG, -BIG])], {"bias": 1.5}, [BIG - 2, 2 - BIG]),
    ],
)
def test_an_integer_keeps_its_digits(run, op, inputs, attributes, expected):
    assert run(op, inputs, **attributes).tolist() == expected


def test_a_double_keeps_its_digits_or_is_refused():
    proto, feeds = model("Cast", [np.float64([BIG, -(2**53) + 1])], to=onnx.TensorProto.INT64)
    executable = andon.compile(andon.onnx.load(proto, values=feeds), device="reference")
    assert np.asarray(executable({})["y0"]).tolist() == [BIG, -(2**53) + 1]
    with pytest.raises(UnsupportedError, match="DOUBLE"):
        andon.onnx.load(proto)
    with pytest.raises(UnsupportedError, match="DOUBLE"):
        andon.onnx.load(model("RMSNormalization", [normal(2), normal(2)], 23, stash_type=11)[0])


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Div", lambda a, b: int(a / b)),
        ("Mod", operator.mod),
        ("Mod<fmod=1>", math.fmod),
        ("Min", min),
        ("Mul", operator.mul),
        ("Equal", operator.eq),
        ("LessOrEqual", operator.le),
    ],
)
@pytest.mark.parametrize("second", ["m", "m - 3", "-2", "2"])
def test_arithmetic_on_sizes_is_that_on_numbers(op, function, second):
    b = {"m": "Add(m, zero)", "m - 3": "Sub(m, three)"}.get(
        second, f"Constant<value_int={second}>()"
    )
    proto = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        g (float[rows] p, float[columns] q) => (int64 y)
            <int64 three = {{3}}, int64 zero = {{0}}> {{
            n = Size(p)
            m = Size(q)
            a = Sub(n, three)
            b = {b}
            result = {op}(a, b)
            y = Cast<to=7>(result)
        }}""")
    executable = andon.compile(andon.onnx.load(proto), device="reference")
    for n in range(8):
        for m in (1, 2, 5):
            number = {"m": m, "m - 3": m - 3}.get(second) or int(second)
            assert executable(p=normal(n), q=normal(m))["y"] == function(n - 3, number)


def test_the_parts_of_a_split_must_add_up_on_a_dynamic_axis_too():
    proto, feeds = model("Split", [normal(4), [1, 2]], dynamic=True, outputs=2)
    with pytest.raises(andon.InputError):
        andon.compile(andon.onnx.load(proto), device="reference")(feeds)


@pytest.mark.parametrize("opset", [7, 10, 11, 15, 16])
def test_leaky_activations_run_at_old_opsets(run, opset):
    x = np.float32([-4, 0, 2])
    assert run("LeakyRelu", [x], opset, alpha=0.25).tolist() == [-1, 0, 2]
    assert run("PRelu", [x, np.float32([0.5, 1, 3])], opset).tolist() == [-2, 0, 2]


@pytest.mark.parametrize(("opset", "scale"), [(18, [2, 3]), (21, [2, 2, 3, 3])])
def test_group_normalization_scales_groups_at_opset_18_and_channels_later(run, opset, scale):
    x, scale = np.float32([1, 3, 10, 0]).reshape(1, 4, 1), np.float32(scale)
    y = run("GroupNormalization", [x, scale, scale], opset, num_groups=2, epsilon=0.0)
    np.testing.assert_allclose(y.ravel(), [0, 4, 6, 0], atol=1e-5)


def test_opset_7_gives_as_attributes_what_later_ones_give_as_inputs(run):
    x = np.float32([1, 2, 3])
    assert run("Slice", [x], 7, starts=[1], ends=[9]).tolist() == [2, 3]
    assert run("Pad", [x], 7, pads=[1, 0], value=5.0).tolist() == [5, 1, 2, 3]
    assert run("Clip", [x], 7, max=2.5).tolist() == [1, 2, 2.5]


def test_a_negative_pad_may_crop_the_padding_at_the_other_end(run):
    assert run("Pad", [np.int32([1, 2, 3]), [-4, 3], np.int32(9)]).tolist() == [9, 9]
