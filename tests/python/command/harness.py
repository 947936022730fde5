"""Runs the andon command as a user does."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / "build"
EXAMPLES = ROOT / "examples"
SOFTMAX = EXAMPLES / "softmax.andon"
MINILM = EXAMPLES / "minilm_attention.andon"


def run(*command, status=0, env=None, cwd=None):
    """Runs a program, and checks its exit status."""
    result = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
        check=False,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def andon(*arguments, **options):
    return run(BUILD / "bin/andon", *arguments, **options)


def andon_json(*arguments, **options):
    return json.loads(andon(*arguments, "--json", **options).stdout)


def write(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def program(name):
    """The path of a program that a test needs. Only outside CI may it be missing."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
    return path
