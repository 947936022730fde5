"""The installed package, as a program's author uses it: with the system's compiler, in a place of
their choice, and with neither the checkout nor its toolchain within reach."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, run, write

from andon import __version__

TOOLCHAIN = Path(sys.prefix).resolve()
SYSTEM_PATH = "/usr/bin:/bin"
C_OUTPUT = "0.25 0.25 0.25 0.25\n0.50 0.50 0.00 0.00\nNaN made by softmax on line 2, in row 1\n"
CPP_OUTPUT = "0.125\n0.125\n0.125\n0.625\nguard: NaN in output 'y'"
# An exception of Andon's leaves the program's own state for exceptions as it was.
GUEST = """
#include <andon/andon.hpp>
#include <cstdio>
#include <exception>
static_assert(ANDON_VERSION >= ANDON_MAKE_VERSION(0, 1, 0));
int main() {
  std::exception_ptr kept;
  try {
    andon::Graph::parse("output y");
  } catch (const std::runtime_error&) {
    kept = std::current_exception();
  }
  try {
    std::rethrow_exception(kept);
  } catch (const andon::Error& error) {
    if (error.kind() != andon::ErrorKind::input) return 1;
  }
  std::printf("%d %d %s\\n", std::uncaught_exceptions(), andon::version() == ANDON_VERSION,
              andon::version_string());
}
"""


def can_hide_folders():
    probe = ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", ROOT]
    return shutil.which("unshare") and subprocess.run(probe, capture_output=True).returncode == 0


class Author:
    """Someone who has only the package in `prefix`, and the system."""

    def __init__(self, prefix):
        self.prefix = prefix
        self.examples = prefix / "share/doc/andon/examples"
        [self.library] = prefix.glob("lib*/libandon.so")
        # Where the system allows it, empty folders cover these. Otherwise no variable leads there.
        self.hidden = [TOOLCHAIN.parent, ROOT] if can_hide_folders() else []

    def shell(self, script, folder, needs=()):
        for name in needs:
            if shutil.which(name, path=SYSTEM_PATH) is None:
                missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
                missing(f"the system has no {name}")
        covers = "".join(f"mount -t tmpfs none {shlex.quote(str(path))}\n" for path in self.hidden)
        return run(
            *(["unshare", "--map-root-user", "--mount"] if self.hidden else []),
            *("env", "-i", f"PATH={SYSTEM_PATH}", f"HOME={folder}", f"PREFIX={self.prefix}"),
            f"PKG_CONFIG_PATH={self.library.parent}/pkgconfig",
            *("bash", "-e", "-c", covers + script),
            cwd=folder,
        ).stdout

    def check_cmake(self, folder, c, cpp):
        self.shell(
            f"CC={c} CXX={cpp} cmake -S {self.examples} -B . -DCMAKE_PREFIX_PATH=$PREFIX\n"
            "cmake --build . --target andon_softmax andon_softmax_c andon_pipeline",
            folder,
            needs=[c, cpp, "cmake", "make", "glslangValidator"],
        )
        assert self.shell("./andon_softmax", folder).startswith(CPP_OUTPUT)
        assert self.shell("./andon_softmax_c", folder) == C_OUTPUT
        # The only Vulkan driver here is the toolchain's, which needs that toolchain's C++ runtime.
        frames = run(folder / "andon_pipeline", env={"LD_LIBRARY_PATH": TOOLCHAIN / "lib"}).stdout
        assert "frame 2: guard: NaN" in frames
        assert frames.endswith("frame 3: 3.00 4.00 5.00 6.00\n")


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", BUILD, "--prefix", folder / "installed")
    return Author((folder / "installed").rename(folder / "moved"))


def test_cmake_builds_the_examples_with_the_systems_gcc(author, tmp_path):
    author.check_cmake(tmp_path, "gcc", "g++")


@pytest.mark.full
def test_cmake_builds_the_examples_with_the_systems_clang(author, tmp_path):
    versions = [
        path.name.removeprefix("clang++") for path in Path("/usr/bin").glob("clang++-[0-9][0-9]")
    ]
    newest = max(versions, default="")
    if newest < "-16":
        pytest.skip("the system has no Clang 16 or later")
    author.check_cmake(tmp_path, f"clang{newest}", f"clang++{newest}")


def test_pkg_config_builds_c_and_cpp_and_exceptions_cross(author, tmp_path):
    write(tmp_path / "guest.cpp", GUEST)
    printed = author.shell(
        "libdir=$(pkg-config --variable=libdir andon)\n"
        'flags="$(pkg-config --cflags --libs andon) -Wl,-rpath,$libdir"\n'
        f"gcc -std=c11 -Wall -Werror {author.examples}/softmax.c $flags -lm -o c && ./c\n"
        "g++ -std=c++20 -Wall -Werror guest.cpp $flags -o guest && ./guest\n"
        "pkg-config --modversion andon",
        tmp_path,
        needs=["gcc", "g++", "pkg-config"],
    )
    assert printed == f"{C_OUTPUT}0 1 {__version__}\n{__version__}\n"


def test_the_command_compiles_for_both_backends(author, tmp_path):
    graph = author.examples / "minilm_attention.andon"
    author.shell(
        f"$PREFIX/bin/andon bench {author.examples}/softmax.andon --device cpu --size rows=8\n"
        f"$PREFIX/bin/andon dump {graph} --target vulkan-coopmat -o dump",
        tmp_path,
    )
    assert list((tmp_path / "dump").rglob("*.spvasm")) != []


def test_it_needs_only_what_an_old_system_has(author):
    binaries = [author.prefix / "bin/andon", author.library, *author.library.parent.glob("andon/*")]
    for binary in binaries:
        listed = run("readelf", "--dynamic", "--version-info", "--wide", binary).stdout
        assert all(path.startswith("$ORIGIN") for path in re.findall(r"path: \[(.*)\]", listed))
        for family, oldest in ("GLIBC_2", 28), ("GLIBCXX_3.4", 24), ("CXXABI_1.3", 11):
            assert max(map(int, re.findall(rf"{family}\.(\d+)", listed)), default=0) <= oldest, (
                binary
            )
    loaded = re.findall(r"=> (\S+)", run("env", "-i", "ldd", author.prefix / "bin/andon").stdout)
    assert "not" not in loaded
    assert [path for path in loaded if Path(path).resolve().is_relative_to(TOOLCHAIN)] == []
    assert "soname: [libandon.so.0.1]" in run("readelf", "--dynamic", author.library).stdout


def test_only_the_public_api_is_exported(author):
    def exported(*options):
        listed = run(
            "nm", "--dynamic", "--defined-only", "--just-symbols", *options, author.library
        )
        return listed.stdout.splitlines()

    declared = "".join(header.read_text() for header in (ROOT / "include/andon").glob("*.h*"))
    words = set(re.findall(r"\w+", declared))
    for symbol in exported("--demangle"):
        name = re.sub(r"^(typeinfo( name)?|vtable) for |\[abi:\w+\]|operator.*|\(.*", "", symbol)
        assert re.match(r"andon(_|::(?!(ir|engine|runtime|codegen|support|c_api)::))", name), symbol
        assert set(re.findall(r"\w+", name)) <= words, symbol
    c_api = set(re.findall(r"\b(andon_\w+)\(", declared))
    assert c_api - {"andon_log_sink"} <= set(exported())


def test_it_carries_the_notices_of_what_it_bundles(author):
    noticed = {path.parent.name for path in author.prefix.glob("share/doc/andon/notices/*/*")}
    assert {"llvmdev", "glslang", "spirv-tools", "spdlog", "libstdcxx", "volk", "dlpack"} <= noticed


@pytest.mark.full
def test_the_tarball_works_wherever_it_is_unpacked(tmp_path):
    subprocess.run([ROOT / "dev", "package", tmp_path], check=True)
    [tarball] = tmp_path.glob("andon-*-linux-*.tar.gz")
    run("tar", "-xf", tarball, cwd=tmp_path)
    (tmp_path / "out").mkdir()
    Author(tmp_path / tarball.name.removesuffix(".tar.gz")).check_cmake(
        tmp_path / "out", "gcc", "g++"
    )
