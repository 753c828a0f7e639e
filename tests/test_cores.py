"""A CPU quota. Each case runs in a mount namespace of its own, where its cgroup looks as it does in a container."""

import json
import subprocess
import sys

import pytest

from tests.helpers import ROOT, require

REPORT = """
import json, os
os.cpu_count = lambda: 64
os.sched_getaffinity = lambda _: range(64)
import faiss
from gatecal.base.parallel import cores
from gatecal.search.base import within_the_quota

faiss.omp_set_num_threads(64)
with within_the_quota():
    print(json.dumps([cores(), faiss.omp_get_max_threads()]))
"""


def on_a_large_node(preparation, *arguments):
    require(not subprocess.run(["sh", "-c", "unshare --mount true"]).returncode, "needs a mount namespace")
    command = ["unshare", "--mount", "sh", "-c", f'{preparation} && exec "$0" -c "$1"', sys.executable, REPORT]
    return json.loads(subprocess.run([*command, *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
    ids=["v2", "v2 with no limit", "v1"],
)
def test_threads_go_by_the_cgroups_files(tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(f"{content}\n")
    assert on_a_large_node('mount --bind "$2" /sys/fs/cgroup', tmp_path) == [expected] * 2


SERVICE = """
import numpy, threadpoolctl
from gatecal.http.server import new_app, run

def report(_address):
    print(max(library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"))
    raise KeyboardInterrupt

threadpoolctl.threadpool_limits({blas})
run(new_app(), "127.0.0.1", 0, report)
"""


@pytest.mark.parametrize(("quota", "blas"), [(1, 2), (2, 1)])
def test_a_service_holds_blas_to_its_cores_and_never_raises_it(monkeypatch, quota, blas):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", str(quota))
    assert subprocess.check_output([sys.executable, "-c", SERVICE.format(blas=blas)], cwd=ROOT, text=True) == "1\n"
