"""Timing, and the rows of the table."""

import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

GATECAL = [sys.executable, "-m", "gatecal"]

# A child inherits its parent's peak memory, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: float


def process(folder, *command, repeats=1):
    """The median cost of a whole process."""
    os.sync()  # or it would wait for the files that the benchmark has just written
    outputs = [
        subprocess.run([sys.executable, "-c", _MEASURE, *command], cwd=folder, capture_output=True, text=True)
        for _ in range(repeats)
    ]
    if outputs[0].returncode:
        raise SystemExit(outputs[0].stderr)
    return Cost(*map(statistics.median, zip(*(map(float, done.stdout.split()) for done in outputs), strict=True)))


def processor():
    """The processor's name, its cores, and the instructions on which the speed of a matrix product depends."""
    described = Path("/proc/cpuinfo").read_text()
    name = "".join(re.findall(r"^model name\s*: (.*)", described, re.M)[:1]) or os.uname().machine
    flags = {"avx2", "avx_vnni", "avx512f", "avx512_vnni", "amx_int8", "asimddp", "i8mm"} & set(described.split())
    vnni = "" if any("vnni" in flag for flag in flags) else "; no VNNI"
    return f"{name}, {len(os.sched_getaffinity(0))} cores: {', '.join(sorted(flags))}{vnni}"


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def row(work, measured, against, target=None, unit="s", at_least=False):
    ratio = measured / against
    verdict = "" if target is None else "met" if (ratio >= target if at_least else ratio <= target) else "MISSED"
    limit = "" if target is None else f"{'at least' if at_least else 'at most'} {target}"
    print(f"| {work} | {measured:.3g} {unit} | {against:.3g} {unit} | {ratio:.3g} | {limit} | {verdict} |", flush=True)
