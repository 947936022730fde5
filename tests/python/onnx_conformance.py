"""Runs ONNX's node tests through its own runner. As a script, rewrites docs/onnx.md's table."""

import collections
import dataclasses
import unittest
import warnings
from pathlib import Path

import onnx
import onnx.backend.test
import onnx.backend.test.loader

import andon.onnx

PAGE = Path(__file__).parents[2] / "docs" / "onnx.md"
OPENING, CLOSING = "<!-- generated -->", "<!-- /generated -->"
# In onnx 1.21 these expect a result to wrap around, where the standard has it saturate.
EXPECT_WRAPPING = {
    f"test_qlinearmatmul_{rank}_int8_{scales}"
    for rank in ("2D", "3D")
    for scales in ("float16", "float32")
}


@dataclasses.dataclass
class Outcomes:
    passed: list[str] = dataclasses.field(default_factory=list)
    refused: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    failed: dict[str, str] = dataclasses.field(default_factory=dict)


def run_node_tests(device, every=1):
    class Trying(andon.onnx.Backend.using(device=device)):
        @classmethod
        def is_compatible(cls, *_):  # The runner would skip a model without saying why.
            return True

    with warnings.catch_warnings(action="ignore"):
        suite = onnx.backend.test.BackendTest(Trying).test_cases["OnnxBackendNodeModelTest"]
    outcomes = Outcomes()
    names = [n for n in unittest.defaultTestLoader.getTestCaseNames(suite) if n.endswith("_cpu")]
    for method in names[::every]:
        name = method.removesuffix("_cpu")
        try:
            getattr(suite(method), method)()
            outcomes.passed.append(name)
        except andon.onnx.UnsupportedError as error:
            outcomes.refused[name] = list(error.counts)
        except Exception as error:
            outcomes.failed[name] = f"{type(error).__name__}: {error}"
    return outcomes


def table(cpu, vulkan):
    tests_of = collections.defaultdict(set)
    for test in onnx.backend.test.loader.load_model_tests(kind="node"):
        # Newer releases of onnx make their tests in memory.
        model = test.model or onnx.load(Path(test.model_dir) / "model.onnx")
        for node in model.graph.node:
            tests_of[node.op_type].add(test.name)
    lines = [
        f"Of the {len(cpu.passed) + len(cpu.refused) + len(cpu.failed):,} node tests of ONNX "
        f"{onnx.__version__}, {len(cpu.passed):,} pass on the CPU and {len(vulkan.passed):,} on "
        f"Vulkan.\n{len(cpu.refused):,} are refused by name, and {len(cpu.failed | vulkan.failed)} "
        "fail. A test counts for each op in its graph.",
        "",
        "| Op | Pass on the CPU | Pass on Vulkan | Refused, for a type, a form or another op |",
        "| --- | ---: | ---: | ---: |",
    ]
    for op in andon.onnx.supported_ops():
        counts = (len(tests_of[op] & set(s)) for s in (cpu.passed, vulkan.passed, cpu.refused))
        lines.append(f"| {op} | {' | '.join(map(str, counts))} |")
    reasons = collections.Counter(what for refusal in cpu.refused.values() for what in refusal)
    listed = ", ".join(f"{what} ({count})" for what, count in sorted(reasons.items()))
    return "\n".join([*lines, "", f"What the refused tests need: {listed}."])


def main():
    before, _, rest = PAGE.read_text().partition(OPENING)
    outcomes = {}
    for device in ("cpu", "vulkan"):
        outcomes[device] = run_node_tests(device)
        print(f"{device}: {len(outcomes[device].passed)} passed", flush=True)
        for name, reason in outcomes[device].failed.items():
            print(f"{device}: {name} failed: {reason}", flush=True)
    text = table(**outcomes)
    PAGE.write_text(f"{before}{OPENING}\n{text}\n{CLOSING}{rest.partition(CLOSING)[2]}")


if __name__ == "__main__":
    main()
