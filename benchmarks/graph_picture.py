"""A picture of Dagster's asset graph for the README's router. It needs `chromium` on PATH."""

import io
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import pandas as pd
from PIL import Image
from playwright.sync_api import Error, sync_playwright

from gatecal import Project

ROUTER = """\
[pools.faq]
data = "faq.csv"

[gates.router]
kind = "pool"
pool = "faq"
traffic = "log.csv"
statistic = "learned"
target = { error = 0.05 }
"""
WIDTH = 1400
WINDOW = {"width": 2100, "height": 1300}
SCALE = 2
MARGIN = 16


def labelled_router(folder):
    """Return the project, calibrated. The example's own answers stand in for a labeller."""
    example = files("gatecal") / "example"
    queries = pd.read_csv(example / "queries.csv")
    answers = dict(zip(queries["text"], queries["answer"], strict=True))
    shutil.copy(example / "faq.csv", folder)
    queries[["text"]].to_csv(folder / "log.csv", index=False)
    (folder / "gatecal.toml").write_text(ROUTER)
    project = Project(folder / "gatecal.toml")
    while len(rows := project.label("router")):
        project.label("router", take=rows.assign(label=rows["served_answer"] == rows["text"].map(answers)))
    project.run()
    return project


@contextmanager
def dagster_page(folder, size):
    """Yield a browser's page on the UI of `gatecal serve`, and the UI's address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "gatecal", "serve", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder) as server, sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport=size, color_scheme="light", device_scale_factor=SCALE)
            while server.poll() is None and not opens(page, address):
                time.sleep(1)
            yield page, address
        finally:
            server.terminate()


def opens(page, address):
    try:
        return page.goto(address).ok
    except Error:
        return False


def graph_of(page, address):
    """Return the graph with its groups opened, and with only a name on each asset."""
    page.evaluate("localStorage.setItem('asset-node-facets', '[]')")
    page.goto(f"{address}/asset-groups")
    page.get_by_text("gates__router").last.wait_for()
    page.wait_for_timeout(3000)
    page.keyboard.press("Alt+e")
    page.wait_for_timeout(5000)
    boxes = pd.DataFrame([part.bounding_box() for part in page.locator("foreignObject").all()])
    left, top = boxes[["x", "y"]].min() - MARGIN
    right = (boxes["x"] + boxes["width"]).max() + MARGIN
    bottom = (boxes["y"] + boxes["height"]).max() + MARGIN
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    return picture.crop([round(SCALE * edge) for edge in (left, top, right, bottom)])


def main():
    with tempfile.TemporaryDirectory() as name:
        labelled_router(folder := Path(name))
        with dagster_page(folder, WINDOW) as (page, address):
            picture = graph_of(page, address)
    picture.thumbnail((WIDTH, WIDTH), Image.Resampling.LANCZOS)
    picture.quantize(128).save(sys.argv[1] if len(sys.argv) > 1 else "docs/graph.png", optimize=True)


if __name__ == "__main__":
    main()
