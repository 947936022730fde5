"""GGUF files and block formats, against the `gguf` package."""

import json
import subprocess

import gguf
import numpy as np
import pytest

import andon

Kind = gguf.GGMLQuantizationType
FORMATS = andon.quantization_formats()


def random_blocks(format, rows, length, seed=0):
    """Any bytes whose values are finite, and those values by the `gguf` package."""
    kind, random = Kind[format.upper()], np.random.default_rng(seed)
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    count = rows * length // size
    drawn = random.integers(0, 256, (2 * count + 32, block_bytes), np.uint8)
    with np.errstate(invalid="ignore"):
        is_finite = np.isfinite(gguf.dequantize(drawn, kind)).all(-1)
    blocks = drawn[is_finite][:count].reshape(rows, -1)
    return blocks, gguf.dequantize(blocks, kind)


def write(path, tensors, describe=None, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    if describe:
        describe(writer)
    for name, tensor in tensors.items():
        values, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def values_of(tensor):
    return np.asarray(tensor.astype(andon.f32))


def test_the_formats_that_people_ship_are_read():
    assert {"q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k", "q5_k", "q6_k"} <= set(FORMATS)


@pytest.mark.parametrize("device", ["reference", "cpu", "vulkan"])
@pytest.mark.parametrize("format", FORMATS)
def test_random_blocks_have_the_gguf_packages_values(format, device, tmp_path):
    blocks, expected = random_blocks(format, 19, 512)
    path = write(tmp_path / "w.gguf", {"w": (blocks, Kind[format.upper()])})
    tensor = andon.load_gguf(path).tensors["w"]
    assert (tensor.quantization, tuple(tensor.shape)) == (format, (19, 512))
    np.testing.assert_array_equal(values_of(tensor), expected)

    # Rows of the identity pick single values out of a product, with nothing to round.
    graph = andon.Graph()
    w = graph.weight("w", andon.f32, [19, 512])
    graph.output("rows", w[graph.input("at", andon.i64, [4])])
    graph.output("columns", graph.input("x", andon.f32, ["n", 512]) @ w.mT)
    model, at = andon.compile(graph, {"w": tensor}, device=device), np.array([18, 0, 7, 7])
    for picked in [301], range(512):
        rows, columns = model.run([at, np.eye(512, dtype=np.float32)[picked]])
        np.testing.assert_array_equal(rows, expected[at])
        np.testing.assert_array_equal(columns, expected.T[picked])


@pytest.mark.parametrize("format", ["q8_0", "q4_0"])
def test_quantize_gives_the_gguf_packages_bytes(format):
    random = np.random.default_rng(1)
    values = random.standard_normal((40, 96)) * 10.0 ** random.integers(-6, 4, (40, 1))
    values = values.astype(np.float32)
    values[3, :32] = 0
    ours = np.asarray(andon.quantize(values, format).blocks())
    np.testing.assert_array_equal(ours, gguf.quantize(values, Kind[format.upper()]))


@pytest.mark.parametrize(
    ("values", "format", "words"),
    [
        (np.ones((2, 33), np.float32), "q8_0", "blocks of 32"),
        (np.ones(32, np.int32), "q8_0", "takes floats"),
        (np.ones(256, np.float32), "q4_k", "there are q4_0, q8_0"),
        (np.r_[np.ones(31), np.inf].astype(np.float32), "q4_0", r"\[31\] is inf"),
        (np.full(32, 1e9, np.float32), "q8_0", "overflows its scale"),
    ],
)
def test_quantize_says_why_it_refuses(values, format, words):
    with pytest.raises(andon.InputError, match=words):
        andon.quantize(values, format)


def test_metadata_and_plain_tensors_read_as_they_were_written(tmp_path):
    def describe(writer):
        writer.add_custom_alignment(128)
        writer.add_uint64("large", 2**64 - 1)
        writer.add_int8("small", -3)
        writer.add_float32("real", 0.25)
        writer.add_bool("yes", True)
        writer.add_array("words", ["größe", "a\0b"])
        writer.add_array("nested", [[1, 2], [3]])

    grid = np.arange(24).reshape(2, 3, 4)
    tensors = {kind: grid.astype(kind) for kind in ["f2", "f4", "f8", "i1", "i2", "i4", "i8"]}
    file = andon.load_gguf(write(tmp_path / "größe.gguf", tensors, describe))
    assert file.metadata == {
        "general.architecture": "test",
        "general.alignment": 128,
        "large": 2**64 - 1,
        "small": -3,
        "real": 0.25,
        "yes": True,
        "words": ["größe", "a\0b"],
        "nested": [[1, 2], [3]],
    }
    for name in tensors:
        np.testing.assert_array_equal(file.tensors[name], grid)


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_part_of_a_split_file_stands_for_all(small_first_shard, tmp_path):
    tensors = {f"t{i}": np.full((3, 5), i, np.float32) for i in range(5)}
    write(tmp_path / "m.gguf", tensors, split_max_tensors=2, small_first_shard=small_first_shard)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3 + small_first_shard
    for part in parts:
        file = andon.load_gguf(part)
        assert file.metadata["general.architecture"] == "test"
        assert {name: values_of(t)[2, 4] for name, t in file.tensors.items()} == {
            f"t{i}": i for i in range(5)
        }
    parts[1].unlink()
    with pytest.raises(andon.Error, match=parts[1].name):
        andon.load_gguf(parts[0])


def test_a_format_that_we_lack_is_named_and_the_rest_loads(tmp_path):
    tensors = {"rare": (np.zeros((2, 18), np.uint8), Kind.IQ4_NL), "w": np.ones(4, np.float32)}
    file = andon.load_gguf(write(tmp_path / "m.gguf", tensors))
    assert (list(file.tensors), file.unsupported) == (["w"], {"rare": "iq4_nl"})
    graph = andon.Graph()
    graph.output("y", -graph.weight("rare", andon.f32, [2, 32]))
    with pytest.raises(andon.InputError, match=r"m\.gguf: tensor 'rare' .* iq4_nl"):
        andon.compile(graph, file.tensors)


def test_a_short_file_names_itself_and_the_tensor(tmp_path):
    path = write(tmp_path / "m.gguf", {name: np.ones(64, np.float32) for name in "ab"})
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(andon.InputError, match=r"m\.gguf: tensor 'b': the file is cut short"):
        andon.load_gguf(path)


def test_the_command_binds_a_gguf_file(tmp_path):
    values = np.random.default_rng(0).standard_normal((48, 64)).astype(np.float32)
    blocks = gguf.quantize(values, Kind.Q5_0)
    write(tmp_path / "m.gguf", {"w": (blocks, Kind.Q5_0)})
    np.save(tmp_path / "x.npy", values[:1])
    (tmp_path / "g.andon").write_text(
        "input x: f32[1, 64]\nweight w: f32[48, 64]\ny = matmul(x, transpose(w))\noutput y\n"
    )

    def command(verb, *options):
        words = ["andon", verb, "g.andon", "--weights", "m.gguf", *options]
        return subprocess.check_output(words, cwd=tmp_path, text=True)

    command("run", "x=x.npy", "-o", "out")
    expected = values[:1] @ gguf.dequantize(blocks, Kind.Q5_0).T
    np.testing.assert_allclose(np.load(tmp_path / "out/y.npy"), expected, atol=1e-4)
    plan = json.loads(command("plan", "--target", "x86-64-v3", "--precision", "i8", "--json"))
    assert "integer dot" in plan["kernels"][0]["method"]
