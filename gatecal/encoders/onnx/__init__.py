"""The default backend: ONNX Runtime on the CPU."""

import os

# Importing the library starts its telemetry's threads. A forked worker lacks them, and so hangs or crashes at its end.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
