"""The `andon` command, which the package carries as a program of its own."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "bin", "andon"), ["andon", *sys.argv[1:]])


if __name__ == "__main__":
    main()
