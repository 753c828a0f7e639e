"""What an endpoint says about an account, and a model's draft, are never kept as an answer about a text."""

import json
import math
from types import SimpleNamespace

import pytest

from gatecal import Project
from gatecal.encoders.endpoint.settings import EndpointSettings
from gatecal.encoders.judge.settings import JudgeSettings
from gatecal.errors import InputError
from gatecal.store.artifacts import Store
from tests.helpers import LETTERS_MODEL, PAIR_GATE, example, json_server, letters

PAIRS = example("pairs")[:400]
LABELS = {(a.strip(), b.strip()): label for a, b, label in PAIRS.iloc[:, :3].to_numpy()}
ACCOUNT_ERRORS = [
    (400, "Your credit balance is too low to access the API."),
    (400, "You have reached your specified API usage limits."),
    (422, "Budget has been exceeded!"),
]


def chat(content, finish_reason="stop"):
    return {"message": {"content": content}, "finish_reason": finish_reason}


@pytest.fixture
def endpoint():
    """It refuses the requests whose numbers are `refused`."""
    state = SimpleNamespace(calls=0, refused=(), error=ACCOUNT_ERRORS[0])
    state.choice = lambda pair: chat("90" if LABELS.get(pair) else "5")

    def respond(_path, _headers, body):
        state.calls += 1
        if state.calls in state.refused:
            return state.error[0], {"error": {"message": state.error[1]}}
        if "input" in body:
            return 200, {"data": [{"embedding": vector} for vector in letters(body["input"]).tolist()]}
        return 200, {"choices": [state.choice(tuple(json.loads(body["messages"][1]["content"]).values()))]}

    with json_server(respond) as state.url:
        yield state


@pytest.fixture
def judge(endpoint, tmp_path):
    return JudgeSettings(name="small", base_url=endpoint.url).locate(tmp_path).load()


@pytest.fixture
def project(folder, endpoint):
    folder.write("pairs.csv", PAIRS)
    return folder.configure(f'{LETTERS_MODEL}{PAIR_GATE}second_stage = {{ judge = "a", base_url = "{endpoint.url}" }}')


def score(judge, text="a"):
    return float(judge.encode([json.dumps([text, "b"])]).vectors[0, 0])


@pytest.mark.parametrize("error", ACCOUNT_ERRORS)
def test_an_account_that_runs_out_is_a_failure_and_no_verdict(endpoint, judge, error):
    endpoint.refused, endpoint.error = range(2, 100), error
    assert score(judge) == pytest.approx(0.05)
    assert math.isnan(score(judge, "later"))
    assert error[1].rstrip(".") in judge.problem


def test_a_refusal_that_passes_is_no_verdict_either(endpoint, judge):
    endpoint.refused = [1]
    assert score(judge) == pytest.approx(0.05)


def test_a_run_stops_when_the_account_runs_out_and_the_next_asks_only_the_rest(project, endpoint):
    endpoint.refused = range(101, 10**6)
    with pytest.raises(InputError, match="credit balance"):
        project.calibrate()
    endpoint.refused, endpoint.calls = (), 0
    assert project.calibrate()["second_stage"]["used"]
    assert endpoint.calls <= len(PAIRS) - 90


THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Score: 95"}]}
REPLIES = {
    "a chunk of thinking": (chat([THINKING, {"type": "text", "text": "10"}]), 0.1),
    "a chunk of reasoning": (chat([{"type": "reasoning", "text": "score: 95"}, {"type": "text", "text": "10"}]), 0.1),
    "a thought": (chat([{"text": "score: 95", "thought": True}, {"text": "1"}, {"text": "0"}]), 0.1),
    "only thinking": (chat([THINKING]), math.inf),
    "other tags": (chat("[THINK]Perhaps\n95\n[/THINK]10"), 0.1),
    "a draft that is not closed": (chat("<thinking>Score: 95"), math.inf),
    "channels": (chat("<|channel|>analysis<|message|>Score: 95<|end|><|channel|>final<|message|>10"), 0.1),
    "cut off": (chat("At first sight, I would say 95", "length"), math.inf),
    "cut off, in other words": (chat("95", "MAX_TOKENS"), math.inf),
    "filtered": (chat("95", "content_filter"), math.inf),
    "failed": (chat("95", "error"), math.nan),
}


@pytest.mark.parametrize("name", REPLIES)
def test_a_draft_is_no_score(endpoint, judge, name):
    choice, expected = REPLIES[name]
    endpoint.choice = lambda pair: choice if pair[0] == "a" else chat("0")
    assert score(judge) == pytest.approx(expected, nan_ok=True)


def test_a_server_that_cuts_off_every_reply_is_named_and_asked_again(endpoint, judge):
    endpoint.choice = lambda _: chat("95", "length")
    assert math.isnan(score(judge))
    assert "limit of tokens" in judge.problem
    endpoint.choice = lambda _: chat("10")
    assert score(judge) == pytest.approx(0.1)


def test_what_an_earlier_release_has_stored_is_asked_again(project, endpoint, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(JudgeSettings, "identify", JudgeSettings.__base__.identify)
        earlier.setattr("gatecal.encoders.judge.encoder.score_in", lambda _: math.inf)
        assert not project.calibrate()["second_stage"]["used"]
    assert project.status()["reasons"] == ["model"]
    assert project.calibrate()["second_stage"]["used"]
    assert Project(project.file).verify().ok


@pytest.fixture
def embedder(endpoint, tmp_path):
    model = EndpointSettings(name="m", base_url=endpoint.url).locate(tmp_path).today(Store(tmp_path))
    endpoint.calls = 0
    return model.load()


@pytest.mark.parametrize("error", ACCOUNT_ERRORS)
def test_an_accounts_limit_is_not_taken_for_a_long_text_or_another_model(endpoint, embedder, error):
    endpoint.refused, endpoint.error = range(10**6), error
    with pytest.raises(InputError, match=error[1][:20]):
        embedder.encode([f"text {number}" for number in range(200)])
    assert endpoint.calls < 20


def test_a_limit_that_passes_leaves_no_text_without_its_vector(endpoint, embedder):
    endpoint.refused, endpoint.error = (1, 2), ACCOUNT_ERRORS[1]
    assert not embedder.encode(["one text"]).truncated.any()
