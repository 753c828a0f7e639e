"""What a run asks of a bucket from an empty disk: the first, one with nothing changed, and one after 10% growth."""

import os
import tempfile
from collections import Counter
from pathlib import Path

import pytest
import s3fs

from gatecal import Project
from tests.helpers import VECTOR_GATE, Folder, pool_rows, query_rows
from tests.objects import object_server


def counting(counts):
    call = s3fs.S3FileSystem._call_s3

    async def counted(self, method, *arguments, **options):
        counts["requests"] += 1
        counts["uploaded"] += len(options.get("Body", b""))
        answer = await call(self, method, *arguments, **options)
        if method == "get_object" and options["Key"].endswith((".f32", ".npz")) and "counts" not in options["Key"]:
            counts["vector bytes fetched"] += answer["ContentLength"]
        return answer

    return counted


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as home,
        object_server(Path(home)) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        folder = Folder(Path(home, "project")).configure(f'[project]\nstore = "{server.place(patch)}"\n{VECTOR_GATE}')
        folder.write("queries.parquet", query_rows())
        pool = pool_rows(110_000)
        patch.setattr(s3fs.S3FileSystem, "_call_s3", counting(counts := Counter()))
        for name, size in (("first", 100_000), ("unchanged", 100_000), ("grown", 110_000)):
            folder.write("pool.parquet", pool[:size])
            os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=home)
            counts.clear()
            assert Project(folder.file).run().ok
            print(name, dict(counts))
