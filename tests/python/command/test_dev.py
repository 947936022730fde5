"""How ./dev gets its toolchain, on a pretended machine that has no conda, no apt and no network."""

import hashlib
import shutil

import pytest
from harness import ROOT, run, write

PROGRAMS = """
    bash basename cat cmp cp cut dirname env find flock grep install mkdir mktemp nproc realpath rm
    sha256sum true uname
"""
MICROMAMBA = """#!/usr/bin/env bash
echo "$2" >>"$LOG"
[ -z "${INTERRUPT:-}" ] || exit 1
mkdir -p "$4/bin"
"""
# Answers each address with the file of that name in $SERVED.
CURL = """#!/usr/bin/env bash
cp "$SERVED/$(basename "${@: -1}")" "${@: -2:1}"
"""


class Machine:
    def __init__(self, folder):
        self.checkout, self.served, self.sdk = folder / "andon", folder / "served", folder / "sdk"
        self.log = write(folder / "log", "")
        self.path = folder / "bin"
        for made in self.checkout / "tools", self.served, self.sdk / "include/volk", self.path:
            made.mkdir(parents=True)
        for file in "dev", "environment.yml", "tools/toolchain.sh":
            shutil.copy(ROOT / file, self.checkout / file)
        for name in PROGRAMS.split():
            (self.path / name).symlink_to(shutil.which(name))
        write(self.path / "curl", CURL).chmod(0o755)
        write(self.served / "micromamba-linux-64", MICROMAMBA)
        self.serve_checksum(MICROMAMBA)
        for name in "volk.c", "volk.h":
            write(self.sdk / "include/volk" / name, name)

    def serve_checksum(self, text):
        write(self.served / "micromamba-linux-64.sha256", hashlib.sha256(text.encode()).hexdigest())

    def dev(self, *arguments, status=0, **env):
        env = {
            "PATH": self.path,
            "LOG": self.log,
            "SERVED": self.served,
            "VULKAN_SDK": self.sdk,
        } | env
        return run(self.checkout / "dev", *(arguments or ["exec", "true"]), status=status, env=env)

    def installs(self):
        return self.log.read_text().split()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_the_toolchain_is_created_once_and_updated_when_its_file_changes(machine):
    machine.dev()
    machine.dev()
    assert machine.installs() == ["create"]
    assert (machine.checkout / ".toolchain/volk/volk.c").read_text() == "volk.c"
    write(machine.checkout / "environment.yml", "changed")
    machine.dev()
    assert machine.installs() == ["create", "update"]


def test_a_creation_that_was_cut_short_starts_again(machine):
    machine.dev(status=1, INTERRUPT="1")
    machine.dev()
    assert machine.installs() == ["create", "create"]


def test_a_download_that_fails_its_checksum_is_never_run(machine):
    machine.serve_checksum("something else")
    assert "checksum" in machine.dev(status=1).stderr
    assert machine.installs() == []


def test_with_no_source_of_volk_the_error_says_where_to_put_it(machine):
    assert ".toolchain/volk" in machine.dev(status=1, VULKAN_SDK="/missing").stderr


def test_a_linked_toolchain_is_left_alone(machine, tmp_path):
    (tmp_path / "other/env").mkdir(parents=True)
    (machine.checkout / ".toolchain").symlink_to(tmp_path / "other")
    machine.dev()
    assert machine.installs() == []


def test_the_users_own_vulkan_driver_is_kept(machine):
    printed = machine.dev("exec", "env", VK_DRIVER_FILES="mine.json").stdout
    assert "VK_DRIVER_FILES=mine.json" in printed.splitlines()


def test_an_unknown_command_installs_nothing(machine):
    assert "usage" in machine.dev("bulid", status=2).stderr
    assert machine.installs() == []
