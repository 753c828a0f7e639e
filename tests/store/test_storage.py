"""One suite over every storage."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gatecal.store.bucket import BucketStorage
from gatecal.store.folder import FolderStorage

IN_A_BUCKET = [pytest.mark.slow, pytest.mark.xdist_group("bucket")]


@pytest.fixture(params=["folder", *(pytest.param(server, marks=IN_A_BUCKET) for server in ("s3", "azure"))])
def storage(request, tmp_path):
    if request.param != "folder":
        return BucketStorage(request.getfixturevalue(request.param), tmp_path / "local")
    return FolderStorage(tmp_path / "store")


def test_of_many_writers_of_a_key_exactly_one_wins(storage):
    with ThreadPoolExecutor(8) as threads:
        stored = list(threads.map(lambda i: storage.write_once("a/key", b"%d" % i), range(40)))
    assert sum(stored) == 1
    assert storage.read("a/key") == b"%d" % stored.index(True)


def test_a_star_stays_within_one_name_and_a_missing_key_has_nothing(storage):
    assert (storage.read("no/key"), storage.version("no/key"), storage.list("no/*")) == (None, None, [])
    for key in ("g/b.json", "g/a.json", "g/deep/c.json"):
        storage.write_once(key, b"{}")
    assert storage.list("g/*.json") == ["g/a.json", "g/b.json"]


def test_an_append_replaces_what_a_crash_has_left_and_changes_the_version(storage):
    storage.append("log.jsonl", b"one\ntw", after=0)
    before = storage.version("log.jsonl")
    storage.append("log.jsonl", b"three\n", after=4)
    assert storage.read("log.jsonl") == b"one\nthree\n"
    assert storage.version("log.jsonl") != before


def test_a_claim_keeps_others_out_until_it_ends(storage):
    def count_up(_):
        with storage.claim("counter"):
            assert storage.claimed("count*")
            storage.replace("count", b"%d" % (int(storage.read("count") or 0) + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count_up, range(20)))
    assert storage.read("count") == b"20"
    assert not storage.claimed("count*")


def test_a_folder_is_put_fetched_and_removed_whole(storage, tmp_path):
    for name in ("old", "new"):
        (made := tmp_path / name).mkdir()
        (made / name).write_bytes(b"abc")
        storage.put_folder("artifacts/x", made)
    assert [path.name for path in storage.fetch("artifacts/x").iterdir()] == ["new"]
    assert storage.size("artifacts/x") == 3
    storage.remove("artifacts/x")
    assert storage.list("artifacts/*") == []


def test_a_single_file_is_fetched_measured_and_removed(storage):
    storage.replace("a/one", b"abc")
    storage.replace("a/one-more", b"abcde")
    before = storage.version("a/one")
    assert storage.fetch("a/one").read_bytes() == b"abc"
    assert storage.size("a/one") == 3
    storage.replace("a/one", b"xyz")
    assert storage.version("a/one") != before
    storage.remove("a/one")
    assert storage.list("a/*") == ["a/one-more"]
