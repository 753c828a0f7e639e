"""A database whose rows must be read to see an edit, on a real MySQL server."""

import os
import shutil
import subprocess
from contextlib import suppress

import pytest
import sqlalchemy as sa

from tests.helpers import free_port, require, wait_for
from tests.stores import embedded, faq, project_on

pytestmark = pytest.mark.slow


@pytest.fixture
def mysql(tmp_path):
    program = shutil.which("mysqld", path=os.environ.get("GATECAL_MYSQL"))
    require(program, "needs MySQL: put mysqld on PATH, or name its folder in GATECAL_MYSQL")
    command = [program, "--no-defaults", f"--datadir={tmp_path}/data", "--user=root", "--innodb-flush-method=nosync"]
    subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
    port = free_port()
    options = [f"--port={port}", "--bind-address=127.0.0.1", "--mysqlx=OFF", "--socket=mysql.sock"]
    url = f"mysql+pymysql://root@127.0.0.1:{port}"

    def is_ready():
        with suppress(sa.exc.OperationalError), sa.create_engine(url).begin() as connection:
            return connection.exec_driver_sql("CREATE DATABASE shop")

    with subprocess.Popen([*command, *options], stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(is_ready, "MySQL")
            yield f"{url}/shop"
        finally:
            server.kill()


def test_an_edit_in_the_middle_of_a_long_cell_is_seen(mysql, folder):
    rows = embedded(faq().assign(answer=lambda rows: "a " * 400 + rows["answer"] + " z" * 400))
    rows = rows.assign(embedding=[vector.tobytes() for vector in rows["embedding"]], about='{"tenant": "a"}')
    engine = sa.create_engine(mysql)
    rows.to_sql("faq", engine, index=False, dtype={"embedding": sa.LargeBinary})
    project = project_on(folder, {"source": "sql", "url": mysql, "table": "faq", "filter": {"about.tenant": "a"}})
    assert project.calibrate()["pool_size"] == 180
    assert project.status()["state"] == "fresh"
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE faq SET answer = INSERT(answer, 700, 1, 'b') WHERE id = 5")
    assert project.status()["reasons"] == ["corpus"]
