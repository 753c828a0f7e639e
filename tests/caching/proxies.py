"""`gatecal proxy` as a process, and a strict upstream for it on loopback."""

import json
import os
import re
import select
import sqlite3
import subprocess
import threading
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from gatecal.caching.proxy.judge import INSTRUCTIONS
from tests.helpers import GATECAL, ROOT, wait_for

CHAT = "/v1/chat/completions"
USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
PROJECT = """
[models.model]
backend = "function"
name = "tests.caching.first_words:embed"
[gates.cache]
kind = "pool"
traffic = "log"
labels_from = "fallback"
target = { error = 0.05 }
"""


def in_letters(number):
    """Digits would part the scope."""
    return "".join(chr(ord("k") + int(digit)) for digit in f"{number:04}")


def asking(text="Where is my card?", **fields):
    return {"model": "small", "messages": [{"role": "user", "content": text}]} | fields


def completion(text, finish_reason="stop", **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": text} | fields, "finish_reason": finish_reason}
    return {"id": "own", "object": "chat.completion", "model": "small", "choices": [choice], "usage": USAGE}


def event(finish_reason=None, **delta):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    return f"data: {json.dumps({'id': 'own', 'object': 'chat.completion.chunk', 'choices': choices})}\n\n".encode()


DONE = b"data: [DONE]\n\n"
STREAM = [event(role="assistant", content="On its "), event(content="way é."), event("stop"), DONE]


def chunks_in(response):
    *events, last = response.text.strip().split("\n\n")
    assert last == "data: [DONE]"
    return [json.loads(one.removeprefix("data: ")) for one in events]


def text_in(response):
    if response.headers["content-type"].startswith("application/json"):
        return response.json()["choices"][0]["message"]["content"]
    return "".join(one["delta"].get("content", "") for chunk in chunks_in(response) for one in chunk["choices"])


def kind_of(response):
    return response.headers["x-gatecal"]


def as_usual(call):
    if call.json.get("stream"):
        return call.stream(STREAM)
    return call.reply(completion("On its way é."))


class Call(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        assert self.headers.get_all("host") == [f"127.0.0.1:{self.server.server_port}"]
        assert "transfer-encoding" not in self.headers
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.json = {}
        with suppress(ValueError, TypeError):
            self.json = dict(json.loads(self.body))
        caller = self.server.callers[self.headers.get("authorization", "").removeprefix("Bearer ")]
        is_the_judge = INSTRUCTIONS[:30].encode() in self.body
        seen = {"method": self.command, "path": self.path, "headers": self.headers, "body": self.body}
        (caller.judged if is_the_judge else caller.calls).append(seen)
        with suppress(ConnectionError):
            (caller.judge if is_the_judge else caller.script)(self)

    do_GET = do_POST = do_DELETE = do_OPTIONS = answer

    def reply(self, content, status=200, headers=()):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.begin(status, [("Content-Type", "application/json"), ("Content-Length", len(content)), *headers])
        self.wfile.write(content)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def stream(self, pieces, ends=True):
        self.begin(200, [("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked")])
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        if ends:
            self.wfile.write(b"0\r\n\r\n")
        self.close_connection = not ends

    def is_hung_up_on(self):
        """Wait for that."""
        self.close_connection = True
        return bool(select.select([self.connection], [], [], 30)[0])

    def log_message(self, *_):
        pass


class Caller:
    """What the upstream does for one API key, and what it has been sent under it."""

    def __init__(self):
        self.script = as_usual
        self.judge = lambda call: call.reply({}, 500)
        self.calls = []
        self.judged = []


class Upstream(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Call)
        self.callers = defaultdict(Caller)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"


@contextmanager
def mock_upstream():
    with Upstream() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


class Proxy(httpx.Client):
    def __init__(self, process, url, folder):
        super().__init__(base_url=url, timeout=60, trust_env=False, verify=False)  # Certificates take long to load.
        self.process = process
        self.url = url
        self.folder = folder

    def chat(self, key, body=None, headers=None, path=CHAT):
        return self.post(path, json=body or asking(), headers={"Authorization": f"Bearer {key}"} | (headers or {}))

    def streaming(self, key, **fields):
        headers = {"Authorization": f"Bearer {key}"}
        return self.stream("POST", CHAT, json=asking(stream=True, **fields), headers=headers)

    def figure(self, name):
        return float(re.search(rf'^gatecal_cache_{name}{{gate="cache"}} (.*)', self.get("/metrics").text, re.M)[1])

    def unlearned(self):
        with closing(sqlite3.connect(self.folder / "replies.db")) as database:
            return database.execute("SELECT count(*) FROM replies WHERE process IS NOT NULL").fetchone()[0]

    def once_ready(self):
        wait_for(lambda: self.get("/readyz").json()["ok"], "the proxy's gate")
        return self


@contextmanager
def started(command, folder, cwd=ROOT, **environment):
    output = folder.with_suffix(".out")
    with output.open("w") as file:
        process = subprocess.Popen(command, cwd=cwd, stdout=file, stderr=file, env=os.environ | environment)
    try:
        wait_for(lambda: "/v1\n" in output.read_text() or process.poll() is not None, "the proxy")
        assert process.poll() is None, output.read_text()
        with Proxy(process, re.search(r"base_url to (\S+)/v1", output.read_text())[1], folder) as proxy:
            yield proxy
    finally:
        process.kill()
        process.wait()


def proxying(folder, upstream, *options, program=GATECAL, **environment):
    if not folder.exists():
        folder.mkdir()
        (folder / "gatecal.toml").write_text(PROJECT)
    return started([*program, "proxy", folder, "--upstream", upstream, "--port", "0", *options], folder, **environment)
