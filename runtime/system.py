"""All that the runtime's Python asks of this machine's operating system.

Generated code has a layer of its own, in `lowering/llvm/platform.py`.
"""

import sys

from anyshape.runtime.posix import Posix
from anyshape.runtime.windows import Windows

SYSTEM: Posix | Windows = Windows() if sys.platform == "win32" else Posix()
