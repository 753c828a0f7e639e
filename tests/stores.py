"""Live stores that tests fill and change, each through its own client."""

import sqlite3
import uuid
from contextlib import closing, contextmanager

import numpy as np
import tomlkit

from tests.helpers import example, letters

COLUMNS = 'columns = { text = "question", vector = "embedding" }'


def faq(embed=letters):
    rows = example("faq").rename(columns={"text": "question"}).assign(id=range(1, 181))
    return embedded(rows[["id", "question", "answer"]], embed)


def embedded(rows, embed=letters):
    vectors = np.asarray(embed(rows["question"].tolist()), dtype=np.float32)
    return rows.assign(embedding=list(vectors / np.linalg.norm(vectors, axis=1, keepdims=True)))


def other_letters(texts):
    return letters(texts)[:, ::-1]


def inline(values):
    table = tomlkit.inline_table()
    table.update({key: inline(value) if isinstance(value, dict) else value for key, value in values.items()})
    return table


def project_on(folder, data, pool_keys="", gate_keys=""):
    folder.write("queries.csv", example("queries")[::2])
    source = f'"{data}"' if isinstance(data, str) else inline(data).as_string()
    return folder.configure(
        '[models.m]\nbackend = "function"\nname = "tests.helpers:letters"\n'
        f"[pools.items]\ndata = {source}\n{COLUMNS}\n{pool_keys}\n"
        f'[gates.g]\nkind = "pool"\npool = "items"\ndata = "queries.csv"\n{gate_keys}\n'
    )


def create_table(types):
    columns = (f"{name} {kind}{' PRIMARY KEY' * (name == 'id')}" for name, kind in types.items())
    return f"CREATE TABLE IF NOT EXISTS faq ({', '.join(columns)})"


class Sqlite:
    def __init__(self, folder):
        self.path, self.data = folder / "rows.db", {"source": "sql", "url": "sqlite:///rows.db", "table": "faq"}
        self.address = str(self.path)

    def execute(self, statement, rows=((),)):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.executemany(statement, rows)

    def put(self, rows):
        self.execute(create_table(dict.fromkeys(rows, "")))
        cells = [
            [cell.tobytes() if isinstance(cell, np.ndarray) else cell for cell in row]
            for row in rows.astype(object).to_numpy()
        ]
        self.execute(f"REPLACE INTO faq VALUES ({', '.join('?' * rows.shape[1])})", cells)
        return self

    def delete(self, ids):
        self.execute("DELETE FROM faq WHERE id = ?", [(number,) for number in ids])


class Postgres:
    def __init__(self, port):
        self.address = f"postgresql://gatecal:s3cret-word@127.0.0.1:{port}/postgres"
        self.execute(f"CREATE DATABASE {(name := 'db_' + uuid.uuid4().hex)}")
        self.address = self.address.removesuffix("postgres") + name
        self.execute("CREATE EXTENSION vector")
        self.data = {"source": "sql", "url": "${DATABASE_URL}", "table": "faq"}

    @contextmanager
    def cursor(self):
        import psycopg2

        with closing(psycopg2.connect(self.address)) as connection:
            connection.autocommit = True
            yield connection.cursor()

    def execute(self, statement):
        with self.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def put(self, rows):
        from psycopg2.extras import execute_values

        kinds = {"i": "bigint", "f": "float8"}
        types = {name: kinds.get(rows[name].dtype.kind, "text") for name in rows}
        types |= {
            name: f"vector({len(rows[name].iloc[0])})" for name in rows if isinstance(rows[name].iloc[0], np.ndarray)
        }
        self.execute(create_table(types))
        cells = [
            [str(cell.tolist()) if isinstance(cell, np.ndarray) else cell for cell in row]
            for row in rows.astype(object).to_numpy()
        ]
        update = f"ON CONFLICT (id) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in rows)}" * (
            "id" in rows
        )
        with self.cursor() as cursor:
            execute_values(cursor, f"INSERT INTO faq VALUES %s {update}", cells, page_size=len(cells))
        return self

    def delete(self, ids):
        self.execute(f"DELETE FROM faq WHERE id IN ({', '.join(map(str, ids))})")


class Qdrant:
    def __init__(self, folder, distance="Dot"):
        self.address, self.distance = str(folder / "qdrant"), distance
        self.data = {"source": "qdrant", "path": "qdrant", "collection": "faq"}

    def client(self):
        from qdrant_client import QdrantClient

        return closing(QdrantClient(path=self.address))

    def put(self, rows):
        from qdrant_client import models

        vectors = [vector.tolist() for vector in rows["embedding"]] if "embedding" in rows else [[1.0, 0.0]] * len(rows)
        payloads = rows.drop(columns=["id", "embedding"], errors="ignore").to_dict("records")
        with self.client() as client:
            if not client.collection_exists("faq"):
                client.create_collection("faq", models.VectorParams(size=len(vectors[0]), distance=self.distance))
            client.upsert(
                "faq", models.Batch(ids=list(rows.get("id", range(len(rows)))), vectors=vectors, payloads=payloads)
            )
        return self

    def delete(self, ids):
        with self.client() as client:
            client.delete("faq", list(ids))


class Chroma:
    """On a server's port, or in a folder."""

    def __init__(self, place, space="ip"):
        import chromadb

        self.name, self.space, settings = (
            f"faq-{uuid.uuid4().hex}",
            space,
            chromadb.Settings(anonymized_telemetry=False),
        )
        if isinstance(place, int):
            self.address, self.client = (
                f"http://127.0.0.1:{place}",
                chromadb.HttpClient("127.0.0.1", place, settings=settings),
            )
        else:
            self.address = str(place / "chroma")
            self.client = chromadb.PersistentClient(self.address, settings)
        self.data = {
            "source": "chroma",
            "url" if isinstance(place, int) else "path": self.address,
            "collection": self.name,
        }

    def put(self, rows):
        self.collection = self.client.get_or_create_collection(
            self.name, configuration={"hnsw": {"space": self.space}}, embedding_function=None
        )
        self.collection.upsert(
            ids=list(map(str, rows.get("id", range(len(rows))))),
            embeddings=list(rows["embedding"]) if "embedding" in rows else [[1.0, 0.0]] * len(rows),
            metadatas=rows.drop(columns=["id", "embedding"], errors="ignore").to_dict("records"),
        )
        return self

    def delete(self, ids):
        self.collection.delete(list(map(str, ids)))
