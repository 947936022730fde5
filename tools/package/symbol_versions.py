"""The versions of symbols that an ELF file needs, against those of the oldest supported system."""

import re
import struct
import subprocess
from pathlib import Path

#: What manylinux_2_28 promises: glibc 2.28 and the C++ runtime of GCC 8.
OLDEST_SYSTEM = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}

_SHT_GNU_VERNEED = 0x6FFFFFFE


def is_too_new(version: str) -> bool:
    """`version` is such as "GLIBCXX_3.4.29"."""
    match = re.fullmatch(r"([A-Z]+)_([\d.]+)", version)
    if match is None or match[1] not in OLDEST_SYSTEM:
        return False
    return tuple(map(int, match[2].split("."))) > OLDEST_SYSTEM[match[1]]


def symbols(binary: Path, which: str) -> dict[str, str]:
    """The "defined" or "undefined" dynamic symbols, each with its version or an empty string."""
    command = ["nm", "--dynamic", "--portability", f"--{which}-only", str(binary)]
    rows = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
    # An absolute symbol is the name of a version.
    parts = [row[0].partition("@") for row in rows if row[1] != "A"]
    return {name: version.lstrip("@") for name, _, version in parts}


def too_new_symbols(binary: Path) -> set[str]:
    return {name for name, version in symbols(binary, "undefined").items() if is_too_new(version)}


def drop_too_new_versions(binary: Path) -> None:
    """Unlinks them from the list that the loader checks. No symbol may still refer to one."""
    data = bytearray(binary.read_bytes())
    table, header_bytes, count = struct.unpack_from("<40xQ10xHH", data)
    # Each section's type, its offset, and the number of the section that has its strings.
    sections = [
        struct.unpack_from("<4xI16xQ8xI", data, table + i * header_bytes) for i in range(count)
    ]
    for kind, library, link in sections:
        while kind == _SHT_GNU_VERNEED:
            _drop_from_library(data, library, strings=sections[link][1])
            [step] = struct.unpack_from("<12xI", data, library)
            if step == 0:
                break
            library += step
    binary.write_bytes(data)


def _drop_from_library(data: bytearray, library: int, strings: int) -> None:
    """`library` is the offset of an Elf64_Verneed, which heads a chain of Elf64_Vernaux."""
    count, step = struct.unpack_from("<2xH4xI", data, library)
    entry, kept = library, []
    for _ in range(count):
        entry += step
        name, step = struct.unpack_from("<8xII", data, entry)
        if not is_too_new(data[strings + name : data.index(0, strings + name)].decode()):
            kept.append(entry)
    struct.pack_into("<H", data, library + 2, len(kept))
    struct.pack_into("<I", data, library + 8, kept[0] - library)
    for entry, following in zip(kept, [*kept[1:], kept[-1]], strict=True):
        struct.pack_into("<I", data, entry + 12, following - entry)
