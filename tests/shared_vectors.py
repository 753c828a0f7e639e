"""Vectors that any worker of this session has computed, so that no other computes them again."""

import sqlite3
from threading import Lock

import numpy as np

from gatecal.base.digests import digest


class SharedVectors:
    def __init__(self, path):
        self._lock = Lock()
        self._database = sqlite3.connect(path, timeout=120, check_same_thread=False)
        self._database.execute("PRAGMA synchronous = OFF")
        self._database.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)")

    def of(self, model, tokens, embed):
        """`embed` gets the rows of tokens that are new to this model."""
        keys = [digest(model, ids) for ids in tokens]
        with self._lock:
            query = f"SELECT key, vector FROM vectors WHERE key IN ({','.join('?' * len(keys))})"
            known = dict(self._database.execute(query, keys))
        if new := {key: ids for key, ids in zip(keys, tokens, strict=True) if key not in known}:
            made = {key: vector.tobytes() for key, vector in zip(new, embed(list(new.values())), strict=True)}
            with self._lock, self._database:
                self._database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", made.items())
            known |= made
        return np.array([np.frombuffer(known[key], np.float32) for key in keys])
