import pytest

from gatecal import Gate
from tests.learning.serving import decide


@pytest.fixture
def bucket(folder, s3):
    """It holds a published gate that learns, which has begun to accept."""
    folder.configure(f"""
[project]
publish = "{s3}/gates"
[gates.router]
kind = "scores"
traffic = "{s3}/log/router"
labels_from = "fallback"
target.error = 0.05
""")
    folder.calibrate("router")
    gate = Gate.open(folder.file, "router")
    for _ in range(2):
        decide(gate, 100)
        gate.flush()
    folder.calibrate("router")
    folder.look("router")
    return s3
