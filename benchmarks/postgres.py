"""A throwaway PostgreSQL server with pgvector, on loopback. The tests use it too."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

NEEDED = "needs PostgreSQL with pgvector: put such a build's initdb on PATH, or name its folder in GATECAL_POSTGRES"


def initdb():
    found = shutil.which("initdb", path=os.environ.get("GATECAL_POSTGRES"))
    return found and Path(found).resolve()


def has_pgvector():
    """Debian's PostgreSQL comes without it."""
    if not initdb() or not (config := initdb().with_name("pg_config")).exists():
        return False
    shared = subprocess.run([config, "--sharedir"], check=True, capture_output=True, text=True).stdout.strip()
    return Path(shared, "extension", "vector.control").exists()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def server(replica_of=None):
    """Gives its port. A replica follows the server on another."""
    if not has_pgvector():
        raise SystemExit(f"This {NEEDED}.")
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        if user:
            shutil.chown(home, user)

        def call(program, *arguments):
            command = [initdb().with_name(program), "-D", f"{home}/data", *arguments]
            subprocess.run(command, user=user, cwd=home, check=True, stdout=subprocess.DEVNULL)

        if replica_of:
            primary = f"host=127.0.0.1 port={replica_of} user=gatecal"
            call("pg_basebackup", "-d", primary, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        else:
            call("initdb", "--username=gatecal", "--auth=trust", "--no-sync")
        call("pg_ctl", "start", "-l", f"{home}/log", "-o", f"-h 127.0.0.1 -p {port} -k {home} -F")
        try:
            yield port
        finally:
            call("pg_ctl", "stop", "-m", "immediate")
