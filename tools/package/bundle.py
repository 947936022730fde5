"""Makes an installed package stand alone: copies in the toolchain's libraries, with their notices.

The copies get file names and symbol names of their own. Then a process can hold another spdlog,
glslang or SPIRV-Tools, loaded before or after, and neither side reaches into the other.

The C++ runtime is not copied, since objects and exceptions pass between Andon and its host. What an
old system's runtime lacks comes from a small library that is built from backports.cpp.

It prints the files that it adds.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from symbol_versions import drop_too_new_versions, symbols, too_new_symbols

SHARED_WITH_THE_HOST = {"libgcc_s.so.1", "libstdc++.so.6"}
BACKPORTS = "libbackports-andon.so"
# The parts of libstdc++.a that came after GCC 8, and keep no state that a process must share.
NEWER_PARTS = ["floating_from_chars.o", "floating_to_chars.o", "fs_dir.o", "fs_ops.o", "fs_path.o"]
# The conda packages whose code is compiled or linked into Andon's own files.
BUILT_IN = [
    "cli11",
    "dlpack",
    "libboost-headers",
    "libstdcxx",
    "libvulkan-headers",
    "llvmdev",
    "nlohmann_json",
    "vulkan-memory-allocator",
    "xxhash",
]


def run(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def toolchain_libraries(binaries: list[Path], prefix: Path) -> dict[str, Path]:
    """What the binaries need from the toolchain, directly or not, by the name that they use."""
    found: dict[str, Path] = {}
    waiting = list(binaries)
    while waiting:
        for name in run("patchelf", "--print-needed", waiting.pop()).split():
            path = prefix / "lib" / name
            if path.exists() and name not in found and name not in SHARED_WITH_THE_HOST:
                found[name] = path
                waiting.append(path)
    return found


def private_name(name: str) -> str:
    return name.replace(".so", "-andon.so", 1)


def build_backports(library: Path, wanted: set[str], compiler: Path, scratch: Path) -> None:
    """Builds a library that exports just `wanted`, and needs nothing that an old system lacks."""
    run("ar", "x", run(compiler, "-print-file-name=libstdc++.a").strip(), *NEWER_PARTS, cwd=scratch)
    exports = "".join(f"{name}; " for name in sorted(wanted))
    (scratch / "exports").write_text(f"{{ global: {exports} local: *; }};")
    source = Path(__file__).resolve().with_name("backports.cpp")
    flags = "-std=c++20 -O2 -fPIC -shared -pthread -Wl,--version-script=exports,--gc-sections"
    run(compiler, *flags.split(), source, *NEWER_PARTS, "-o", library, cwd=scratch)
    if missing := (wanted - set(symbols(library, "defined"))) | too_new_symbols(library):
        sys.exit(f"an old system lacks {', '.join(sorted(missing))}; add them to {source}")


def bundle(binaries: list[Path], libraries: dict[str, Path], folder: Path, compiler: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    copies = [folder / private_name(name) for name in libraries]
    for source, copy in zip(libraries.values(), copies, strict=True):
        shutil.copyfile(source, copy)
    too_new = {binary: too_new_symbols(binary) for binary in [*binaries, *copies]}
    backported = set().union(*too_new.values())
    runtime = Path(run(compiler, "-print-file-name=libstdc++.so.6").strip())
    private = set().union(*(symbols(copy, "defined") for copy in copies))
    private = (private - set(symbols(runtime, "defined"))) | backported
    needs = [word for name in libraries for word in ("--replace-needed", name, private_name(name))]
    with tempfile.TemporaryDirectory() as scratch:
        build_backports(folder / BACKPORTS, backported, compiler, Path(scratch))
        renames = Path(scratch, "renames")
        renames.write_text("".join(f"{symbol} andon.{symbol}\n" for symbol in sorted(private)))
        for binary in [*binaries, *copies, folder / BACKPORTS]:
            run("strip", "--strip-unneeded", binary)
            searched = [folder]
            if binary in binaries:
                searched += [other.parent for other in binaries if other.name.startswith("lib")]
            steps = sorted({os.path.relpath(each, binary.parent) for each in searched})
            # A RUNPATH would hide the program's own RPATH, by which a conda environment's Python
            # finds its newer C++ runtime. Packages that are imported later need that one.
            path = ":".join(f"$ORIGIN/{step}" for step in steps)
            run("patchelf", "--force-rpath", "--set-rpath", path, binary)
            if binary not in binaries:
                run("patchelf", "--set-soname", binary.name, binary)
            run("patchelf", *needs, binary)
            if late := too_new.get(binary):
                cleared = [word for name in late for word in ("--clear-symbol-version", name)]
                run("patchelf", "--add-needed", BACKPORTS, *cleared, binary)
                drop_too_new_versions(binary)
            run("patchelf", "--rename-dynamic-symbols", renames, binary)


def conda_notices(record: dict[str, Any], prefix: Path) -> list[Path]:
    unpacked = Path(record["extracted_package_dir"], "info", "licenses")
    installed = [prefix / name for name in record["files"] if name.startswith("share/licenses/")]
    return [path for path in [*unpacked.rglob("*"), *installed] if path.is_file()]


def copy_notices(
    folder: Path, prefix: Path, libraries: dict[str, Path], volk: Path, distributions: list[str]
) -> None:
    bundled = {f"lib/{name}" for name in libraries}
    notices = {"volk": [volk / ("copyright" if (volk / "copyright").exists() else "volk.h")]}
    for name in distributions:
        listed = metadata.files(name) or []
        notices[name] = [
            Path(str(file.locate())) for file in listed if re.match("LICEN", file.name)
        ]
    for path in (prefix / "conda-meta").glob("*.json"):
        record = json.loads(path.read_text(encoding="utf-8"))
        if record["name"] in BUILT_IN or not bundled.isdisjoint(record["files"]):
            notices[record["name"]] = conda_notices(record, prefix)
    for name, files in notices.items():
        if not files:
            sys.exit(f"the notices of {name} are gone from conda's package cache; reinstall it")
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.copyfile(file, folder / name / file.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, nargs="+", help="Andon's own, as they are installed")
    parser.add_argument("--prefix", type=Path, required=True, help="where relative paths start")
    parser.add_argument("--libraries", type=Path, required=True, help="the folder for the copies")
    parser.add_argument("--notices", type=Path, required=True, help="the folder for the notices")
    parser.add_argument("--toolchain", type=Path, required=True, help="a conda environment")
    parser.add_argument("--compiler", type=Path, required=True, help="the one that built them")
    parser.add_argument("--volk", type=Path, required=True)
    parser.add_argument("--python-package", nargs="*", default=[], help="one that is built in")
    arguments = parser.parse_args()
    toolchain, staging = arguments.toolchain, os.environ.get("DESTDIR", "")
    os.environ["PATH"] += f"{os.pathsep}{toolchain / 'bin'}"

    def installed(path: Path) -> Path:
        return Path(staging + os.path.abspath(arguments.prefix / path)).absolute()

    binaries = [installed(binary) for binary in arguments.binaries]
    folder, notices = installed(arguments.libraries), installed(arguments.notices)
    libraries = toolchain_libraries(binaries, toolchain)
    bundle(binaries, libraries, folder, arguments.compiler)
    copy_notices(notices, toolchain, libraries, arguments.volk, arguments.python_package)
    for path in sorted({*folder.iterdir(), *notices.glob("*/*")} - set(binaries)):
        print(str(path).removeprefix(staging))


if __name__ == "__main__":
    main()
