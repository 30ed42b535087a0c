"""python -m torch_tritonops"""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
