"""`python -m hiergibbs.cli`."""

import sys

from hiergibbs.cli import main

if __name__ == "__main__":
    sys.exit(main())
