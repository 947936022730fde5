"""Runs clang-tidy on the given files, less those that it has already passed as they are now."""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build-lint"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "andon-tidy"
INCLUDE = re.compile(r'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)
# Parsing these again for each file would be half of the time.
PRECOMPILED = """
    algorithm array chrono cmath functional map memory mutex optional set span string
    unordered_map unordered_set variant vector gtest/gtest.h
"""


@functools.cache
def included_by(file: Path) -> list[Path]:
    """The project's own files that this one includes directly."""
    names = INCLUDE.findall(file.read_text())
    places = [folder / name for name in names for folder in (file.parent, ROOT, ROOT / "include")]
    return [place.resolve() for place in places if place.is_file()]


def closure(file: Path) -> set[Path]:
    found: set[Path] = set()
    waiting = [file]
    while waiting:
        if (current := waiting.pop()) not in found:
            found.add(current)
            waiting += included_by(current)
    return found


def marker(file: Path, command: str) -> Path:
    """A name for all that decides the verdict, which is the same in every checkout."""
    digest = hashlib.sha256(command.replace(str(ROOT), "").encode())
    for part in (ROOT / ".clang-tidy", ROOT / "tools/clang.yml", Path(__file__)):
        digest.update(part.read_bytes())
    for part in sorted(closure(file)):
        digest.update(part.read_bytes())
    return PASSED / digest.hexdigest()


def clang_flags(programs: Path, scratch: Path) -> list[str]:
    """Gives clang the headers of the compiler that builds the project, precompiled."""
    compiler = os.environ["CXX"]
    libgcc = subprocess.check_output([compiler, "-print-libgcc-file-name"], text=True)
    sysroot = subprocess.check_output([compiler, "-print-sysroot"], text=True).strip()
    flags = [
        "--no-default-config",
        f"--gcc-install-dir={Path(libgcc).parent}",
        f"--sysroot={sysroot}",
        f"-isystem{Path(compiler).parent.parent / 'include'}",
        # A precompiled header and its users must agree on these.
        *("-std=c++20", "-O0", "-fPIC", "-pthread", "-march=x86-64"),
    ]
    header = scratch / "common.hpp"
    header.write_text("".join(f"#include <{name}>\n" for name in PRECOMPILED.split()))
    clang = [str(programs / "clang++"), "-c", "-fpch-instantiate-templates", *flags]
    subprocess.run([*clang, str(header), "-o", f"{header}.pch"], check=True)
    return [*flags, "-include-pch", f"{header}.pch"]


def check(command: list[str], file: Path, passed: Path) -> bool:
    result = subprocess.run([*command, str(file)], capture_output=True, text=True, check=False)
    if result.returncode == 0:
        passed.touch()
    else:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def count_faulty(due: dict[Path, Path], programs: Path, jobs: int) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:
        command = [str(programs / "clang-tidy"), "--quiet", "-p", str(BUILD)]
        command += [f"--extra-arg={flag}" for flag in clang_flags(programs, Path(scratch))]
        verdicts = pool.map(functools.partial(check, command), due, due.values())
        return list(verdicts).count(False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="where clang-tidy is")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("files", type=Path, nargs="+", help="sources, checked with their headers")
    options = parser.parse_args()

    wanted = {file.resolve() for file in options.files if file.suffix == ".cpp"}
    markers = {
        file: marker(file, entry["command"])
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if (file := Path(entry["file"]).resolve()) in wanted
    }
    due = {file: passed for file, passed in markers.items() if not passed.exists()}
    faulty = count_faulty(due, options.programs, options.jobs) if due else 0
    print(f"clang-tidy: {len(due)} checked, {len(markers) - len(due)} unchanged, {faulty} at fault")
    return 1 if faulty else 0


if __name__ == "__main__":
    sys.exit(main())
