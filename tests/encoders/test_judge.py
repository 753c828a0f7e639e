"""An LLM as the second stage: a score that labels certify."""

import json
import math
import zlib
from types import SimpleNamespace

import pytest

from gatecal import Gate, GatecalWarning, Project
from gatecal.encoders.judge.replies import score_in
from gatecal.encoders.judge.settings import JudgeSettings
from tests.helpers import example, json_server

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
    assert capped.code == 2
    assert "max_calls" in capped.err
    assert endpoint.calls == 300
    assert folder.cli("run").code == 0
    assert 300 < endpoint.calls <= 500
    record, project, calls = folder.cli("show", "g", "--json").json, Project(folder.file), endpoint.calls
    assert record["verdict"] == "certified"
    assert record["second_stage"]["ambiguity_fraction"] < record["ambiguity_fraction"] / 2
    assert (
        record["operating_point"]["second_cuts"]["t_high"] > 0.7
    )  # taking its word at 50 would accept 30% of negatives
    assert project.verify(deep=True).ok
    assert folder.edit("300", "20").status()["state"] == "fresh"
    assert endpoint.calls == calls
    with pytest.warns(GatecalWarning, match="max_calls"):
        decided = project.apply("g", PAIRS[500:])
    assert endpoint.calls == calls + 20
    assert decided["second_score"].notna().sum() == 20
    gate, (a, b, action) = (
        Gate.open(folder.file, "g"),
        decided.dropna(subset="second_score")[["text_a", "text_b", "action"]].iloc[0],
    )
    assert [gate.ask(a, b).action for _ in range(2)] == [action] * 2
    assert endpoint.calls == calls + 21
    endpoint.status = 401
    with pytest.warns(GatecalWarning, match="failed"):
        assert gate.ask(a, b + " too").action == "escalate"
    assert folder.edit("max_calls", 'prompt = "Same?", max_calls').status()["reasons"] == ["model"]


REPLIES = {
    0.85: [
        "85",
        "**85**.",
        "0.85",
        "85%",
        "On a scale of 0 to 100, I would say 85.",
        "From 0 (certainly no) to 100 (certainly yes): 85",
        "Both mention order 12 and 3 items.\n\n85",
        "Both ask about the iPhone 15. Score: 85/100",
        '{"texts": 2, "score": 85}',
        "85 - both ask for the 2 parcels",
        "8.5 out of 10",
    ],
    0.4: ["<think>1 or 2</think> 40/100"],
    1: ["Yes.", "Yes, both are about room 12."],
    0: ["no", "No. The first is about order 95 and the second is not."],
    math.inf: [
        "I cannot tell",
        "No idea",
        "They both mention 100 euros",
        "1. They differ.\n2. They agree.",
        "Score: 20. Final score: 90",
        "<think>maybe 70",
        "250",
        "-5",
        "70-80",
    ],
}


@pytest.mark.parametrize("score", REPLIES)
def test_replies(score):
    assert {reply: score_in(reply) for reply in REPLIES[score]} == pytest.approx(dict.fromkeys(REPLIES[score], score))


@pytest.mark.parametrize("refused", ["poison", ""], ids=["one pair", "every pair"])
def test_a_refused_pair_is_escalated_alone(tmp_path, refused):
    def respond(_path, _headers, body):
        if refused in body["messages"][1]["content"]:
            return 400, {"error": {"code": "content_filter", "message": "The prompt was filtered."}}
        return 200, {"choices": [{"message": {"content": "90"}}]}

    with json_server(respond) as url:
        judge = JudgeSettings(name="small", base_url=url).locate(tmp_path).load()
        scores = [judge.encode([json.dumps([text, "b"])]).vectors[0, 0] for text in ("poison", "a", "poison 2", "c")]
    assert scores == pytest.approx([math.inf, 0.9] * 2 if refused else [math.nan] * 4, nan_ok=True)


def test_prune_keeps_the_answers_of_a_run_that_stopped(judged):
    folder, endpoint = judged
    assert "answers so far are kept" in folder.cli("run").err
    assert folder.cli("prune").code == folder.cli("run").code == 0
    assert endpoint.calls <= 500
