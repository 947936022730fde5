"""Tuning from each front end, on the real clock: any schedule may win."""

import os
import pty
import subprocess

import numpy as np
import pytest
from harness import BUILD, ROOT, andon_json, run, write
from harness import andon as command

import andon

PRODUCT = "input x: f32[rows, 48]\nweight w: f32[48, 40]\ny = matmul(x, w)\noutput y\n"
X = np.random.default_rng(0).standard_normal((24, 200), dtype=np.float32)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANDON_CACHE_DIR", str(tmp_path / "cache"))


def softmax_of(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_the_command_plans_with_winners_that_another_process_found(tmp_path):
    plan = ["plan", write(tmp_path / "g.andon", PRODUCT), "--size", "rows=20", "--device", "cpu"]
    assert andon_json(*plan, "--tune", "--tune-seconds", 0)["kernels"][0]["tuning"] is None
    tuned = andon_json(*plan, "--tune")
    assert len(tuned["kernels"][0]["tuning"]["schedules"]) > 1
    assert andon_json(*plan, "--tune", "--tune-seconds", 0) == tuned
    assert "\n  tuned " in command(*plan, "--tune").stdout
    assert andon_json(*plan)["kernels"][0]["tuning"] is None
    assert "--tune" in command(*plan, "--tune-seconds", 1, status=2).stderr
    assert "tune_seconds" in command(*plan, "--tune", "--tune-seconds=-1", status=2).stderr


def test_a_jit_function_tunes_and_reports_its_progress(device):
    stages = []
    options = {"device": device, "tune": True, "tune_progress": lambda *now: stages.append(now)}
    function = andon.jit(lambda x: andon.softmax(x), **options)
    np.testing.assert_allclose(function(X), softmax_of(X), rtol=1e-5)
    assert stages[-1][1] == 1
    assert function.plan(X)["kernels"][0]["tuning"]["extents"] == [24, 200]


def test_an_error_in_the_callback_reaches_the_caller():
    function = andon.jit(lambda x: andon.softmax(x), tune=True, tune_progress=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        function(X)


@pytest.mark.parametrize("option", [{"tune": 1}, {"tune_seconds": "3"}, {"tune_progress": 3}])
def test_an_option_of_the_wrong_type_is_named(option):
    with pytest.raises(TypeError, match=next(iter(option))):
        andon.jit(lambda x: x, **option)


def test_torch_compile_takes_the_options():
    import torch

    import andon.torch  # noqa: F401 (it registers the backend)

    stages = []
    options = {"tune": True, "tune_progress": lambda stage, _: stages.append(stage)}
    function = torch.compile(lambda x: x.softmax(-1), backend="andon", options=options)
    np.testing.assert_allclose(function(torch.from_numpy(X)), softmax_of(X), rtol=1e-5)
    assert any(stage.startswith("tuning reduce") for stage in stages)


def test_the_onnx_backend_takes_the_options():
    import onnx.parser

    from andon.onnx.backend import Backend

    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> '
        "g (float[24, 200] x) => (float[24, 200] y) { y = Softmax(x) }"
    )
    stages = []
    prepared = Backend.prepare(model, tune=True, tune_progress=lambda *now: stages.append(now))
    np.testing.assert_allclose(prepared.run([X])[0], softmax_of(X), rtol=1e-5)
    assert stages


@pytest.mark.full
def test_the_command_shows_its_progress_on_a_terminal(tmp_path):
    graph = write(tmp_path / "g.andon", PRODUCT)
    arguments = ["plan", graph, "--size", "rows=200", "--device", "vulkan", "--tune"]
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        env = {**os.environ, "TERM": "xterm", "MESA_SHADER_CACHE_DISABLE": "true"}
        with subprocess.Popen([BUILD / "bin/andon", *arguments], stderr=stderr, env=env) as process:
            stderr.close()
            text = b""
            while b"tuning matmul [200, 40, 48]" not in text:
                text += shown.read(4096)  # It raises if the command ends first.
            process.terminate()


@pytest.mark.full
def test_the_benchmark_merges_its_shards(tmp_path):
    bench = ["python", ROOT / "tools/bench/tuning.py"]
    files = [tmp_path / f"{shard}.json" for shard in (0, 1)]
    for shard, file in enumerate(files):
        run(*bench, "--device", "cpu", "--tiny", "--shard", f"{shard}/20", "--candidates", file)
    assert "all 4 shapes" in run(*bench, "--merge", *files).stdout
