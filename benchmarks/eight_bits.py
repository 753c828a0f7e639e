"""What `precision = "int8"` gains in texts a second against other libraries, and what it costs in coverage.

PEERS_PYTHON names the python of an environment with fastembed, sentence-transformers and optimum-onnx[onnxruntime].
"""

import json
import os
import subprocess
from pathlib import Path

import gatecal
from benchmarks import datasets
from benchmarks.measure import row, timed
from gatecal.encoders.backends import DEFAULT_MODEL
from gatecal.encoders.onnx.settings import OnnxSettings
from gatecal.store.artifacts import Store

PRECISIONS = ("float32", "int8")


def texts_a_second():
    texts = datasets.clinc("test", "oos_test")["text"][::3].tolist()
    rates = {}
    for precision in PRECISIONS:
        encoder = OnnxSettings(name=DEFAULT_MODEL, precision=precision).locate(Path()).today(Store.temporary()).load()
        rates[precision] = len(texts) / min(timed(encoder.encode, texts) for _ in range(2))
    row("texts a second in int8, against float32", rates["int8"], rates["float32"], unit="/s")
    if "PEERS_PYTHON" not in os.environ:
        print("Set PEERS_PYTHON for the rows against other libraries: see benchmarks/eight_bits.py.", flush=True)
        return
    command = [os.environ["PEERS_PYTHON"], "-P", Path(__file__).with_name("embedding_peers.py")]
    peers = json.loads(subprocess.check_output(command, input=json.dumps(texts), text=True).splitlines()[-1])
    fastest = max(rate for name, rate in peers.items() if "float32" in name)
    for name, rate in peers.items():
        row(f"texts a second in int8, against {name}", rates["int8"], rate, 2 if rate == fastest else None, "/s", True)


def coverage():
    for name, (pool, queries) in {"CLINC150": datasets.clinc_gate(), "BANKING77": datasets.banking_gate()}.items():
        exact, rounded = (
            100 * gatecal.calibrate(queries, pool=pool, precision=precision).record["coverage"]
            for precision in PRECISIONS
        )
        row(f"coverage on {name} in int8, against float32", rounded, exact, round(1 - 1 / exact, 3), "%", True)
