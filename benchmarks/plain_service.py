"""The service that gatecal replaces: FastAPI, sentence-transformers and FAISS, batching what arrives together."""

import argparse
import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import faiss
import numpy as np
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sentence_transformers import SentenceTransformer

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
index = faiss.IndexFlatIP(384)
index.add(np.load("pool.npy"))
waiting = asyncio.Queue()


def search(texts):
    return index.search(model.encode(texts, normalize_embeddings=True), 1)


async def answer_in_batches():
    thread = ThreadPoolExecutor(1)
    while True:
        batch = [await waiting.get()]
        batch += [waiting.get_nowait() for _ in range(waiting.qsize())]
        scores, ids = await asyncio.get_running_loop().run_in_executor(thread, search, [text for text, _ in batch])
        for (_, answer), score, item in zip(batch, scores[:, 0].tolist(), ids[:, 0].tolist(), strict=True):
            answer.set_result({"action": "accept" if score > 0.7 else "reject", "score": score, "nearest_id": item})


@asynccontextmanager
async def lifespan(_app):
    task = asyncio.create_task(answer_in_batches())
    yield
    task.cancel()


app = FastAPI(lifespan=lifespan)


class Query(BaseModel):
    text: str


@app.post("/v1/gates/g/ask")
async def ask(query: Query):
    answer = asyncio.get_running_loop().create_future()
    waiting.put_nowait((query.text, answer))
    return await answer


@app.get("/healthz")
async def healthz():
    return {"ok": True}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    uvicorn.run(app, port=parser.parse_args().port, log_level="warning", access_log=False)
