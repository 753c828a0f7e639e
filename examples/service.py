"""A service that needs only gatecal-runtime[ask]. Start it with: GATE=published/router uvicorn service:app"""

import os

from fastapi import FastAPI

from gatecal import Gate

app, gate = FastAPI(), Gate.open(os.environ["GATE"])


@app.get("/ask")
async def ask(text: str) -> dict[str, object]:
    return (await gate.ask_async(text))._asdict()
