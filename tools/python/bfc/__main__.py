"""The `bfc` command: replaces this process with the program that the wheel carries."""

import os
import signal
import sys

from bfc._native import COMMAND


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(COMMAND, ["bfc", *sys.argv[1:]])


if __name__ == "__main__":
    main()
