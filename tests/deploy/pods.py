"""The example's container as a process: the image's command and environment, with the manifest's arguments."""

import json
import re
import sys

import yaml

from tests.helpers import ROOT, wait_for
from tests.http.servers import listening

DEPLOY = ROOT / "deploy"
OBJECTS = {one["kind"]: one for one in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())}
TEMPLATE = OBJECTS["Deployment"]["spec"]["template"]
CONTAINER = TEMPLATE["spec"]["containers"][0]
TOKEN = "s3cret"


def instructions(name):
    return re.findall(rf"^{name} (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)


def command(bucket):
    arguments = [one.replace("s3://my-bucket", bucket) for one in CONTAINER["args"]]
    return [sys.executable, *json.loads(instructions("ENTRYPOINT")[0])[1:], *arguments]


def pod(bucket, volume):
    """The folder `volume` stands in for the one that the manifest mounts."""
    volume.mkdir()
    mount = CONTAINER["volumeMounts"][0]["mountPath"]
    image = dict(line.replace(mount, str(volume)).split("=") for line in instructions("ENV"))
    return listening(command(bucket), volume, **image, TMPDIR=str(volume), PYTHONPATH=str(ROOT), GATECAL_TOKEN=TOKEN)


def pass_probes(server):
    """Like the kubelet, it sends no token."""
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        path = CONTAINER[probe]["httpGet"]["path"]
        wait_for(lambda path=path: server.get(path).status_code == 200, probe)
