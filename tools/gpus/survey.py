"""Compiles sample kernels with Mesa's drivers for Intel and AMD GPUs, which needn't be here."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from samples import SAMPLES, SELF_TEST

ROOT = Path(__file__).resolve().parents[2]
KERNEL_SECONDS = 3
LAYER_SECONDS = 5
LAYER = "bert_layer"
HUNG_SECONDS = 600


@dataclass(frozen=True)
class Vendor:
    driver: str
    preloaded: tuple[str, ...]
    chip_variable: str
    chips: tuple[str, ...]


VENDORS = {
    "amd": Vendor(
        "libvulkan_radeon.so",
        # The toolchain's libdrm calls an older C library's stat, which Debian's shim doesn't catch.
        ("libamdgpu_noop_drm_shim.so", "libdrm.so.2", "libdrm_amdgpu.so.1"),
        "AMDGPU_GPU_ID",
        ("navi31", "navi21", "renoir", "polaris10"),
    ),
    "intel": Vendor(
        "libvulkan_intel.so",
        ("libintel_noop_drm_shim.so",),
        "INTEL_STUB_GPU_PLATFORM",
        ("tgl", "dg2", "mtl", "lnl"),
    ),
}
VENDOR_OF = {chip: name for name, vendor in VENDORS.items() for chip in vendor.chips}


def environment(chip: str, libraries: Path, folder: Path) -> dict[str, str]:
    vendor = VENDORS[VENDOR_OF[chip]]
    manifest = folder / "driver.json"
    driver = {"library_path": str(libraries / vendor.driver), "api_version": "1.4.0"}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    return {
        **os.environ,
        vendor.chip_variable: chip,
        "VK_DRIVER_FILES": str(manifest),
        "LD_PRELOAD": ":".join(str(libraries / name) for name in vendor.preloaded),
        "LD_LIBRARY_PATH": str(libraries),
        "ANDON_VULKAN_VALIDATION": "1",
        # No cache may hide the time that a first compile takes.
        "ANDON_CACHE_DIR": str(folder / "cache"),
        "MESA_SHADER_CACHE_DISABLE": "true",
    }


def judge(lines: list[str], limit_times: bool) -> list[str]:
    """Prints the table, and gives what is past a limit."""
    faults = []
    layer_seconds = 0.0
    print(f"  {'sample':20} subgroup registers spills schedules seconds  kernel")
    for line in lines:
        sample, kernel, subgroup, registers, spills, tried, text = line.split("\t")
        seconds = float(text)
        if kernel == "total":
            layer_seconds += seconds if sample == LAYER or sample in SELF_TEST else 0
            continue
        size = "any" if subgroup == "0" else subgroup
        print(
            f"  {sample:20} {size:>8} {registers:>9} {spills:>6} {tried:>9} {seconds:7.2f}", end=""
        )
        print(f"  {kernel}")
        if int(spills) > 0:
            faults.append(f"{sample}: {kernel} spills {spills} registers")
        if limit_times and seconds >= KERNEL_SECONDS:
            faults.append(f"{sample}: {kernel} takes {seconds:.1f} s to compile")
    if layer_seconds > 0:
        print(f"  {LAYER} with the self-test: {layer_seconds:.2f} s")
    if limit_times and layer_seconds >= LAYER_SECONDS:
        faults.append(f"{LAYER} with the self-test takes {layer_seconds:.1f} s to compile")
    return faults


def survey(chip: str, graphs: dict[str, str], libraries: Path, limit_times: bool) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = [folder / f"{sample}.andon" for sample in graphs]
        for file, text in zip(files, graphs.values(), strict=True):
            file.write_text(text)
        try:
            done = subprocess.run(
                [ROOT / "build/bin/compile_samples", *files],
                env=environment(chip, libraries, folder),
                capture_output=True,
                text=True,
                timeout=HUNG_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return [f"the samples had not compiled after {HUNG_SECONDS} s"]
    device, *lines = done.stdout.splitlines() or ["no device"]
    print(f"{chip}: {device}")
    faults = judge(lines, limit_times)
    if done.returncode != 0:
        faults.append(f"exit status {done.returncode}\n{done.stderr}")
    return faults


def main() -> int:
    graphs = {**SELF_TEST, LAYER: (ROOT / f"examples/{LAYER}.andon").read_text(), **SAMPLES}
    parser = argparse.ArgumentParser(prog="./dev gpus", description=__doc__)
    parser.add_argument("chips", nargs="*", choices=[*VENDORS, *VENDOR_OF], help="default: all")
    parser.add_argument("--only", nargs="+", choices=list(graphs), metavar="SAMPLE")
    parser.add_argument("--any-time", action="store_true", help="print times, but set no limit")
    parser.add_argument("--libraries", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--list-vendors", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    wanted = set(arguments.chips or VENDORS)
    chips = [chip for chip, vendor in VENDOR_OF.items() if {chip, vendor} & wanted]
    if arguments.list_vendors:
        print(*{VENDOR_OF[chip] for chip in chips})
        return 0

    chosen = {name: graphs[name] for name in arguments.only or graphs}
    faults = [
        f"{chip}: {fault}"
        for chip in chips
        for fault in survey(chip, chosen, arguments.libraries, not arguments.any_time)
    ]
    print("\n".join(faults) or "every chip is within the limits")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
