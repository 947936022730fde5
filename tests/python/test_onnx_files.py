"""Models on disk: external data, damage, and the converter."""

import random
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import andon
import andon.onnx
from andon.onnx.__main__ import main

WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4)
X = np.float32([[1, 2, 3]])


def linear():
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[n,3] x) => (float[n,2,2] y) <int64[3] shape = {0, 2, -1}> {
        p = MatMul(x, w)
        r = LeakyRelu<alpha=0.5>(p)
        y = Reshape(r, shape) }""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    return proto


def save_with_external_data(folder, location="data/w.bin", offset=0):
    (folder / "data").mkdir(parents=True)
    (folder / "data" / "w.bin").write_bytes(bytes(offset) + WEIGHT.tobytes())
    proto = linear()
    weight = proto.graph.initializer[-1]
    onnx.external_data_helper.set_external_data(weight, location, offset, WEIGHT.nbytes)
    weight.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def expect_right(path):
    y = andon.compile(andon.onnx.load(path), device="cpu")(x=X)["y"]
    np.testing.assert_array_equal(y, (X @ WEIGHT).reshape(1, 2, 2))


@pytest.mark.parametrize("offset", [0, 3])
def test_external_data_loads_from_any_working_directory(tmp_path, monkeypatch, offset):
    path = save_with_external_data(tmp_path / "model", offset=offset)
    for folder, name in ((tmp_path, "model/model.onnx"), (path.parent, "model.onnx"), ("/", path)):
        monkeypatch.chdir(folder)
        expect_right(name)


@pytest.mark.parametrize("way", ["parent", "absolute", "linked file", "linked folder"])
def test_external_data_outside_the_folder_is_refused(tmp_path, way):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(WEIGHT.tobytes())
    locations = {
        "parent": "data/../../outside.bin",
        "absolute": str(outside),
        "linked file": "file",
        "linked folder": "folder/outside.bin",
    }
    path = save_with_external_data(tmp_path / "model", locations[way])
    (path.parent / "file").symlink_to(outside)
    (path.parent / "folder").symlink_to(tmp_path)
    with pytest.raises(andon.InputError, match=r"model\.onnx: tensor 'w'.*outside the model's"):
        andon.onnx.load(path)


def test_a_model_and_its_data_may_both_be_links_as_in_the_hub_cache(tmp_path):
    path = save_with_external_data(tmp_path / "snapshot")
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate((path, path.parent / "data" / "w.bin")):
        file.symlink_to(file.rename(tmp_path / "blobs" / str(number)))
    expect_right(path)


def test_external_data_that_is_short_or_missing_is_named(tmp_path):
    path = save_with_external_data(tmp_path)
    (tmp_path / "data" / "w.bin").write_bytes(WEIGHT.tobytes()[:-1])
    with pytest.raises(andon.InputError, match=r"'data/w\.bin' is cut short"):
        andon.onnx.load(path)
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(andon.InputError, match=r"'data/w\.bin' is missing"):
        andon.onnx.load(path)


def test_a_file_cut_anywhere_is_named(tmp_path):
    whole = linear().SerializeToString()
    for size in range(len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:size])
        with pytest.raises(andon.InputError, match=r"cut\.onnx: "):
            andon.onnx.load(tmp_path / "cut.onnx")


def test_a_file_with_a_changed_byte_loads_or_is_named(tmp_path):
    whole, rng, refusals = linear().SerializeToString(), random.Random(1), []
    for _ in range(1000):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        (tmp_path / "bad.onnx").write_bytes(damaged)
        try:
            andon.onnx.load(tmp_path / "bad.onnx")
        except (andon.InputError, andon.LimitError) as error:
            refusals.append(str(error))
    assert len(refusals) > 300
    assert all("bad.onnx: " in message for message in refusals)


def test_the_converted_model_runs_with_no_python(tmp_path):
    path = save_with_external_data(tmp_path / "model")
    np.save(tmp_path / "x.npy", X)
    subprocess.run([sys.executable, "-m", "andon.onnx", path, "-o", tmp_path / "out"], check=True)
    command = "andon run out/model.andon x=x.npy --weights out/model.safetensors --device cpu -o ."
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy").reshape(1, 4), X @ WEIGHT)


def test_the_converter_writes_nothing_for_a_bad_model(tmp_path, capsys):
    (tmp_path / "bad.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert main([str(tmp_path / "bad.onnx"), "-o", str(tmp_path / "out")]) == 2
    assert "bad.onnx: it is a Git LFS pointer" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_converter_replaces_its_own_files_but_not_a_checkpoint(tmp_path):
    arguments = [str(save_with_external_data(tmp_path)), "-o", str(tmp_path)]
    (tmp_path / "model.safetensors").write_text("mine")
    assert main(arguments) == 2
    assert (tmp_path / "model.safetensors").read_text() == "mine"
    (tmp_path / "model.safetensors").unlink()
    assert main(arguments) == 0
    assert main([*arguments, "--shape", "x=5,3"]) == 0
    assert andon.Graph.load(tmp_path / "model.andon").outputs[0].shape == (5, 2, 2)
