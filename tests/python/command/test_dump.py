import json
import re

import numpy as np
import pytest
from harness import EXAMPLES, ROOT, SOFTMAX, andon, andon_json, contents, run, write

SAVED = ROOT / "tests/inspect/devices_v1.json"
CPU_TARGETS = [
    "host",
    "x86-64-v2",
    "x86-64-v3",
    "x86-64-v4",
    "x86-64-amx",
    "aarch64",
    f"{SAVED}#cpu",
]
GPU_TARGETS = ["vulkan-plain", "vulkan-coopmat", "vulkan-coopmat2", str(SAVED)]
GPU_TARGETS += ["vulkan-intel-xe", "vulkan-amd-rdna3"]
NO_DRIVER = {"VK_DRIVER_FILES": "missing.json"}

EVERY_SKELETON = """\
input x: f32[rows, 64]
input w: f32[64, 64]
q = matmul(x, w)
mixed = attention(q, x, x, causal=true)
y = cumsum(softmax(mixed), axis=0)
turned = transpose(x)
output y
output turned
"""


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return write(tmp_path_factory.mktemp("graph") / "graph.andon", EVERY_SKELETON)


@pytest.fixture(scope="module")
def dumped(graph, tmp_path_factory):
    """The folder of a target's dump, which was made with no Vulkan driver present."""
    folders = {}

    def folder_of(target):
        if target not in folders:
            folders[target] = folder = tmp_path_factory.mktemp("dump")
            andon(
                "dump", graph, "--target", target, "--precision", "f16", "-o", folder, env=NO_DRIVER
            )
        return folders[target]

    return folder_of


def kernel_files(folder, suffix):
    """The files with this suffix, of which each kernel must have one or more."""
    kernels = json.loads((folder / "plan.json").read_text())["kernels"]
    assert {k["skeleton"] for k in kernels} == {"map", "reduce", "scan", "matmul", "attention"}
    groups = [sorted(folder.glob(f"{kernel['code']}*{suffix}")) for kernel in kernels]
    assert all(groups)
    return [file for group in groups for file in group]


def text_of(folder, pattern):
    return "".join(file.read_text() for file in folder.glob(pattern))


def short(target):
    return target.rsplit("/", 1)[-1]


@pytest.mark.parametrize("target", CPU_TARGETS, ids=short)
def test_every_llvm_module_passes_the_verifier_and_has_assembly(dumped, target):
    for module in kernel_files(dumped(target), ".ll"):
        run("opt", "-passes=verify", "-disable-output", module)
        assert "ret" in module.with_suffix(".s").read_text()


@pytest.mark.parametrize("target", GPU_TARGETS, ids=short)
def test_every_shader_compiles_alone_is_valid_and_says_how_to_launch_it(dumped, target, tmp_path):
    folder = dumped(target)
    for shader in kernel_files(folder, ".comp"):
        run("glslang", "--target-env", "vulkan1.3", shader, "-o", tmp_path / "again.spv")
        run("spirv-val", "--target-env", "vulkan1.3", shader.with_suffix(".spv"))
        assert "OpEntryPoint" in shader.with_suffix(".spvasm").read_text()
    for file in kernel_files(folder, ".launch.json"):
        launch = json.loads(file.read_text())
        assert any(word["holds"] == "buffer address" for word in launch["table"])
        assert min(min(dispatch["workgroups"]) for dispatch in launch["dispatches"]) >= 1


@pytest.mark.parametrize(
    ("target", "files", "instruction"),
    [
        ("aarch64", "*_matmul.s", r"fmla\s+v\d+\.4s"),
        ("x86-64-v3", "*_matmul.s", r"vfmadd\d+ps.*ymm"),
        ("x86-64-v4", "*_matmul.s", r"vfmadd\d+ps.*zmm"),
        ("vulkan-coopmat", "*_matmul*.spvasm", "OpCooperativeMatrixMulAddKHR"),
        ("vulkan-coopmat2", "*_attention*.spvasm", "SPV_NV_cooperative_matrix2"),
    ],
)
def test_a_dump_holds_the_instructions_of_its_target(dumped, target, files, instruction):
    assert re.search(instruction, text_of(dumped(target), files))


def test_a_dump_holds_no_instruction_beyond_its_target(dumped):
    assert not re.search("[yz]mm", text_of(dumped("x86-64-v2"), "*.s"))
    assert "CooperativeMatrix" not in text_of(dumped("vulkan-plain"), "*.spvasm")


@pytest.mark.parametrize("target", ["aarch64", "vulkan-coopmat"])
def test_the_same_input_gives_the_same_bytes(dumped, graph, target, tmp_path):
    env = {"ANDON_NUM_THREADS": 7}
    andon("dump", graph, "--target", target, "--precision", "f16", "-o", tmp_path, env=env)
    assert contents(tmp_path) == contents(dumped(target))


def test_the_graph_after_each_pass_reads_back_and_computes_the_same(dumped, tmp_path):
    random = np.random.default_rng(0)
    np.save(tmp_path / "x.npy", random.uniform(-1, 1, (5, 64)).astype(np.float32))
    np.save(tmp_path / "w.npy", random.uniform(-0.2, 0.2, (64, 64)).astype(np.float32))
    stages = sorted(dumped("host").glob("*.andon"))
    assert len(stages) >= 3
    assert "guard" in stages[-1].read_text()
    results = []
    for stage in stages:
        andon("run", stage, "x=x.npy", "w=w.npy", "--device", "reference", "-o", ".", cwd=tmp_path)
        results.append(np.load(tmp_path / "y.npy"))
        np.testing.assert_allclose(results[-1], results[0], atol=1e-3)


@pytest.mark.parametrize(
    ("target", "suffix", "tilings"),
    [
        ("x86-64-v2", ".ll", ["32x32x16/8x32x16/4x8x1", "24x16x32/6x16x32/3x4x1"]),
        ("vulkan-plain", ".comp", ["32x32x8/16x16x8/2x4x1", "32x64x16/16x32x16/4x4x1"]),
    ],
)
def test_forced_tiles_change_the_code_and_not_the_results(tmp_path, target, suffix, tilings):
    write(tmp_path / "g.andon", "input a: f32[70, 70]\ny = matmul(a, a)\noutput y\n")
    a = np.random.default_rng(0).integers(-4, 5, (70, 70)).astype(np.float32)
    np.save(tmp_path / "a.npy", a)
    code = set()
    for tiles in tilings:
        options = ["g.andon", "a=a.npy", "--target", target, "--tiles", tiles, "-o", "out"]
        andon("dump", *options, cwd=tmp_path)
        andon("run", *options, cwd=tmp_path)
        code.add(text_of(tmp_path / "out", f"*{suffix}"))
        np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), a @ a)
    assert len(code) == len(tilings)


@pytest.mark.parametrize("target", ["x86-64-v3", "vulkan-plain"])
def test_names_that_look_like_code_stay_names(target, tmp_path):
    names = ['a"\n}\n#error */ \\', "b\r\n.error\ndefine void @phase0(", 'n", "\u00e9\t']
    a, b, n = (json.dumps(name, ensure_ascii=False) for name in names)
    text = f"input {a}: f32[{n}, 4]\n{b} = softmax({a}) @(op={a}, name={b}, file={b})\noutput {b}\n"
    out = tmp_path / "out"
    andon("dump", write(tmp_path / "g.andon", text), "--target", target, "-o", out)

    plan = json.loads((out / "plan.json").read_text())
    (kernel,) = plan["kernels"]
    assert [kernel["ops"][0]["op"], kernel["ops"][0]["name"], *plan["sizes"]] == names
    code = out / kernel["code"]
    if target == "vulkan-plain":
        run("glslang", "--target-env", "vulkan1.3", f"{code}.comp", "-o", tmp_path / "again.spv")
        assert json.loads(code.with_suffix(".launch.json").read_text())["table"]
    else:
        run("opt", "-passes=verify", "-disable-output", f"{code}.ll")
        run("llvm-mc", "-triple=x86_64", f"{code}.s")


def test_kernels_with_the_same_code_share_their_files():
    kernels = andon_json("plan", EXAMPLES / "bert_layer.andon")["kernels"]
    assert len({kernel["code"] for kernel in kernels}) < len(kernels)


def test_a_dump_that_fails_writes_nothing(graph, tmp_path):
    andon("dump", graph, "--tiles", "7x7x7/5x5x5/3x3x3", "-o", tmp_path / "out", status=2)
    andon("dump", graph, "--device", "reference", "-o", tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()


def test_the_environment_asks_for_a_dump_of_whatever_is_compiled(tmp_path, device):
    np.save(tmp_path / "x.npy", np.zeros((3, 1024), np.float32))
    arguments = [SOFTMAX, f"x={tmp_path}/x.npy", "--device", device]
    andon("run", *arguments, env={"ANDON_DUMP_DIR": tmp_path / "asked"})
    andon("dump", *arguments, "-o", tmp_path / "direct")
    (folder,) = (tmp_path / "asked").iterdir()
    assert folder.name.startswith("softmax-")
    assert contents(folder) == contents(tmp_path / "direct")

    unwritable = andon("run", *arguments, env={"ANDON_DUMP_DIR": tmp_path / "x.npy"})
    assert "ANDON_DUMP_DIR" in unwritable.stderr
    assert unwritable.stdout.startswith("y: f32[3, 1024]")
