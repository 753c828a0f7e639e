"""Loopback servers that keep to what each provider documents, with a model that needs no download."""

import base64
import time
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pandas as pd
import pytest

from gatecal import Gate, calibrate
from gatecal.encoders import probed
from gatecal.encoders.endpoint import connection
from gatecal.encoders.endpoint.settings import EndpointSettings
from gatecal.errors import InputError
from gatecal.project.file import ProjectFile
from gatecal.release.notify import notify
from tests.helpers import example, json_server, letters

# The most texts in a request, the status and the words of a refusal, and the characters that one text may have.
PROVIDERS = {
    "openai": (2048, 400, "'$.input' is invalid.", 32_000),
    "tei": (32, 413, "batch size {} > maximum allowed batch size 32", 2000),
    "cohere": (96, 400, "invalid request: total number of texts must be at most 96 - received {}", 10**6),
    "gemini": (100, 400, "* BatchEmbedContentsRequest.requests: at most 100 requests can be in one batch", 10**6),
}


@pytest.fixture
def server():
    state = SimpleNamespace(provider="openai", seen=[], embed=lambda body: letters(body["input"]), refuse=lambda: None)

    def respond(path, headers, body):
        state.seen.append(SimpleNamespace(path=path, headers=headers, body=body))
        most, status, words, longest = PROVIDERS[state.provider]
        if refusal := state.refuse():
            return refusal
        if len(body["input"]) > most:
            return status, {"error": {"message": words.format(len(body["input"]))}}
        if max(map(len, body["input"])) > longest:
            return status, {"error": {"message": "This model's maximum context length is exceeded."}}
        vectors = state.embed(body)[:, : body.get("dimensions")].astype("<f4")
        if state.provider == "openai":
            return 200, {
                "data": [
                    {"index": i, "embedding": base64.b64encode(v.tobytes()).decode()} for i, v in enumerate(vectors)
                ][::-1]
            }
        indexes = [{"index": i} if i and state.provider != "cohere" else {} for i in range(len(vectors))]
        return 200, {
            "data": [{**index, "embedding": vector} for index, vector in zip(indexes, vectors.tolist(), strict=True)]
        }

    with json_server(respond) as state.url:
        yield state


def served(folder, server, keys=""):
    folder.write("faq.csv", example("faq"))
    folder.write("queries.csv", example("queries")[::2])
    return folder.configure(
        f'[models.m]\nbackend = "openai"\nname = "m"\nbase_url = "{server.url}"\n{keys}\n'
        '[pools.p]\ndata = "faq.csv"\n[gates.g]\nkind = "pool"\npool = "p"\ndata = "queries.csv"\n'
    )


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_providers_limit_is_found_once_and_its_replies_are_read(folder, server, provider):
    server.provider = provider
    expected = calibrate(example("queries")[::2], pool=example("faq"), embed=letters).record["operating_point"]
    assert served(folder, server).calibrate()["operating_point"] == expected
    assert sum(len(request.body["input"]) > PROVIDERS[provider][0] for request in server.seen) <= 3
    assert folder.status()["state"] == "fresh"


def test_dimensions_input_types_a_key_of_its_own_and_azure(folder, server, monkeypatch):
    keys = 'dimensions = 64\ninput_type = { query = "q", document = "d" }\n'
    keys += 'api_key_env = "AZURE_KEY"\napi_version = "2024-10-21"\nbatch_size = 50'
    server.embed = lambda body: letters([body["input_type"] * 4 + text for text in body["input"]]) + 0.1
    assert "Set AZURE_KEY" in served(folder, server, keys).cli("run").err
    monkeypatch.setenv("AZURE_KEY", "azure-secret")
    assert folder.cli("run").code == 0
    assert Gate.open(folder.file, "g").ask("where is it").answer
    sent = {
        kind: {text for one in server.seen if one.body["input_type"] == kind for text in one.body["input"]}
        for kind in "qd"
    }
    assert sent["d"] == set(example("faq")["text"])
    assert set(example("queries")["text"][::2]) < sent["q"]
    for request in server.seen:
        assert urlsplit(request.path).path == "/openai/deployments/m/embeddings"
        assert len(request.body["input"]) <= 50
        assert parse_qs(urlsplit(request.path).query) == {"api-version": ["2024-10-21"]}
        assert (request.headers["api-key"], request.body["dimensions"]) == ("azure-secret", 64)
    assert folder.edit("batch_size = 50", "").status()["state"] == "fresh"
    assert folder.edit("64", "48").status()["reasons"] == ["model"]


def test_a_text_that_is_too_long_is_named_and_escalated(folder, server):
    server.provider, long = "tei", "where is my parcel " * 200
    served(folder, server).write(
        "queries.csv", pd.concat([example("queries")[::2], pd.DataFrame([{"text": long, "label": 1}])])
    )
    result = folder.cli("run")
    assert result.code == 0
    assert "queries.csv: row 429" in " ".join(result.out.split())
    assert Gate.open(folder.file, "g").ask(long).action == "escalate"
    folder.write("faq.csv", example("faq").assign(text=lambda rows: rows["text"].mask(rows.index == 5, long + "now")))
    result = folder.cli("run")
    assert result.code == 2
    assert "faq.csv: row 7" in result.err
    assert "too long" in result.err


@pytest.mark.parametrize(("header", "pause"), [("45", 45), ("Fri, 01 Jan 2100 00:00:00 GMT", None), (None, 0.5)])
def test_a_busy_endpoint_is_waited_for_as_long_as_it_asks(folder, server, monkeypatch, header, pause):
    pauses, refusals = (
        [],
        iter([(429, {"error": {"message": "slow down"}}, {"Retry-After": header} if header else {})] * 9),
    )
    monkeypatch.setattr(
        connection, "time", SimpleNamespace(monotonic=lambda: sum(pauses), time=time.time, sleep=pauses.append)
    )
    server.refuse = lambda: next(refusals, None)
    if pause:
        assert served(folder, server).calibrate()
        assert len(pauses) == 9
        assert pauses[0] == pause
    else:
        assert "slow down" in served(folder, server).status()["error"]
        assert not pauses


def test_a_hung_probe_is_given_up_and_is_no_change(folder, server, monkeypatch):
    served(folder, server).calibrate()
    monkeypatch.setattr(probed, "_SECONDS_FOR_A_PROBE", 0.3)
    server.seen, server.refuse = [], lambda: time.sleep(1)
    status = folder.status()
    assert status["state"] == "fresh"
    assert "could not be probed" in status["notes"][0]
    assert len(server.seen) == 1


@pytest.mark.parametrize(("noise", "change"), [(0, 0.02), (0.06, 0.5)], ids=["steady", "noisy"])
def test_the_tolerance_is_the_endpoints_own_noise(folder, server, noise, change):
    random, direction = np.random.default_rng(0), np.random.default_rng(1).normal(size=256) / 16

    def embed(body, shift=0):
        vectors = letters(body["input"])
        return (
            vectors / np.linalg.norm(vectors, axis=1)[:, None]
            + noise * random.normal(size=vectors.shape) / 16
            + shift * direction
        )

    server.embed = embed
    served(folder, server).calibrate()
    assert {folder.status()["state"] for _ in range(10)} == {"fresh"}
    server.embed = lambda body: embed(body, change)
    assert folder.status()["reasons"] == ["model"]


@pytest.mark.parametrize("characters", [500, 4000])
def test_a_change_that_only_long_texts_show_is_noticed(folder, server, characters):
    served(folder, server).calibrate()
    server.embed = lambda body: letters([text[:characters] for text in body["input"]])
    assert folder.status()["reasons"] == ["model"]


def test_an_endpoint_that_ignores_dimensions_is_refused(folder, server):
    with pytest.raises(InputError, match="ignores `dimensions`"):
        served(folder, server, "dimensions = 999").calibrate()


def test_discord_teams_and_slack_get_bodies_that_they_take(scores_project):
    heard, text = [], "@everyone <!channel> [x](http://127.0.0.1) " + "long " * 900
    with json_server(lambda _, headers, body: (200, heard.append((headers, body)))) as url:
        for keys in ('/api/webhooks/12/a-b"', '"\nnotify_format = "teams"', '"\nnotify_format = "slack"'):
            scores_project.configure(
                f'[project]\nnotify = "{url}{keys}\n[gates.g]\nkind = "scores"\ndata = "scores.csv"'
            )
            notify(ProjectFile.load(scores_project.file), "run_failed", "g", text, None)
    (headers, discord), (_, teams), (_, slack) = heard
    assert "urllib" not in headers["User-Agent"]
    assert len(discord["content"]) == 2000
    assert r"\[x\]" in discord["content"]
    assert discord["allowed_mentions"] == {"parse": []}
    assert "<!channel>" not in slack["text"]
    (card,) = teams["attachments"]
    assert (teams["type"], card["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert "@everyone" in card["content"]["body"][0]["inlines"][0]["text"]


def test_a_request_above_a_minutes_allowance_is_halved_and_each_wait_is_shown(server, tmp_path, caplog):
    too_large = (
        "Request too large for text-embedding-3-small in organization org-x on tokens per min (TPM): Limit 40000, "
        "Requested 90000. The input or output tokens must be reduced in order to run successfully."
    )
    busy = ["Rate limit reached on tokens per min (TPM): Limit 40000, Used 39000, Requested 2000."] * 2

    def refuse():
        words = too_large if len(server.seen[-1].body["input"]) > 30 else busy and busy.pop()
        return words and (429, {"error": {"message": words, "type": "tokens", "code": "rate_limit_exceeded"}})

    server.refuse, texts = refuse, example("faq")["text"][:100].tolist()
    encoder = EndpointSettings(name="small", base_url=server.url, normalize=False).locate(tmp_path).load()
    assert np.array_equal(encoder.encode(texts).vectors, letters(texts))
    assert len(server.seen) < 12
    assert caplog.text.count("answered 429. Trying again in 0.001 s") == 2
