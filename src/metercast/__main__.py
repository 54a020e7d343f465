"""`python -m metercast`."""

import sys

from metercast.cli.main import command

if __name__ == "__main__":
    sys.exit(command())
