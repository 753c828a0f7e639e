import shutil

import pytest

from tests import topics
from tests.helpers import Folder
from tests.topics import give_labels, items


@pytest.fixture(scope="package")
def certified(tmp_path_factory):
    project = topics.with_a_log(Folder(tmp_path_factory.mktemp("verdict")), topics.ROUTER)
    project.publishing_to("out").write("pool.csv", items(400))
    give_labels(project, 300)
    assert project.calibrate()["verdict"] == "certified"
    project.look()
    return project


@pytest.fixture
def router(certified, tmp_path):
    return Folder(shutil.copytree(certified.path, tmp_path / "project"))
