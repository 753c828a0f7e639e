"""An LLM as the second stage: a score that labels certify."""

import json
import math
import zlib
from types import SimpleNamespace

import pytest

from gatecal import Gate, GatecalWarning, Project
from gatecal.encoders.judge.encoder import score_in
from tests.helpers import example, json_server

pytestmark = pytest.mark.slow

PAIRS = example("pairs")


@pytest.fixture
def judged(folder):
    """A judge that knows the labels, and calls three in ten negatives fairly likely matches."""
    labels, state = (
        {(a.strip(), b.strip()): label for a, b, label in PAIRS.iloc[:, :3].to_numpy()},
        SimpleNamespace(calls=0, status=200),
    )

    def respond(_path, _headers, body):
        state.calls += 1
        pair = tuple(json.loads(body["messages"][1]["content"]).values())
        noise = zlib.crc32(pair[0].encode()) % 100
        score = 70 + noise * 0.3 if labels.get(pair) else 50 + noise if noise < 30 else 5
        return state.status, {"choices": [{"message": {"content": f"Score: {score}"}}]}

    folder.write("pairs.csv", PAIRS[:500])
    with json_server(respond) as url:
        own = '[models.own]\nbackend = "function"\nname = "tests.helpers:letters"\n'
        stage = f'second_stage = {{ judge = "small", base_url = "{url}", max_calls = 300 }}'
        yield folder.configure(f'{own}[gates.g]\nkind = "pair"\ndata = "pairs.csv"\n{stage}'), state


def test_its_score_is_certified_cached_and_capped(judged):
    folder, endpoint = judged
    capped = folder.cli("run")
    assert capped.code == 2 and "max_calls" in capped.err and endpoint.calls == 300
    assert folder.cli("run").code == 0 and 300 < endpoint.calls <= 500
    record, project, calls = folder.cli("show", "g", "--json").json, Project(folder.file), endpoint.calls
    assert (
        record["verdict"] == "certified"
        and record["second_stage"]["ambiguity_fraction"] < record["ambiguity_fraction"] / 2
    )
    assert (
        record["operating_point"]["second_cuts"]["t_high"] > 0.7
    )  # taking its word at 50 would accept 30% of negatives
    assert (
        project.verify(deep=True).ok
        and folder.edit("300", "20").status()["state"] == "fresh"
        and endpoint.calls == calls
    )
    with pytest.warns(GatecalWarning, match="max_calls"):
        decided = project.apply("g", PAIRS[500:])
    assert endpoint.calls == calls + 20 and decided["second_score"].notna().sum() == 20
    gate, (a, b, action) = (
        Gate.open(folder.file, "g"),
        decided.dropna(subset="second_score")[["text_a", "text_b", "action"]].iloc[0],
    )
    assert [gate.ask(a, b).action for _ in range(2)] == [action] * 2 and endpoint.calls == calls + 21
    endpoint.status = 401
    with pytest.warns(GatecalWarning, match="failed"):
        assert gate.ask(a, b + " too").action == "escalate"
    assert folder.edit("max_calls", 'prompt = "Same?", max_calls').status()["reasons"] == ["model"]


def test_replies():
    replies = ("85", "<think>1 or 2</think> 40/100", "Yes.", "no", "I cannot tell")
    assert list(map(score_in, replies)) == [0.85, 0.4, 1, 0, math.inf]


def test_prune_keeps_the_answers_of_a_run_that_stopped(judged):
    folder, endpoint = judged
    assert "answers so far are kept" in folder.cli("run").err
    assert folder.cli("prune").code == folder.cli("run").code == 0 and endpoint.calls <= 500
