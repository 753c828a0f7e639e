"""Publishing a gate, and serving it from a folder, from S3 and over HTTPS."""

import functools
import json
import shutil
import ssl
import subprocess
import threading
import time
import warnings
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from gatecal import Gate, GatecalError, Project, StaleGateWarning
from tests.helpers import example, pool_rows, wait_for

QUESTION = "Where is my order right now?"


def release(project, gate="g"):
    record = project.calibrate(gate)["id"]
    assert all(check.passed for check in project.look(gate))
    return record


@contextmanager
def https(folder, certificates):
    """Serves the folder. The state's `down` makes it fail."""
    certificate, key = certificates / "certificate.pem", certificates / "key.pem"
    subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-out", certificate, "-keyout", key]
    subprocess.run([*request, *subject], check=True, capture_output=True)
    state, context = {"down": False, "certificate": str(certificate)}, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            is_signed = self.path.partition("?")[2] == state.get("signature", "")
            if not is_signed or self.headers["User-Agent"].startswith("Python-urllib"):
                return self.send_error(403)
            return self.send_error(503) if state["down"] else super().do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}", state
        finally:
            server.shutdown()


def test_run_publishes_to_s3_all_that_ask_needs(text_project, s3):
    project = Project(text_project.publishing_to(f"{s3}/gates").file)
    assert project.run("router").ok
    expected, gate = project.gate("router").ask(QUESTION), Gate.open(f"{s3}/gates/router", refresh=0.1)
    assert gate.ask(QUESTION) == expected
    assert expected.answer == "track_order"
    text_project.edit("headroom = true", 'statistic = "support"')
    second = project.run("router").gates[0].record
    wait_for(lambda: gate.ask(QUESTION).record == second, "the promotion")
    project.promote("router", expected.record)
    shutil.rmtree(text_project.store)
    wait_for(lambda: gate.ask(QUESTION) == expected, "the rollback")
    with pytest.raises(GatecalError, match="No gate is published"):
        Gate.open(f"{s3}/gates/other")


def test_over_https_the_last_good_gate_outlasts_an_outage(text_project, tmp_path, monkeypatch):
    first = release(text_project.publishing_to("out"), "router")
    with https(text_project.path / "out", tmp_path) as (url, state):
        with pytest.raises(GatecalError, match="CERTIFICATE_VERIFY_FAILED"):
            Gate.open(f"{url}/router")
        monkeypatch.setenv("SSL_CERT_FILE", state["certificate"])
        gate, state["down"] = Gate.open(url, "router", refresh=0.05), True
        with pytest.warns(StaleGateWarning, match="keeps serving.*503") as warned:
            second = release(text_project.add("target = { far = 0.2 }"), "router")
            wait_for(lambda: gate.ask(QUESTION).record == first and len(warned), "the warning")
        state["down"] = False
        wait_for(lambda: gate.ask(QUESTION).record == second, "the promotion")


@pytest.mark.parametrize("name", ["record.json", "vectors/000000.f32"])
def test_a_damaged_release_is_refused_and_a_running_service_keeps_its_gate(text_project, name):
    first, place = release(text_project.publishing_to("out"), "router"), text_project.path / "out" / "router"
    gate = Gate.open(place)
    assert gate.ask(QUESTION).record == first
    text_project.write("faq.csv", example("faq").assign(text=lambda rows: rows["text"] + "!"))  # no file is shared
    release(text_project, "router")
    damaged = place / "files" / json.loads((place / "current.json").read_text())["files"][name]
    damaged.write_bytes((content := damaged.read_bytes())[:99] + bytes([content[99] ^ 1]) + content[100:])
    with pytest.raises(GatecalError, match="checksum"):
        Gate.open(place)
    with pytest.warns(StaleGateWarning, match="checksum"):
        assert gate.ask(QUESTION)[::2][:2] == ("accept", first)
    damaged.write_bytes(content)
    wait_for(lambda: gate.ask(QUESTION).record != first, "the mended release")


@pytest.mark.parametrize("keeps", [None, -5])
def test_a_service_whose_pointer_is_damaged_accepts_nothing_until_it_is_back(scores_project, keeps):
    release(scores_project.publishing_to("out"))
    gate, pointer = Gate.open(scores_project.path / "out/g"), scores_project.path / "out/g/current.json"
    content = pointer.read_bytes()
    pointer.unlink() if keeps is None else pointer.write_bytes(content[:keeps])
    with pytest.raises(GatecalError, match=r"current\.json"):
        Gate.open(pointer.parent)
    with pytest.warns(StaleGateWarning, match=r"current\.json"):
        assert gate.decide(9).action == "escalate"
    pointer.write_bytes(content)
    assert gate.decide(9).action == "accept"


def test_the_pointer_is_written_last(pool_project, monkeypatch):
    first = release(pool_project.publishing_to("out"))
    pool_project.write("pool.parquet", pool_rows(900))
    second = pool_project.calibrate()["id"]
    with monkeypatch.context() as patch:
        patch.setattr("fsspec.implementations.local.LocalFileSystem.put_file", lambda *_: open("/", "w"))  # noqa: SIM115, PTH123
        assert "is not published" in pool_project.look()[0].message
    assert Gate.open(pool_project.path / "out" / "g").record["id"] == first
    assert pool_project.look()[0].passed
    assert Gate.open(pool_project.path / "out", "g").record["id"] == second


@pytest.mark.parametrize("place", [("gatecal.toml", "g"), ("out/g",)])
def test_a_service_learns_that_the_daemon_found_the_gate_stale(pool_project, place):
    release(pool_project.publishing_to("out"))
    gate = Gate.open(pool_project.path / place[0], *place[1:])
    assert gate.decide(0.99).action == "accept"
    pool_project.write("pool.parquet", pool_rows(900, seed=5))
    pool_project.look()
    with pytest.warns(StaleGateWarning, match="escalates everything"):
        assert gate.decide(0.99).action == "escalate"
        assert "corpus" in gate.stale
    release(pool_project)
    assert gate.decide(0.99).action == "accept"
    assert gate.stale == []
    pool_project.add("target = { far = 0.1 }").look()
    with pytest.warns(StaleGateWarning, match="due for recalibration"):
        assert gate.decide(0.99).action == "accept"
        assert gate.stale == ["settings"]


@pytest.mark.parametrize("harm", ["removed", "behind", "a file is lost"])
def test_status_is_not_fresh_while_the_place_lacks_the_record(scores_project, harm):
    release(scores_project.publishing_to("out"))
    assert scores_project.status()["state"] == "fresh"
    place = scores_project.path / "out" / "g"
    if harm == "removed":
        shutil.rmtree(place)
    elif harm == "behind":
        scores_project.add("target = { far = 0.1 }").calibrate()
    else:
        next((place / "files").iterdir()).unlink()
    status = scores_project.status()
    assert (status["state"], status["reasons"], status["code"]) == ("stale", ["published"], 1)


@pytest.mark.parametrize("place", [("gatecal.toml", "g"), ("out/g",)])
def test_a_service_can_tell_that_the_daemon_has_died(scores_project, monkeypatch, place):
    clock = time.time
    release(scores_project.publishing_to("out"))
    gate = Gate.open(scores_project.path / place[0], *place[1:])
    assert abs(gate.looked_at.timestamp() - clock()) < 60
    monkeypatch.setattr(time, "time", lambda: clock() + 3600)
    with pytest.warns(StaleGateWarning, match="last looked") as warned:
        assert [gate.decide(9).action for _ in range(3)] == ["accept"] * 3
    assert len(warned) == 1
    assert "daemon last looked" in scores_project.status()["notes"][0]
    shutil.rmtree(scores_project.path / "out")
    scores_project.look()  # which also finds the place empty, and fills it again
    with warnings.catch_warnings(action="error"):
        assert Gate.open(scores_project.path / place[0], *place[1:]).looked_at.timestamp() > clock() + 3000


def test_a_signed_url_keeps_its_query_and_never_shows_it(pool_project, tmp_path, monkeypatch):
    record = release(pool_project.publishing_to("out"))
    with https(pool_project.path / "out", tmp_path) as (url, state):
        monkeypatch.setenv("SSL_CERT_FILE", state["certificate"])
        state["signature"] = signature = "sv=2022-11-02&sp=r&sig=c2VjcmV0%2Fkey%3D"
        for place in ([f"{url}/?{signature}", "g"], [f"{url}/g?{signature}"]):
            assert Gate.open(*place).record["id"] == record
        with pytest.raises(GatecalError, match="No gate is published") as refusal:
            Gate.open(f"{url}?{signature}", "other")
    assert "c2VjcmV0" not in str(refusal.value)


def test_no_cdn_keeps_the_pointer_and_no_misspelt_bucket_is_made(scores_project, s3):
    release(scores_project.publishing_to(s3))
    system = fsspec.filesystem("s3")
    pointer = system.call_s3("head_object", Bucket="bucket", Key=s3.partition("bucket/")[2] + "/g/current.json")
    assert pointer["CacheControl"] == "no-cache"
    (check,) = scores_project.edit("s3://bucket", "s3://bukcet").look()
    assert not check.passed
    assert "has no bucket" in check.message
    assert "bukcet" not in system.ls("", refresh=True)
