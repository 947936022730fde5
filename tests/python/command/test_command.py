import json
import os
import pty
import subprocess

import numpy as np
import pytest
from harness import BUILD, EXAMPLES, SOFTMAX, andon, andon_json, write
from safetensors.numpy import save_file

LINEAR = """\
input x: f32[rows, 4]
weight "layer.w": f32[4, 3]
y = matmul(x, "layer.w")
total = sum(y)
output y
output total
"""
X = np.arange(8, dtype=np.float32).reshape(2, 4)
W = np.arange(12, dtype=np.float32).reshape(4, 3)
GIVEN = ["linear.andon", "x=x.npy", "--weights", "w.safetensors"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "linear.andon", LINEAR)
    write(tmp_path / "log.andon", "input x: f32[2, 4]\ny = log(x)\noutput y\n")
    np.save("x.npy", X)
    save_file({"layer.w": W, "unused": X}, "w.safetensors")


@pytest.mark.parametrize("name", ["auto", "cpu", "vulkan", "vulkan:0", "reference"])
def test_run_writes_each_output_and_prints_nothing(name):
    result = andon("run", *GIVEN, "-o", "new/out", "--device", name)
    assert (result.stdout, result.stderr) == ("", "")
    assert sorted(os.listdir("new/out")) == ["total.npy", "y.npy"]
    np.testing.assert_array_equal(np.load("new/out/y.npy"), X @ W)
    assert np.load("new/out/total.npy") == (X @ W).sum()


def test_run_without_a_folder_summarises_and_writes_nothing():
    before = os.listdir()
    assert (
        andon("run", *GIVEN).stdout == "y: f32[2, 3] = 42 48 54 114 136 158\ntotal: f32[] = 552\n"
    )
    assert os.listdir() == before


def test_weights_supply_inputs_unless_those_are_given_by_name():
    save_file({"layer.w": W, "x": 2 * X}, "all.safetensors")
    andon("run", "linear.andon", "--weights", "all.safetensors", "-o", "from_weights")
    andon("run", "--weights", "all.safetensors", "linear.andon", "x=x.npy", "-o", "by_name")
    np.testing.assert_array_equal(np.load("from_weights/y.npy"), 2 * X @ W)
    np.testing.assert_array_equal(np.load("by_name/y.npy"), X @ W)


@pytest.mark.parametrize(("saved_as", "warnings"), [(">f4", 0), ("<f8", 1), (">f8", 1)])
def test_another_byte_order_or_a_wider_type_gives_the_same_result(tmp_path, saved_as, warnings):
    write(tmp_path / "sum.andon", "input x: f32[3]\ny = sum(x)\noutput y\n")
    np.save("x.npy", np.array([1, 2, 3], saved_as))
    result = andon("run", "sum.andon", "x=x.npy")
    assert result.stdout == "y: f32[] = 6\n"
    assert result.stderr.count("warning") == warnings


@pytest.mark.parametrize("saved_as", ["complex128", "object"])
def test_a_type_that_cannot_serve_is_named(saved_as):
    np.save("x.npy", X.astype(saved_as))
    assert saved_as in andon("run", *GIVEN, status=2).stderr


def test_odd_names_are_accepted_and_stay_inside_the_folder(tmp_path):
    write(tmp_path / "g.andon", 'input "a=b": f32[2, 4]\ny = neg("a=b")\noutput y as "../up"\n')
    andon("run", "g.andon", "a=b=x.npy", "-o", "out")
    (name,) = os.listdir("out")
    np.testing.assert_array_equal(np.load(f"out/{name}"), -X)
    assert not (tmp_path / "up.npy").exists()


def test_size_binds_a_name_that_no_input_gives(tmp_path):
    write(tmp_path / "g.andon", "y = arange(size=n)\noutput y\n")
    assert andon("run", "g.andon", "--size", "n=3").stdout == "y: i64[3] = 0 1 2\n"
    assert "'n'" in andon("run", "g.andon", status=2).stderr


@pytest.mark.parametrize("command", ["run", "bench", "plan", "dump"])
def test_a_size_that_the_graph_lacks_is_refused_with_a_suggestion(command):
    folder = ["-o", "out"] if command == "dump" else []
    message = andon(command, *GIVEN, "--size", "row=2", *folder, status=2).stderr
    assert "no size named 'row'" in message
    assert "did you mean 'rows'?" in message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.andon"], "missing.andon"),
        (["typo.andon"], "typo.andon:2"),
        (GIVEN[:2], "weight 'layer.w' is missing"),
        ([GIVEN[0], *GIVEN[2:]], "input 'x' is missing"),
        ([*GIVEN, "x=x.npy"], "input 'x' is given twice"),
        ([*GIVEN, "z=x.npy"], "no input 'z'; its inputs are 'x'"),
        ([*GIVEN, "x.npy"], "expected NAME=FILE.npy"),
        (["log.andon", "x=short.npy"], "short.npy"),
        (["log.andon", "x=wide.npy"], "[2, 5]"),
        ([*GIVEN, "--size", "rows=3"], "rows"),
        ([*GIVEN, "--size", "rows"], "expected NAME=N"),
        ([*GIVEN, "--size", "rows=-1"], "expected NAME=N"),
        ([*GIVEN, "--size", "rows=2", "--size", "rows=3"], "two values"),
        ([*GIVEN, "--device", "tpu"], "unknown device 'tpu'"),
        ([*GIVEN, "--target", "z80"], "unknown target 'z80'"),
        ([*GIVEN, "--target", "x.npy"], "not a device description"),
        ([*GIVEN, "--guard", "maybe"], "strict"),
        ([*GIVEN, "--precision", "f8"], "bf16"),
        ([*GIVEN, "--threads", "0"], "--threads"),
        ([*GIVEN, "--threads", "many"], "--threads"),
        ([*GIVEN, "--sample-rate", "0"], "sample"),
        ([*GIVEN, "--tiles", "8x8"], "--tiles"),
        ([*GIVEN, "--fast"], "--fast"),
        ([], "GRAPH"),
    ],
)
def test_bad_input_exits_with_2_names_its_cause_and_writes_nothing(tmp_path, arguments, words):
    write(tmp_path / "typo.andon", "input x: f32[4]\ny = sofmax(x)\noutput y\n")
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    np.save("wide.npy", np.ones((2, 5), np.float32))
    result = andon("run", *arguments, "-o", "out", status=2)
    assert words in result.stderr
    assert result.stdout == ""
    assert not (tmp_path / "out").exists()


def test_help_and_version_succeed_and_no_command_is_bad_usage():
    assert "--weights" in andon("run", "--help").stdout
    assert andon("--version").stdout.startswith("andon 0.")
    for arguments in [], ["fly"], ["cache"], ["dump", SOFTMAX]:
        assert "--help" in andon(*arguments, status=2).stderr


def test_an_output_that_cannot_be_written_exits_with_1():
    assert "x.npy/out" in andon("run", *GIVEN, "-o", "x.npy/out", status=1).stderr
    with open("/dev/full", "w") as full:
        assert subprocess.run([BUILD / "bin/andon", "run", *GIVEN], stdout=full).returncode == 1


def test_without_a_driver_auto_runs_on_the_cpu_and_vulkan_exits_with_1():
    env = {"VK_DRIVER_FILES": "missing.json"}
    assert "552" in andon("run", *GIVEN, env=env).stdout
    assert "vulkan" in andon("run", *GIVEN, "--device", "vulkan", env=env, status=1).stderr
    assert [found["id"] for found in andon_json("devices", env=env)["devices"]] == [
        "cpu",
        "reference",
    ]


def test_a_tripped_guard_exits_with_3_and_leaves_earlier_outputs_alone(tmp_path):
    andon("run", *GIVEN, "-o", "out")
    result = andon("run", "log.andon", "x=x.npy", "-o", "out", status=3)
    assert "log.andon:2" in result.stderr
    assert "[0, 0]" in result.stderr
    np.testing.assert_array_equal(np.load("out/y.npy"), X @ W)


@pytest.mark.parametrize(("option", "value"), [("--guard", "off"), ("--action", "log")])
def test_a_bad_number_is_written_when_guards_are_off_or_only_log(option, value):
    result = andon("run", "log.andon", "x=x.npy", "-o", "out", option, value)
    assert ("log.andon:2" in result.stderr) == (value == "log")
    assert np.load("out/y.npy")[0, 0] == -np.inf


def test_run_replays_a_reproducer_and_flags_override_it():
    first = andon("run", "log.andon", "x=x.npy", "--reproducer", "saved", status=3)
    os.remove("log.andon")
    os.remove("x.npy")
    replayed = andon("run", "saved", status=3)
    assert replayed.stderr.splitlines()[:2] == first.stderr.splitlines()[:2]
    assert "-inf" in andon("run", "saved", "--guard", "off").stdout


def test_plan_needs_no_tensors_and_takes_sizes_from_those_given():
    plan = andon_json("plan", SOFTMAX, "--size", "rows=7")
    assert [kernel["skeleton"] for kernel in plan["kernels"]] == ["reduce"]
    assert [op["op"] for op in plan["kernels"][0]["ops"]] == ["max", "exp_sub", "sum", "normalize"]
    assert plan["kernels"][0]["bytes"] == 2 * 7 * 1024 * 4
    assert 0 <= plan["scratch_bytes"] < 7 * 1024 * 4
    assert andon_json("plan", *GIVEN)["sizes"] == {"rows": 2}


def test_plan_gives_a_reason_for_each_boundary_between_kernels():
    plan = andon_json("plan", EXAMPLES / "bert_layer.andon")
    text = andon("plan", EXAMPLES / "bert_layer.andon").stdout
    written = set()
    for kernel in plan["kernels"]:
        assert len(kernel["refusals"]) >= len(written & set(kernel["reads"]))
        assert all(refusal["reason"] in text for refusal in kernel["refusals"])
        written |= set(kernel["writes"])
    assert "not fused" in text


def test_bench_invents_missing_tensors_and_counts_what_no_cache_held(tmp_path, device):
    env = {"ANDON_CACHE_DIR": tmp_path / "cache"}
    arguments = ["bench", "linear.andon", "--size", "rows=5", "--device", device, "--seconds", "0"]
    cold = andon_json(*arguments, "--brief", env=env)
    warm = andon_json(*arguments, "--brief", env=env)
    # On Vulkan a kernel may have two shaders.
    assert cold["kernels_compiled"] in (2, 3, 4)
    assert warm["kernels_compiled"] == 0
    assert 0 < cold["best_seconds"] <= cold["seconds"]
    assert cold["compile_seconds"] > 0
    assert (cold["device_seconds"] is None) == (device == "cpu")


def test_bench_lists_each_kernel_and_does_not_guess_a_size():
    table = andon("bench", *GIVEN, "--seconds", "0").stdout.splitlines()
    assert table[-3].split()[:5] == ["kernel", "skeleton", "time", "GFLOP/s", "GB/s"]
    assert [row.split()[1] for row in table[-2:]] == ["matmul", "reduce"]
    assert "--size rows=N" in andon("bench", SOFTMAX, status=2).stderr
    assert "are random" in andon("bench", "log.andon", status=3).stderr


def test_a_saved_description_gives_the_plan_of_its_device_with_no_driver(tmp_path, device):
    saved = write(tmp_path / "saved.json", andon("devices", "--json").stdout)
    arguments = ["plan", "linear.andon", "--device", device, "--threads", "2"]
    offline = andon_json(*arguments, "--target", saved, env={"VK_DRIVER_FILES": "missing.json"})
    assert offline == andon_json(*arguments)
    assert "552" in andon("run", *GIVEN, "--device", device, "--target", saved).stdout
    assert all(
        found["name"] in andon("devices").stdout
        for found in json.loads(saved.read_text())["devices"]
    )


def test_the_check_of_a_device_reaches_every_skeleton_and_path() -> None:
    report = andon("devices", "--check", "--device", "vulkan").stdout
    for skeleton in ["map", "reduce", "scan", "matmul", "matvec", "attention", "scatter", "sort"]:
        assert f"{skeleton}: " in report
    assert "matmul: cooperative matrix" in report
    assert "GFLOP/s" in report
    assert report.endswith("all checks passed\n")
    assert "--check" in andon("devices", "--device", "cpu", status=2).stderr


def test_a_slip_in_an_edited_description_gets_its_line(tmp_path):
    saved = write(tmp_path / "saved.json", '{\n  "version": 1,\n  "devices": [1,,]\n}\n')
    assert "line 3" in andon("plan", "linear.andon", "--target", saved, status=2).stderr


def test_cache_info_counts_entries_and_clear_removes_them(tmp_path):
    env = {"ANDON_CACHE_DIR": tmp_path / "cache"}

    def field(name):
        return dict(
            line.split(None, 1) for line in andon("cache", "info", env=env).stdout.splitlines()
        )[name]

    andon("run", *GIVEN, "--device", "cpu", env=env)
    assert field("directory") == str(tmp_path / "cache")
    assert int(field("entries")) >= 2
    andon("cache", "clear", env=env)
    assert field("entries") == "0"


# Not even root can make a folder in /proc.
@pytest.mark.parametrize("home", [None, "missing", "/proc"])
def test_an_unusable_home_costs_at_most_one_warning(home, device, tmp_path, monkeypatch):
    for name in "ANDON_CACHE_DIR", "XDG_CACHE_HOME", "HOME":
        monkeypatch.delenv(name, raising=False)
    result = andon("run", *GIVEN, "--device", device, env={"HOME": tmp_path / home} if home else {})
    assert result.stdout.endswith("total: f32[] = 552\n")
    # A driver may make the missing folder, for a cache of its own.
    assert result.stderr.count("andon: warning") in ((1,) if device == "cpu" else (0, 1))


def test_a_long_task_shows_progress_on_a_terminal_alone():
    arguments = ["bench", *GIVEN, "--brief", "--seconds", "1", "--device", "cpu"]
    assert andon(*arguments, "--json").stderr == ""
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        env = {**os.environ, "TERM": "xterm"}
        subprocess.run([BUILD / "bin/andon", *arguments], stderr=stderr, env=env, check=True)
        stderr.write(b"end\n")
        stderr.flush()
        text = shown.readline()
    assert b"timing [" in text
    assert text.endswith(b"\r\033[Kend\r\n")
