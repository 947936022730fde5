"""Makes an installed package stand alone: copies in the toolchain's libraries, with their notices.

The copies get file names and symbol names of their own. Then a process can hold another libstdc++,
spdlog or SPIRV-Tools, loaded before or after, and neither side reaches into the other.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

# One unwinder must serve the whole process, and every system has it.
SHARED_WITH_THE_HOST = {"libgcc_s.so.1"}
# The conda packages whose code is compiled or linked into Andon's own files.
BUILT_IN = [
    "cli11",
    "dlpack",
    "libboost-headers",
    "libvulkan-headers",
    "llvmdev",
    "nlohmann_json",
    "vulkan-memory-allocator",
    "xxhash",
]


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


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


def defined_symbols(library: Path) -> set[str]:
    rows = [line.split() for line in run("nm", "-D", "--defined-only", library).splitlines()]
    # An absolute symbol is the name of a version.
    return {name.partition("@")[0] for _, kind, name in rows if kind != "A"}


def bundle(package: Path, binaries: list[Path], libraries: dict[str, Path]) -> None:
    copies = [package / "lib" / private_name(name) for name in libraries]
    for source, copy in zip(libraries.values(), copies, strict=True):
        shutil.copyfile(source, copy)
    symbols = sorted(set().union(*map(defined_symbols, copies)))
    needs = [word for name in libraries for word in ("--replace-needed", name, private_name(name))]
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{symbol} andon.{symbol}\n" for symbol in symbols)
        renames.flush()
        for binary in [*binaries, *copies]:
            run("strip", "--strip-unneeded", binary)
            to_package = "/.." * (len(binary.relative_to(package).parts) - 1)
            run("patchelf", "--set-rpath", f"$ORIGIN{to_package}/lib", binary)
            if binary in copies:
                run("patchelf", "--set-soname", binary.name, binary)
            run("patchelf", *needs, binary)
            run("patchelf", "--rename-dynamic-symbols", renames.name, binary)


def conda_notices(record: dict[str, Any], prefix: Path) -> list[Path]:
    unpacked = Path(record["extracted_package_dir"], "info", "licenses")
    installed = [prefix / name for name in record["files"] if name.startswith("share/licenses/")]
    return [path for path in [*unpacked.rglob("*"), *installed] if path.is_file()]


def copy_notices(folder: Path, prefix: Path, libraries: dict[str, Path], volk: Path) -> None:
    bundled = {f"lib/{name}" for name in libraries}
    nanobind = metadata.files("nanobind") or []
    notices = {
        "volk": [volk / "volk.h"] if not (volk / "copyright").exists() else [volk / "copyright"],
        "nanobind": [Path(str(file.locate())) for file in nanobind if re.match("LICEN", file.name)],
    }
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
    parser.add_argument("package", type=Path)
    parser.add_argument("--toolchain", type=Path, required=True, help="a conda environment")
    parser.add_argument("--volk", type=Path, required=True)
    arguments = parser.parse_args()
    package, prefix = arguments.package, arguments.toolchain
    binaries = [*package.glob("_core*.so"), package / "lib/libandon.so", package / "bin/andon"]
    libraries = toolchain_libraries(binaries, prefix)
    bundle(package, binaries, libraries)
    copy_notices(package / "notices", prefix, libraries, arguments.volk)


if __name__ == "__main__":
    main()
