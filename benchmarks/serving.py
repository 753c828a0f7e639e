"""`gatecal http` under wrk, against `ask` and `ask_many` in the same run; and the labelling page on a long log."""

import json
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import pandas as pd
import psutil

import gatecal
from benchmarks import datasets
from tests.helpers import Folder
from tests.http.servers import serving

SCRIPT = """
local bodies = {}
for line in io.lines("bodies.jsonl") do table.insert(bodies, line) end
request = function()
  return wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, bodies[math.random(#bodies)])
end
"""
UNITS = {"us": 1e-6, "ms": 1e-3, "s": 1}


def seconds(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def load(server, folder, connections):
    """The answered requests a second, the median seconds, and how many were refused."""
    command = [
        "wrk",
        "-t1",
        f"-c{connections}",
        "-d10s",
        "--latency",
        "-s",
        "ask.lua",
        f"{server.address}/v1/gates/g/ask",
    ]
    text = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    refused = sum(map(int, re.findall(r"responses: (\d+)", text)))
    number, unit = re.search(r"50%\s+([\d.]+)(\w+)", text).groups()
    return (int(re.search(r"(\d+) requests in", text)[1]) - refused) / 10, float(number) * UNITS[unit], refused


def service(project, texts):
    gate = gatecal.Gate.open(project.file, "g")
    gate.ask("warm")
    (project.path / "ask.lua").write_text(SCRIPT)
    (project.path / "bodies.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    with serving(project, "http") as server:
        server.wait_until_ready()
        alone = median(seconds(gate.ask, text) for text in texts[::5])
        print(f"one request alone: {load(server, project.path, 1)[1] / alone:.2f} of ask's {alone * 1000:.1f} ms")
        rate = len(texts) / seconds(gate.ask_many, texts)
        in_32s = 1600 / sum(seconds(gate.ask_many, texts[start::100][:32]) for start in range(50))
        served = load(server, project.path, 32)[0]
        print(f"32 connections: {served / rate:.2f} of ask_many's {rate:.0f} a second; {served / in_32s:.2f} in 32s")
        for _ in range(3):
            answered, _, refused = load(server, project.path, 600)
            memory = psutil.Process(server.process.pid).memory_info().rss / 1e6
            print(f"600 connections: {answered / rate:.2f} of that rate, {refused:,} refused, {memory:.0f} MB")


def page(project, texts):
    project.write("log.csv", pd.DataFrame({"text": [texts[row % len(texts)] for row in range(200_000)]}))
    project.add('[gates.queue]\nkind = "pool"\npool = "items"\ntraffic = "log.csv"\ntarget.error = 0.05')
    who = {"by": "ana", "task": "queue"}
    with serving(project, "label", "queue", "--web") as server:
        print(f"the first rows of 200,000: {seconds(server.post, '/api/rows', json=who):.1f} s")
        times = {"label": [], "rows": [], "progress": []}
        for _ in range(20):
            for row in server.post("/api/rows", json=who).json()["rows"]:
                body = who | {"queue_id": row["queue_id"], "label": "right", "step": row["queue_id"]}
                times["label"].append(seconds(server.post, "/api/label", json=body))
            for name in ("rows", "progress"):
                times[name].append(seconds(server.post, f"/api/{name}", json=who))
        print({name: f"{median(found) * 1000:.0f} ms" for name, found in times.items()})


if __name__ == "__main__":
    pool, queries = datasets.clinc_gate()
    with tempfile.TemporaryDirectory() as home:
        folder = Folder(Path(home))
        folder.write("pool.csv", pool)
        folder.write("queries.csv", queries)
        folder.configure(
            '[pools.items]\ndata = "pool.csv"\n[gates.g]\nkind = "pool"\npool = "items"\ndata = "queries.csv"\n'
        )
        folder.calibrate()
        service(folder, queries["text"].tolist())
        page(folder, queries["text"].tolist())
