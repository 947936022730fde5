"""Installing the package as a user does. These tests build it, and download from PyPI."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.full

ROOT = Path(__file__).resolve().parents[2]
ORDER = Path(__file__).with_name("import_order.py")
TOOLCHAIN_VARIABLES = ("PYTHONPATH", "CC", "CXX", "CMAKE_PREFIX_PATH", "LD_LIBRARY_PATH")
# A Vulkan loader comes with a GPU's driver, so a machine with no GPU may have only the toolchain's.
LOADER = {"ANDON_VULKAN_LOADER": f"{sys.prefix}/lib/libvulkan.so.1"}
# Prints the libraries that Andon brings into a process.
LOADED = """
import numpy
def loaded(): return {line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}
before = loaded()
import andon._core
print(*(path for path in loaded() - before if "lib-dynload" not in path))
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


class Venv:
    """A clean virtual environment, whose commands see nothing of the checkout."""

    def __init__(self, folder):
        self.folder = folder
        run(sys.executable, "-m", "venv", folder)
        self.environment = {k: v for k, v in os.environ.items() if k not in TOOLCHAIN_VARIABLES}
        self.environment |= {"PATH": str(folder / "bin"), "ANDON_CACHE_DIR": "off", **LOADER}

    def run(self, *command):
        return run(*command, env=self.environment, cwd=self.folder)

    def check_andon(self):
        (self.folder / "g.andon").write_text("input x: f32[8, 8]\ny = softmax(x)\noutput y\n")
        assert '"seconds"' in self.run("andon", "bench", "g.andon", "--device", "cpu", "--json")
        self.run("python", ORDER, "andon")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "dev", "wheel", "--wheel-dir", folder)
    [built] = folder.glob("andon-*.whl")
    return built


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    venv = Venv(tmp_path_factory.mktemp("venv"))
    venv.run("pip", "install", "--no-compile", wheel)
    return venv


def test_the_wheel_gives_the_package_and_the_command(venv):
    venv.check_andon()


def test_auditwheel_confirms_the_wheels_tag(wheel):
    assert wheel.name.endswith("-manylinux_2_28_x86_64.whl")
    verdict = " ".join(run("auditwheel", "show", wheel).split())
    assert int(re.search(r'platform tag: "manylinux_2_(\d+)_x86_64"', verdict)[1]) <= 28


def test_the_wheel_loads_no_library_of_the_toolchain(venv):
    loaded = venv.run("python", "-c", LOADED).split()
    assert any("libandon" in path for path in loaded)
    assert [path for path in loaded if path.startswith(os.path.realpath(sys.prefix))] == []
    for binary in [*venv.folder.rglob("andon/lib/*"), *venv.folder.rglob("andon/bin/*")]:
        assert sys.prefix not in run("readelf", "--dynamic", binary)


def test_the_wheel_carries_the_notices_of_what_it_bundles(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    noticed = {name.split("/")[2] for name in names if name.startswith("andon/notices/")}
    assert {
        "llvmdev",
        "glslang",
        "spirv-tools",
        "spdlog",
        "libstdcxx",
        "volk",
        "nanobind",
    } <= noticed
    assert {"andon/py.typed", "andon/_core.pyi"} <= set(names)


@pytest.mark.parametrize("order", ["andon torch backend", "torch backend vulkan"])
def test_the_wheel_gives_the_backend_before_or_after_torch(venv, order, tmp_path):
    # PyTorch is the toolchain's, to save its download.
    for installed in venv.folder.glob("lib/*/site-packages/andon*"):
        (tmp_path / installed.name).symlink_to(installed)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), **LOADER}
    run(sys.executable, ORDER, *order.split(), env=environment, cwd=tmp_path)


def test_the_wheel_works_before_and_after_triton_and_llvmlite(venv):
    venv.run("pip", "install", "--no-compile", "triton", "llvmlite")
    venv.run("python", ORDER, "andon", "triton", "llvmlite", "vulkan")
    venv.run("python", ORDER, "libstdc++", "llvmlite", "triton", "andon", "vulkan")


def test_pip_installs_from_a_git_url(tmp_path):
    venv = Venv(tmp_path / "venv")
    pip = shutil.which("pip", path=venv.environment["PATH"])
    run(ROOT / "dev", "exec", pip, "install", "--no-compile", f"git+file://{ROOT}")
    venv.check_andon()
