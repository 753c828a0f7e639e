"""Logs in a bucket: what they cost, and that readers see each row once. fsspec's memory stands for the bucket."""

import json
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from gatecal.errors import SourceError
from gatecal.serving import request_log
from gatecal.serving.log_files import InABucket
from gatecal.serving.request_log import RequestLog, Writer
from gatecal.sources.remote_files import remote_parts
from gatecal.sources.settings import TableSettings
from gatecal.sources.spec import TableSpec
from gatecal.store.growing import GrowingFile, GrowingFiles
from gatecal.store.objects import Objects

WRITES_IN_A_DAY = 24 * 3600 // 5


@pytest.fixture
def place(monkeypatch):
    monkeypatch.setattr(request_log, "SECONDS_BETWEEN_WRITES", 0)
    yield (url := f"memory://{uuid.uuid4().hex}")
    for key in Objects(url).under(""):
        Objects(url).delete(key)


@pytest.fixture
def costs(monkeypatch):
    """The bytes and requests that are sent, and the most objects that there are at once."""
    costs = SimpleNamespace(bytes=0, puts=0, objects={}, most_objects=0)

    def put(self, key, content):
        costs.bytes += len(content)
        costs.puts += 1
        costs.objects[key] = content
        costs.most_objects = max(costs.most_objects, len(costs.objects))

    monkeypatch.setattr(Objects, "put", put)
    monkeypatch.setattr(Objects, "delete", lambda self, key: costs.objects.pop(key))
    return costs


def line(number, size=0):
    return json.dumps({"score": number, "text": "x" * size}).encode() + b"\n"


def scores_in(parts):
    spec = TableSpec(Path(), TableSettings(data="unused"), ("score",))
    return [int(score) for part in parts for batch in part.read(spec) for score in batch.columns["score"].to_pylist()]


def test_a_day_of_decisions_is_written_a_few_times_in_few_objects(place, costs):
    log = InABucket(place)
    lines = [line(number, 260) for number in range(WRITES_IN_A_DAY)]
    for one in lines:
        log.write(one)
    rows = b"".join(lines)
    assert len(rows) > 4_900_000
    assert costs.bytes < 5 * len(rows)
    assert costs.puts == WRITES_IN_A_DAY
    assert costs.most_objects <= 35
    assert b"".join(content for _, content in sorted(costs.objects.items())) == rows


def test_a_day_of_requests_is_written_a_few_times_in_few_objects(place, costs, monkeypatch):
    monkeypatch.setattr(request_log._InABucket, "_delete_merged_later", lambda _, one: one.delete(one.take_merged()))
    writer = Writer(log := RequestLog(place, "g"))
    for number in range(WRITES_IN_A_DAY):
        writer.add({"at": number, "text": "x" * 220})
        writer.write()
    log.files.close()
    assert costs.bytes < 4.5 * writer.size
    assert costs.puts <= WRITES_IN_A_DAY + 1
    assert costs.most_objects <= 60
    assert sum(map(len, costs.objects.values())) == writer.size


@pytest.mark.parametrize("pattern", ["", "/*.jsonl"])
def test_traffic_has_each_row_once_although_a_kill_has_left_merged_objects(place, monkeypatch, pattern):
    monkeypatch.setattr(Objects, "delete", lambda *_: None)
    log = InABucket(place)
    for number in range(20):
        log.write(line(number))
    assert len(Objects(place).under("")) == 20
    assert scores_in(remote_parts(place + pattern)) == list(range(20))


def test_traffic_is_read_as_it_was_listed_although_it_is_merged_meanwhile(place):
    log = InABucket(place)
    for number in range(7):
        log.write(line(number))
    before = remote_parts(place)
    log.write(line(7))
    assert scores_in(before) == list(range(7))
    log._start_another()
    (after,) = remote_parts(place)
    assert after.name == before[0].name
    assert after.fingerprint != before[0].fingerprint
    assert scores_in([after]) == list(range(8))


def test_traffic_whose_oldest_objects_have_expired_has_the_other_rows(place):
    log = InABucket(place)
    for number in range(10):
        log.write(line(number))
    Objects(place).delete(min(Objects(place).under("")))
    assert scores_in(remote_parts(place)) == [8, 9]


@pytest.mark.parametrize("has_arrived", [False, True])
def test_a_write_that_fails_at_any_point_loses_and_doubles_nothing(place, monkeypatch, has_arrived):
    put = Objects.put

    def fail(self, key, content):
        if has_arrived:
            put(self, key, content)
        raise SourceError("The answer is lost.")

    monkeypatch.setattr("gatecal.serving.log_files._OBJECT_BYTES", 560)
    log = InABucket(place)
    for number in range(0, 60, 2):
        with monkeypatch.context() as patch, pytest.raises(SourceError):
            patch.setattr(Objects, "put", fail)
            log.write(line(number))
        log.write(line(number) + line(number + 1))
    objects = Objects(place)
    assert b"".join(map(objects.get, objects.under(""))) == b"".join(map(line, range(60)))


def test_an_intake_keeps_its_positions_through_merges_and_finds_each_request(place, monkeypatch):
    monkeypatch.setattr(request_log._InABucket, "file_bytes", 6000)
    writer = Writer(own := RequestLog(place, "g"))
    reader = RequestLog(place, "g")
    sizes = {}
    written = []
    read = []
    for number in range(200):
        written.append(writer.add({"at": number, "action": "check"}))
        writer.write()
        if number % 3 == 1:
            read += [one for lines in reader.read(sizes) for one in lines]
        assert reader.request(written[number // 2]["id"]) == written[number // 2]
    own.files.close()
    assert sorted(read, key=lambda one: one["at"]) == written
    assert list(reader.read(sizes)) == []
    assert len(Objects(place).under("")) == len(sizes) == 3
    assert [RequestLog(place, "g").request(one["id"]) for one in written] == written


def test_a_file_is_removed_with_all_its_objects_and_a_writer_that_wakes_does_not_bring_it_back(place, monkeypatch):
    file = GrowingFile(objects := Objects(place), "a.jsonl")
    for number in range(3):
        file.write(file.content + line(number))
    GrowingFiles(objects).remove("a.jsonl")
    in_a_month = time.time() + 30 * 24 * 3600
    monkeypatch.setattr("gatecal.store.growing.time", SimpleNamespace(time=lambda: in_a_month))
    file.end()
    assert objects.under("") == {}
