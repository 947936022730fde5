"""How much of its caller's time a submission takes, on an application's own Vulkan device."""

import os
from pathlib import Path

if __name__ == "__main__":
    program = Path(__file__).resolve().parents[2] / "build/bin/andon_submit_bench"
    os.execv(program, [program.name])
