"""What kind of machine this is."""

import platform
import sys
from contextlib import suppress

IS_WINDOWS = sys.platform == "win32"


def name() -> str:
    return platform.system()


def architecture() -> str:
    return platform.machine()


def cpu_name() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
        return ""
    return platform.processor()
