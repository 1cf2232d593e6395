"""Settings that must be made before the tests load any library."""

import os
import platform

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if platform.machine() in ("x86_64", "AMD64"):
    # Float32 on every processor, so that results repeat. One test turns bfloat16 on.
    os.environ.setdefault("ATEN_CPU_CAPABILITY", "avx2")
