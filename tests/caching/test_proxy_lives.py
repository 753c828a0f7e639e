"""Proxies that learn, are killed, and start again."""

import json
import signal
import sys
from contextlib import suppress

import httpx
import pytest

from tests.caching.proxies import (
    STREAM,
    as_usual,
    asking,
    completion,
    in_letters,
    kind_of,
    mock_upstream,
    proxying,
    text_in,
)
from tests.helpers import cli, wait_for

pytestmark = pytest.mark.slow

KILLED_IN_A_REFIT = """
import os, runpy, signal
from gatecal.learning.whitening import Whitening

fit = Whitening.fit
Whitening.fit = lambda vectors, codes: os.kill(os.getpid(), signal.SIGKILL) if len(codes) > 20 else fit(vectors, codes)
runpy.run_module("gatecal", run_name="__main__")
"""


def test_a_kill_in_a_refit_and_one_in_a_stream_lose_nothing(tmp_path):
    folder = tmp_path / "chat"
    answered = []
    with mock_upstream() as upstream:
        caller = upstream.callers["key"]
        with proxying(folder, upstream.url, program=[sys.executable, "-c", KILLED_IN_A_REFIT]) as proxy:
            proxy.once_ready()
            with suppress(httpx.TransportError):
                for number in range(40):
                    proxy.chat("key", body := asking(f"card {in_letters(number)}"))
                    answered.append(body)
            assert proxy.process.wait(30) == -signal.SIGKILL
            assert proxy.unlearned()

        with proxying(folder, upstream.url) as proxy:
            proxy.chat("key", body := asking("loan", stream=True))
            answered.append(body)
            caller.script = lambda call: [call.stream(STREAM[:1], ends=False), call.is_hung_up_on()]
            with proxy.streaming("key") as response, pytest.raises(httpx.TransportError):
                for _ in response.iter_raw():
                    proxy.process.kill()

        caller.script = as_usual
        with proxying(folder, upstream.url) as proxy:
            assert len(answered) > 20
            assert {kind_of(proxy.chat("key", body)) for body in answered} == {"hit"}
            assert text_in(proxy.chat("key")) == "On its way é."
            wait_for(lambda: not proxy.unlearned(), "the lessons")
    assert cli("verify", "-p", folder).code == 0


def test_it_learns_to_answer_other_wordings_and_checks_some(tmp_path):
    """No two replies are equal, so it learns only from the judge."""

    def reply(call):
        topic = call.json["messages"][0]["content"].split()[0]
        wording = in_letters(len(caller.calls))
        call.reply(completion(f"{topics[topic]} {wording}", reasoning_content=f"Asked: {call.json['messages']}"))

    def judge(call):
        data = json.loads(call.json["messages"][1]["content"])
        same = [one.split()[0] == data["new"].split()[0] for one in data["earlier"]]
        call.reply(completion(f"```json\n{json.dumps({'same': same})}\n```"))

    topics = {"card": "Soon", "loan": "No", "fee": "None", "pin": "Reset"}
    responses = {"miss": [], "check": [], "hit": []}
    with mock_upstream() as upstream, proxying(tmp_path / "chat", upstream.url, "--error", "0.1") as proxy:
        caller = upstream.callers["key"]
        caller.script = reply
        caller.judge = judge
        proxy.once_ready()
        for number, topic in enumerate(list(topics) * 250):
            response = proxy.chat("key", asking(f"{topic} {in_letters(number)}"))
            responses[kind_of(response)].append(response)
            assert text_in(response).split()[0] == topics[topic]
            wait_for(lambda: not proxy.unlearned(), "the lesson", every=0.005)
            if len(responses["hit"]) >= 10 and responses["check"]:
                break
    assert len(responses["hit"]) >= 10
    assert len(caller.calls) == len(responses["miss"]) + len(responses["check"])
    assert "Asked" in responses["check"][0].text
    assert not any("Asked" in response.text for response in responses["hit"])
