"""A sharded checkpoint serves wherever one .safetensors file does."""

import json
import subprocess

import numpy as np
import safetensors.numpy

import andon


def test_an_index_gives_the_weights_in_python_and_to_the_command(tmp_path):
    weights = {"w": np.float32([1, 2, 3]), "b": np.float32([10, 20, 30])}
    shards = {"w": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    for name, shard in shards.items():
        safetensors.numpy.save_file({name: weights[name]}, tmp_path / shard)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 24}, "weight_map": shards}, indent=2))
    graph = andon.Graph()
    graph.output("y", graph.weight("w", andon.f32, [3]) + graph.weight("b", andon.f32, [3]))

    [y] = andon.compile(graph, andon.load_safetensors(index), device="cpu").run([])
    np.testing.assert_array_equal(y, [11, 22, 33])

    graph.save(tmp_path / "sum.andon")
    command = ["andon", "run", "sum.andon", "--weights", index.name, "--device", "cpu", "-o", "out"]
    subprocess.run(command, cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out" / "y.npy"), [11, 22, 33])
