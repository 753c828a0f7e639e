"""What is particular to PostgreSQL with pgvector."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.postgres import server
from gatecal import Gate, Project
from gatecal.errors import StaleGateWarning
from gatecal.sources.stores import dialects
from tests.helpers import example, letters, wait_for
from tests.sources.test_stores import more, sensor_look, small_pages  # noqa: F401
from tests.stores import faq, other_letters, project_on


@pytest.fixture
def project(pgvector, folder):
    return project_on(folder, pgvector.put(faq()).data).add("[project]\nsensor_interval = 1")


@pytest.fixture
def rows_read(monkeypatch):
    counts, as_batch = [], dialects.as_batch
    monkeypatch.setattr(
        dialects, "as_batch", lambda numbers, *rest: counts.append(len(numbers)) or as_batch(numbers, *rest)
    )
    return counts


def test_growth_reads_little_more_than_the_new_rows(project, pgvector, rows_read):
    project.calibrate()
    assert sum(rows_read) == 180
    rows_read.clear()
    pgvector.put(more(20))
    assert project.calibrate()["pool_size"] == 200
    assert 20 <= sum(rows_read) < 50
    rows_read.clear()
    pgvector.execute("VACUUM FREEZE faq")
    assert project.status()["state"] == "fresh"
    assert not rows_read


def test_a_snapshot_is_of_one_moment_while_the_table_is_written_to(project, pgvector, monkeypatch):
    project.write("faq.parquet", faq())
    as_batch, fresh_ids = dialects.as_batch, iter(range(1000, 2000))

    def disturbed(*arguments):
        pgvector.put(more(1, next(fresh_ids))).execute("UPDATE faq SET answer = answer || '!'")
        return as_batch(*arguments)

    monkeypatch.setattr(dialects, "as_batch", disturbed)
    assert project.calibrate()["id"] == project_on(project, "faq.parquet").calibrate()["id"]


def test_names_are_quoted_and_nothing_can_be_written(project, pgvector):
    expected, table, text = project.calibrate()["id"], 'x"; DROP TABLE faq; --', "Que%s'tion :a"
    quoted = '"' + table.replace('"', '""') + '"'
    pgvector.execute(
        f'CREATE SCHEMA "My Schema";'
        f'CREATE TABLE "My Schema".{quoted} AS SELECT id, question AS "{text}", answer, embedding FROM faq'
    )
    assert (
        project_on(project, {**pgvector.data, "table": f"My Schema.{table}"}).edit("question", text).calibrate()["id"]
        == expected
    )
    pgvector.execute("CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM faq RETURNING 1' LANGUAGE sql")
    data = {"source": "sql", "url": "${DATABASE_URL}", "query": "SELECT * FROM faq WHERE wipe() = 1"}
    assert "read-only transaction" in project_on(project, data).status()["error"]
    assert pgvector.execute("SELECT count(*) FROM faq") == [(180,)]


@pytest.mark.parametrize(
    ("setup", "keys"),
    [
        ("", {"query": "SELECT id::text, question, answer, embedding FROM faq WHERE answer NOT LIKE '%:x%' -- all\n;"}),
        ("CREATE VIEW seen AS SELECT id, question, answer, embedding::real[] FROM faq", {"table": "seen"}),
        (
            "ALTER TABLE faq RENAME TO old; CREATE TABLE faq (LIKE old INCLUDING ALL) PARTITION BY HASH (id);"
            "CREATE TABLE a PARTITION OF faq FOR VALUES WITH (MODULUS 2, REMAINDER 0);"
            "CREATE TABLE b PARTITION OF faq FOR VALUES WITH (MODULUS 2, REMAINDER 1); INSERT INTO faq TABLE old",
            {"table": "faq"},
        ),
    ],
    ids=["query", "view", "partitions"],
)
def test_a_query_a_view_and_partitions_are_read_and_watched(project, pgvector, setup, keys):
    expected = project.calibrate()["id"]
    pgvector.execute(setup or "SELECT 1")
    project_on(project, {"source": "sql", "url": "${DATABASE_URL}", **keys}).add("[project]\nsensor_interval = 1")
    assert project.calibrate()["id"] == expected
    assert sensor_look(project) == []
    pgvector.put(faq()[9:10].assign(answer="edited"))
    assert ["corpus"] in (sensor_look(project) for _ in range(2))
    project.calibrate()
    pgvector.put(faq(other_letters)[20:120])
    assert ["model"] in (sensor_look(project) for _ in range(10))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE faq SET embedding = NULL WHERE id % 2 = 0", "50.0% of the rows"),
        ("UPDATE faq SET embedding = NULL", "empty"),
        ("ALTER TABLE faq RENAME embedding TO embedding_old", "no column 'embedding'"),
        ("ALTER TABLE faq ALTER embedding TYPE vector; UPDATE faq SET embedding = '[1,2]' WHERE id = 77", "id '77'"),
    ],
)
def test_half_a_migration_is_an_error_and_no_reason(project, pgvector, change, cause):
    project.calibrate()
    pgvector.execute(change)
    status = project.status()
    assert (status["code"], status["reasons"]) == (2, [])
    assert cause in status["error"]


def test_a_few_rows_that_await_their_vectors_are_left_out(project, pgvector):
    record = project.calibrate()["id"]
    pgvector.execute("INSERT INTO faq VALUES (500, 'just in', 'news', NULL)")
    assert project.status()["state"] == "fresh"
    assert project.calibrate()["id"] == record


def test_a_column_that_is_swapped_by_its_name_is_noticed(project, pgvector):
    pgvector.execute("ALTER TABLE faq ADD next halfvec(256); UPDATE faq SET next = array_fill(1, ARRAY[256])::halfvec")
    project.calibrate()
    pgvector.execute("ALTER TABLE faq RENAME embedding TO old; ALTER TABLE faq RENAME next TO embedding")
    assert project.status()["reasons"] == ["model"]


def test_an_approximate_index_is_calibrated_as_it_answers(project, pgvector):
    exact = project.calibrate()
    pgvector.execute("CREATE INDEX ON faq USING ivfflat (embedding vector_cosine_ops) WITH (lists = 30)")
    record = project.edit("[gates.g]", 'index = "store"\nsearch = "enable_seqscan=off"\n[gates.g]').calibrate()
    assert "lists='30'" in record["store_index"]
    assert "ivfflat.probes=1" in record["store_index"]
    assert record["positive_set"]["mean"] < exact["positive_set"]["mean"] - 0.005
    assert project.cli("run").code == 0
    queries, gate = example("queries")["text"][:40].tolist(), Gate.open(project.file, "g")
    search = "SET enable_seqscan = off; SELECT 1 - (embedding <=> '{0}') FROM faq ORDER BY embedding <=> '{0}' LIMIT 1"
    theirs = [pgvector.execute(search.format(vector.tolist()))[0][0] for vector in letters(queries)]
    assert Project(project.file).apply("g", queries)["score"].tolist() == pytest.approx(theirs)
    assert pd.DataFrame(gate.ask_many(queries))["score"].tolist() == pytest.approx(theirs)
    assert project.cli("export", "g", "--to", "pgvector").code == 0
    assert project.cli("export", "g", "--to", "qdrant").code == 1
    pgvector.execute(f"ALTER DATABASE {pgvector.address.rpartition('/')[2]} SET ivfflat.probes = 9")
    assert project.status()["reasons"] == ["settings"]
    with pytest.warns(StaleGateWarning, match="probes=9"):
        Gate.open(project.file, "g").ask("where is my parcel")
    assert np.isclose(project.calibrate()["positive_set"]["mean"], exact["positive_set"]["mean"], atol=0.005)
    assert "no setting 'ivfflat.probs'" in project.edit("enable_seqscan=off", "ivfflat.probs=3").status()["error"]


def test_the_url_is_in_no_stored_or_published_file(project, pgvector):
    project.edit("[gates.g]", 'index = "store"\n[gates.g]').add('publish = "out"')
    assert project.cli("run").code == project.cli("report", "g", "-o", project.path / "g.html").code == 0
    for url in ("${DATABASE_URL}", pgvector.address):
        assert project.edit("${DATABASE_URL}", url).cli("run").code == 0
        written = [path for path in project.path.rglob("*") if path.is_file() and path != project.file]
        assert not [
            path
            for path in written
            if b"s3cret" in path.read_bytes() or pgvector.address[-30:].encode() in path.read_bytes()
        ]


@pytest.mark.parametrize("driver", ["+psycopg", "+psycopg2", "+asyncpg"])
def test_filters_on_uuids_and_enums_and_a_renamed_enum_value(pgvector, folder, monkeypatch, driver):
    query = "?ssl=disable&prepared_statement_cache_size=0" * (driver == "+asyncpg")
    monkeypatch.setenv("DATABASE_URL", pgvector.address.replace("postgresql", f"postgresql{driver}") + query)
    owner = "6f1c1a52-0000-4000-8000-000000000001"
    pgvector.put(faq().assign(owner=owner, state=["live", "live", "draft"] * 60))
    answers = ", ".join(f"'{answer}'" for answer in set(faq()["answer"]))
    pgvector.execute(f"CREATE TYPE state AS ENUM ('live', 'draft'); CREATE TYPE intent AS ENUM ({answers})")
    for name, kind in (("owner", "uuid"), ("state", "state"), ("answer", "intent")):
        pgvector.execute(f"ALTER TABLE faq ALTER {name} TYPE {kind} USING {name}::{kind}")
    data = pgvector.data | {"filter": {"owner": [owner], "state": "live"}}
    project = project_on(folder, data, 'index = "store"')
    assert project.calibrate()["pool_size"] == 120
    pgvector.execute("ALTER TYPE intent RENAME VALUE 'track_order' TO 'tracking'")
    assert project.status()["reasons"] == ["corpus"]


def test_pgvector_in_a_schema_of_its_own_with_an_index_on_half_precision(pgvector, folder):
    pgvector.put(faq()).execute("CREATE INDEX ON faq USING hnsw ((embedding::halfvec(256)) halfvec_cosine_ops)")
    pgvector.execute("CREATE SCHEMA extensions; ALTER EXTENSION vector SET SCHEMA extensions")
    project = project_on(folder, pgvector.data, 'index = "store"\nsearch = "enable_seqscan=off"')
    assert "hnsw" in (settings := project.calibrate()["store_index"])
    assert "halfvec" in settings
    project.look()
    assert Gate.open(project.file, "g").ask(faq()["question"][7]).nearest_id == "8"


def test_a_read_replica_is_read_searched_and_watched(pgvector, postgres, folder, monkeypatch):
    pgvector.put(faq())
    with server(replica_of=postgres) as port:
        monkeypatch.setenv("DATABASE_URL", pgvector.address.replace(str(postgres), str(port)))
        project = project_on(folder, pgvector.data, 'index = "store"')
        assert project.calibrate()["pool_size"] == 180
        project.look()
        assert Gate.open(project.file, "g").ask(faq()["question"][7]).nearest_id == "8"
        pgvector.put(faq()[:5].assign(answer="edited"))
        wait_for(lambda: project.status()["reasons"] == ["corpus"], "the edit to reach the replica")
