"""The real S3 client and server, with a relay between them that refuses writes as S3 and R2 do."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from gatecal import GatecalError, Project
from gatecal.serving.request_log import RequestLog, Writer
from gatecal.store import clients, objects
from gatecal.store.artifacts import Store
from gatecal.store.objects import Objects
from tests.objects import CONFLICT, LOST, OneWriteInAWhile, with_faults

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("bucket")]

SECOND = 0.05  # It stands for R2's, on both sides.


@pytest.fixture
def relay(s3, seaweedfs, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # botocore's own pauses take real seconds.
    monkeypatch.setattr(clients, "SECONDS_BETWEEN_WRITES", SECOND)
    with with_faults(seaweedfs.endpoint) as relay:
        seaweedfs._replace(endpoint=relay.endpoint).place(monkeypatch)
        yield relay


def every_other_conditional_write(fault):
    tries = Counter()

    def decide(method, path, headers):
        if "If-None-Match" in headers:
            tries[path] += 1
            return fault if tries[path] % 2 else None

    return decide


@pytest.mark.parametrize("fault", [CONFLICT, LOST], ids=["conflict", "lost answer"])
def test_a_conditional_write_is_tried_again_and_knows_its_own_object(s3, relay, fault):
    relay.fault = every_other_conditional_write(fault)
    store = Store(s3)
    with store.claim("gate-g"):
        store.gate("g").promotions.append([{"record": "one"}])
    assert [entry["record"] for entry in store.gate("g").promotions.entries()] == ["one"]
    assert store.storage.write_once("key", b"first")
    assert not store.storage.write_once("key", b"second")
    assert store.storage.read("key") == b"first"


def test_a_conflict_that_never_ends_is_an_error_and_no_lost_race(s3, relay, monkeypatch):
    monkeypatch.setattr(clients, "SECONDS_BETWEEN_WRITES", 0)
    relay.fault = lambda *_: CONFLICT
    with pytest.raises(GatecalError, match="conflicting operation"):
        Store(s3).storage.write_once("key", b"")


def test_a_release_that_is_sent_twice_ends_no_later_claim(s3, relay):
    deleted = []
    relay.fault = lambda method, path, _: deleted.append(path) if method == "DELETE" else None
    with Store(s3).claim("run"):
        pass
    with Store(s3).claim("run"):
        Objects("s3://bucket").delete(deleted[0].removeprefix("/bucket/"))
        assert Store(s3).claimed("run")


def test_processes_read_the_clock_without_meeting_at_one_key(s3, relay):
    paths = []
    relay.fault = lambda method, path, _: paths.append(path)
    for _ in range(12):
        objects._READINGS.clear()  # as in a new process
        assert Objects(s3).now() <= Objects(s3).now()
    assert len(paths) == 12
    assert len(set(paths)) >= 4


def test_a_run_and_its_rivals_keep_to_one_write_a_second_for_each_key(scores_project, s3, relay):
    relay.fault = r2 = OneWriteInAWhile(SECOND)
    scores_project.configure(
        f'[project]\nstore = "{s3}"\npublish = "{s3}/published"\n{scores_project.file.read_text()}'
    )
    assert Project(scores_project.file).run().ok

    def count_up(_):
        with (store := Store(s3)).claim("counter"):
            store.storage.replace("count", b"%d" % (int(store.storage.read("count") or 0) + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count_up, range(8)))
    assert Store(s3).storage.read("count") == b"8"
    assert not Store(s3).claimed("*")
    assert r2.refused


def test_no_check_of_a_gate_that_learns_waits_for_a_busy_key(s3, relay):
    relay.fault = r2 = OneWriteInAWhile(1)
    writer = Writer(log := RequestLog(s3, "g"))
    for number in range(20):
        writer.add({"at": number})
        writer.write()
    assert [line["at"] for lines in log.read({}) for line in lines] == list(range(20))
    assert r2.refused == []
    relay.fault = lambda *_: None
    log.files.close()
