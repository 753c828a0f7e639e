"""The Kubernetes example and its image. No container is run: a pod is a process."""

import json
import re
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import fsspec
import httpx
import pytest

from gatecal.http import __main__, server
from tests.deploy.pods import CONTAINER, OBJECTS, TEMPLATE, TOKEN, command, instructions, pass_probes, pod
from tests.helpers import ROOT, wait_for

pytestmark = pytest.mark.xdist_group("deploy")


def test_each_object_fits_the_apis_schema():
    from kubernetes import client

    models = {
        ("apps/v1", "Deployment"): client.V1Deployment,
        ("v1", "Service"): client.V1Service,
        ("policy/v1", "PodDisruptionBudget"): client.V1PodDisruptionBudget,
    }
    for kind, one in OBJECTS.items():
        models[one["apiVersion"], kind].model_validate(one, by_name=False)
    with pytest.raises(ValueError, match="prestop"):
        client.V1Container.model_validate(CONTAINER | {"lifecycle": {"prestop": {}}})


def test_the_objects_name_the_pods_and_the_port_that_the_command_opens(monkeypatch):
    given = {}
    monkeypatch.setattr("gatecal.http.service.serve", lambda **arguments: given.update(arguments))
    monkeypatch.setattr(sys, "argv", command("s3://b")[2:])
    __main__.main()
    named = [CONTAINER[name]["httpGet"]["port"] for name in CONTAINER if name.endswith("Probe")]
    named.append(OBJECTS["Service"]["spec"]["ports"][0]["targetPort"])
    ports = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}
    assert [ports[name] for name in named] == [given["port"]] * 4
    assert given["host"] == "0.0.0.0"
    for one in OBJECTS.values():
        selector = one["spec"]["selector"]
        assert selector.get("matchLabels", selector) == TEMPLATE["metadata"]["labels"]


def test_the_image_has_the_wheels_version_and_extras():
    wheel = tomllib.loads((ROOT / "packaging" / "gatecal-runtime.toml").read_text())["project"]
    assert CONTAINER["image"].endswith(f":{wheel['version']}")
    extras = set(instructions("ARG")[0].removeprefix("EXTRAS=").split(","))
    assert {"http", "s3"} <= extras <= wheel["optional-dependencies"].keys()


def test_a_pod_that_may_not_be_root_has_a_numeric_user_and_a_home_to_write_in():
    assert re.fullmatch(r"[1-9]\d*:\d+", instructions("USER")[0])
    assert f"HOME={CONTAINER['volumeMounts'][0]['mountPath']}" in instructions("ENV")


def test_the_grace_period_leaves_half_a_minute_for_the_log():
    pause = CONTAINER["lifecycle"]["preStop"]["sleep"]["seconds"]
    until_the_log = pause + server._SECONDS_TO_LEAVE + server._SECONDS_TO_FINISH
    assert pause >= 5
    assert TEMPLATE["spec"]["terminationGracePeriodSeconds"] >= until_the_log + 30


def is_kept_after_a_request(connection):
    """This client does not look whether the server has closed, so it is like one whose request is on its way."""
    connection.request("GET", "/v1/gates", headers={"Authorization": f"Bearer {TOKEN}"})
    reply = connection.getresponse()
    assert json.load(reply)["gates"]
    return not reply.will_close


def test_a_rollout_fails_no_request_and_loses_no_row(bucket, tmp_path):
    """As with kube-proxy, a connection stays with its pod for as long as it is open, also after preStop."""
    endpoints = []
    replies = []
    done = threading.Event()

    def keep_asking():
        with httpx.Client(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, trust_env=False) as client:
            address = endpoints[-1]
            while not done.is_set():
                reply = client.post(f"{address}/v1/gates/router/decide", json={"score": 1.0}).raise_for_status()
                replies.append(reply.json() | {"pod": address})
                if reply.headers.get("connection") == "close":
                    address = endpoints[-1]

    def wait_for_replies(of):
        wait_for(lambda: sum(reply["pod"] == of.address for reply in replies) >= 40, "replies", every=0.01)

    with pod(bucket, tmp_path / "old") as old, pod(bucket, tmp_path / "new") as new, ThreadPoolExecutor(4) as threads:
        pass_probes(old)
        pass_probes(new)
        endpoints.append(old.address)
        clients = [threads.submit(keep_asking) for _ in range(4)]
        try:
            wait_for_replies(old)
            idle = HTTPConnection("127.0.0.1", old.port)
            assert is_kept_after_a_request(idle)
            endpoints.append(new.address)
            old.process.terminate()
            wait_for(lambda: replies[-1]["pod"] == new.address or all(one.done() for one in clients), "a move")
            assert not is_kept_after_a_request(idle)
            assert not [one.exception() for one in clients if one.done()]
            wait_for_replies(new)
        finally:
            done.set()
        assert [one.exception() for one in clients] == [None] * 4
    assert [old.process.returncode, new.process.returncode] == [0, 0]
    assert {reply["pod"] for reply in replies if reply["action"] == "accept"} == set(endpoints)
    system = fsspec.filesystem("s3", skip_instance_cache=True)
    files = system.cat(system.find(f"{bucket}/log/router"))
    for is_of_requests, key in ((False, "request"), (True, "id")):
        texts = [text for name, text in files.items() if ("/_requests/" in name) == is_of_requests]
        logged = {json.loads(line)[key] for text in texts for line in text.splitlines()}
        assert {reply["id"] for reply in replies} <= logged
