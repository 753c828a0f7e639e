"""Real clients, with only their base URL changed, before a real llama.cpp server."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from openai import OpenAI

from tests.caching.llama import llama_server
from tests.caching.proxies import started
from tests.helpers import GATECAL, require
from tests.test_docs import blocks

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("llama")]

CLIENTS = Path(__file__).with_name("clients")
PROXY_LINE = blocks("guide-cache.md", "sh")[0]
ASKED = [("Italy", True), ("Italy", False), ("Japan", False), ("Japan", True)]


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    """It is started by the README's own command."""
    home = tmp_path_factory.mktemp("llama")
    with llama_server(home) as upstream:
        line = PROXY_LINE.replace("https://api.openai.com/v1", upstream)
        assert upstream in line
        with started([*GATECAL, *shlex.split(line)[1:], "--port", "0"], home / "chat", cwd=home) as running:
            yield running


@pytest.fixture(autouse=True)
def own_key(request, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"sk-{request.node.name}")


def check(seen):
    kinds, (first, again, second, replayed) = zip(*seen, strict=True)
    assert kinds == ("miss", "hit", "miss", "hit")
    assert "Rome" in first
    assert "Tokyo" in second
    assert (again, replayed) == (first, second)


def printed_by(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", ["README.md", "guide-cache.md"])
def test_a_page_has_a_proxy_that_works_as_printed(proxy, page, capsys):
    assert PROXY_LINE in blocks(page, "sh")
    block = next(block for block in blocks(page, "python") if "base_url" in block)
    before = proxy.figure("answered")
    exec(block.replace("http://127.0.0.1:8000", proxy.url), {})
    assert proxy.figure("answered") == before + 1
    printed = capsys.readouterr().out
    assert printed.count("Paris") == 2 if page == "README.md" else printed == blocks(page, "text")[0]


def test_openais_client_for_python(proxy):
    chats = OpenAI(base_url=f"{proxy.url}/v1").chat.completions.with_raw_response
    seen = []
    for country, stream in ASKED:
        messages = [{"role": "user", "content": f"What is the capital of {country}?"}]
        response = chats.create(model="small", messages=messages, stream=stream)
        reply = response.parse()
        pieces = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
        seen.append([response.headers["X-Gatecal"], "".join(piece.content or "" for piece in pieces)])
    check(seen)


def test_openais_client_for_node(proxy, tmp_path):
    require(shutil.which("npm"), "needs Node.js and npm on PATH")
    folder = shutil.copytree(CLIENTS, tmp_path / "client")
    printed_by("npm", "install", "--no-audit", "--no-fund", cwd=folder)
    check(json.loads(printed_by("node", "with_node.js", f"{proxy.url}/v1", json.dumps(ASKED), cwd=folder)))


def test_litellm_with_the_proxy_as_its_api_base(proxy):
    python = [sys.executable, "-m", "uv", "run", "--isolated", "--no-project", "--with", "litellm==1.115.1"]
    arguments = [CLIENTS / "with_litellm.py", f"{proxy.url}/v1", json.dumps(ASKED)]
    check(json.loads(printed_by(*python, *arguments, env=os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"})))
