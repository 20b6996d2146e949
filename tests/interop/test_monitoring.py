"""The dashboard and the alert rules in docker/."""

import json
import re
import subprocess
import urllib.request
from pathlib import Path

import yaml

DOCKER = Path(__file__).parents[2] / "docker"
ALERTS = yaml.safe_load((DOCKER / "alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((DOCKER / "dashboard.json").read_text())["panels"]
EXPRESSIONS = [rule["expr"] for rule in ALERTS] + [target["expr"] for panel in PANELS for target in panel["targets"]]


def test_each_metric_that_they_name_exists(serve):
    sentinel = serve()
    sentinel.command("call", "fs.list_dir")
    with urllib.request.urlopen(f"{sentinel.url}/metrics") as page:
        served = set(re.findall(r"^\w+", page.read().decode(), re.MULTILINE))
    for expression in EXPRESSIONS:
        [name] = re.findall(r"\bsent\w+", expression)
        assert name in served


def test_prometheus_takes_the_rules_and_the_dashboards_queries(tmp_path):
    rules = [{"record": f"query_{number}", "expr": expression} for number, expression in enumerate(EXPRESSIONS)]
    (tmp_path / "queries.yml").write_text(yaml.safe_dump({"groups": [{"name": "queries", "rules": rules}]}))
    subprocess.run(["promtool", "check", "rules", DOCKER / "alerts.yml", tmp_path / "queries.yml"], check=True)
