"""The scrape configuration and the alert rules, on a real Prometheus."""

import re
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest
import yaml

from tests.deploy.pods import CONTAINER, DEPLOY, TEMPLATE, TOKEN, pass_probes, pod
from tests.helpers import ROOT, free_port, require, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("deploy")]

ALERTS = (DEPLOY / "alerts.yaml").read_text()
RULES = {rule["alert"]: rule for group in yaml.safe_load(ALERTS)["groups"] for rule in group["rules"]}
# As texts, or the series `0x20` would be a number.
CASES = yaml.load((ROOT / "tests" / "deploy" / "alert_cases.yaml").read_text(), yaml.BaseLoader)


@pytest.fixture(autouse=True)
def programs():
    require(shutil.which("promtool") and shutil.which("prometheus"), "needs promtool and prometheus on PATH")


def promtool(*arguments):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def expected_alert(name, labels):
    summary = re.sub(r"{{ \$labels\.(\w+) }}", lambda found: labels[found[1]], RULES[name]["annotations"]["summary"])
    return {"exp_labels": labels | RULES[name]["labels"], "exp_annotations": {"summary": summary}}


def test_each_rule_fires_when_it_should_and_is_silent_otherwise(tmp_path):
    assert {name for case in CASES for firing in case["firing"].values() for name in firing} == set(RULES)
    for number, case in enumerate(CASES):
        checks = [
            {
                "eval_time": time,
                "alertname": name,
                "exp_alerts": [expected_alert(name, firing[name])] if name in firing else [],
            }
            for time, firing in case["firing"].items()
            for name in RULES
        ]
        series = [{"series": name, "values": values} for name, values in case["series"].items()]
        step = case.get("step", "1m")
        test = {"name": case["name"], "interval": step, "input_series": series, "alert_rule_test": checks}
        file = {"rule_files": [str(DEPLOY / "alerts.yaml")], "evaluation_interval": step, "tests": [test]}
        (tmp_path / f"{number}.yaml").write_text(yaml.safe_dump(file))
    promtool("test", "rules", *tmp_path.glob("*.yaml"))


def discovered(address, name, app=TEMPLATE["metadata"]["labels"]["app"], phase="Running"):
    """Return a pod as Kubernetes' discovery labels it."""
    labels = {"name": name, "label_app": app, "phase": phase, "container_port_name": CONTAINER["ports"][0]["name"]}
    return {"targets": [address], "labels": {f"__meta_kubernetes_pod_{key}": labels[key] for key in labels}}


@contextmanager
def prometheus(home, pods):
    """Debian builds it without Kubernetes' discovery, so a list of pods stands in for that."""
    configuration = yaml.safe_load((DEPLOY / "prometheus.yaml").read_text())
    job = configuration["scrape_configs"][0]
    del job["kubernetes_sd_configs"]
    job.update(static_configs=pods, scrape_interval="1s")
    shutil.copytree(DEPLOY, home)
    (home / "prometheus.yaml").write_text(yaml.safe_dump(configuration))
    (home / "secret").mkdir()
    (home / "secret" / "GATECAL_TOKEN").write_text(TOKEN)
    promtool("check", "config", home / "prometheus.yaml")
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with (
        subprocess.Popen(["prometheus", *options], cwd=home) as process,
        httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False) as client,
    ):

        def query(expression):
            assert process.poll() is None
            with suppress(httpx.ConnectError, httpx.HTTPStatusError):
                found = client.get("query", params={"query": expression}).raise_for_status().json()["data"]["result"]
                return [one["metric"] for one in found]

        try:
            yield query
        finally:
            process.kill()


def test_prometheus_scrapes_a_pod_with_the_token_and_sees_it_die(bucket, tmp_path):
    with pod(bucket, tmp_path / "pod") as server:
        pass_probes(server)
        address = f"127.0.0.1:{server.port}"
        pods = [
            discovered(address, "a"),
            discovered(address, "b", app="shop"),
            discovered(address, "c", phase="Failed"),
        ]
        assert server.get("/metrics").status_code == 401
        with prometheus(tmp_path / "prometheus", pods) as query:
            wait_for(lambda: query('gatecal_request_seconds_count{route="metrics", status="200"}'), "two scrapes")
            assert query("up") == [{"__name__": "up", "job": "gatecal", "instance": "a"}]
            assert query('gatecal_request_seconds_count{route="readyz"}')
            for selector in set(re.findall(r'gatecal_\w+(?:{\w+="\w+"})?', ALERTS)):
                assert query(selector), selector
            assert [name for name, rule in RULES.items() if query(rule["expr"])] == []
            server.process.kill()
            assert wait_for(lambda: query(RULES["ServiceIsDown"]["expr"]), "the alert") == [{"job": "gatecal"}]
