"""The files in docker/, without an engine: they agree with each other, and their commands and settings work."""

import json
import os
import re
import shlex
import subprocess
import tomllib
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import yaml

from harness import postgres
from harness.sentinel import BINARY
from harness.wait import PATIENCE_SECONDS, until

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
DOCKERFILE = (DOCKER / "Dockerfile").read_text()
COMPOSE = (DOCKER / "compose.yaml").read_text()


def secret(name):
    return name.encode().hex().ljust(64, "0")[:64]


def services():
    return yaml.safe_load(re.sub(r"\$\{(\w+):\?\}", lambda name: secret(name[1]), COMPOSE))["services"]


def instruction(stage, name):
    text = DOCKERFILE.split(f" AS {stage}\n")[1].split("\nFROM ")[0]
    return re.search(rf"^{name} (.*)", text, re.MULTILINE)[1]


def is_healthy(stage, url):
    """Runs the image's own check, on the port that the test has."""
    script, _, path = shlex.split(instruction(stage, "HEALTHCHECK").split(" CMD ")[1])
    return subprocess.run([DOCKER / script, url.rpartition(":")[2], path]).returncode == 0


@contextmanager
def tool_runner(home, variables):
    """The image's command, on loopback, where `docker` is a stand-in."""
    (home / "docker").write_text("#!/bin/sh\nexec mcp-server-time --local-timezone UTC\n")
    (home / "docker").chmod(0o755)
    words = [word.replace("0.0.0.0", "127.0.0.1") for word in json.loads(instruction("tool-runner", "CMD"))]
    environment, log = {"PATH": f"{home}:{os.environ['PATH']}", "HOME": str(home), **variables}, home / "runner.log"
    with log.open("wb") as stderr:
        process = subprocess.Popen([BINARY, *words[1:], "--port", "0"], cwd=home, env=environment, stderr=stderr)
    try:
        yield until("the runner to listen", lambda: re.search(r"listening on (\S+) ", log.read_text()))[1]
    finally:
        process.terminate()
        process.wait(PATIENCE_SECONDS)


def test_the_build_is_sent_all_that_it_needs():
    cargo = tomllib.loads((ROOT / "Cargo.toml").read_text())
    sent = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert {"Cargo.lock", "src", "migrations", *cargo["workspace"]["members"]} <= sent
    assert set(re.findall(r"^COPY --chmod=\d+ (\S+)", DOCKERFILE, re.MULTILINE)) <= sent
    assert f"FROM rust:{cargo['workspace']['package']['rust-version']}-" in DOCKERFILE
    assert re.search(r"--features (\S+)", DOCKERFILE)[1] in cargo["features"]
    for folder in ["src", *cargo["workspace"]["members"]]:
        for source in (ROOT / folder).rglob("*.rs"):
            for included in re.findall(r'include_(?:str|bytes)!\("([^"]+)"', source.read_text()):
                assert (source.parent / included).resolve().relative_to(ROOT.resolve()).parts[0] in sent, included


def test_only_the_runner_has_the_socket_and_nothing_is_published_beyond_loopback():
    all_services = services()
    assert [name for name, service in all_services.items() if "docker.sock" in str(service)] == ["tool-runner"]
    assert "ports" not in all_services["tool-runner"]
    for service in all_services.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert all((DOCKER / mount.split(":")[0]).is_file() for mount in service["volumes"] if mount.startswith("."))
        assert "build" not in service or f" AS {service['build']['target']}\n" in DOCKERFILE
    assert instruction("base", "USER") == "10001:10001"
    assert instruction("tool-runner", "ENV") == "DOCKER_MCP_IN_CONTAINER=1"


def test_the_compose_files_settings_serve_a_call_and_the_metrics(serve, postgres_url, tmp_path):
    variables = services()["sentinel"]["environment"]
    assert variables["MCP_TOOL_RUNNER_URL"] == f"http://tool-runner:{instruction('tool-runner', 'EXPOSE')}"
    [job] = yaml.safe_load((DOCKER / "prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"sentinel:{instruction('serve', 'EXPOSE')}"]}]
    metrics_key = yaml.safe_load(COMPOSE)["secrets"][Path(job["authorization"]["credentials_file"]).name]["environment"]

    with tool_runner(tmp_path, services()["tool-runner"]["environment"]) as runner:
        variables |= {"MCP_TOOL_RUNNER_URL": runner, "DATABASE_URL": postgres.new_database(postgres_url)}
        sentinel = serve((DOCKER / "sentinel.toml").read_text(), **variables)
        assert (is_healthy("tool-runner", runner), is_healthy("serve", sentinel.url)) == (True, True)
        assert not is_healthy("serve", runner)
        sentinel.query('mutation { syncMcpTools(serverName: "time") { toolCount } }')
        sentinel.environment["SENTINEL_KEY"] = variables["SENTINEL_AGENT_KEY"]
        assert sentinel.command("call", "time.get_current_time", '{"timezone": "UTC"}').startswith("EXECUTED")
    scrape = urllib.request.Request(f"{sentinel.url}/metrics", None, {"Authorization": f"Bearer {secret(metrics_key)}"})
    with urllib.request.urlopen(scrape, timeout=PATIENCE_SECONDS) as response:
        assert b'senteniel_tool_calls_total{tool="time.get_current_time"' in response.read()


def test_the_manifests_config_starts_and_answers_its_probes(serve, postgres_url):
    objects = {found["kind"]: found for found in yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text())}
    pod = objects["Deployment"]["spec"]["template"]
    [container] = pod["spec"]["containers"]
    assert objects["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert container["ports"][0]["containerPort"] == int(instruction("serve", "EXPOSE"))

    variables = {variable["name"]: secret(variable["name"]) for variable in container["env"]}
    variables["DATABASE_URL"] = postgres.new_database(postgres_url)
    sentinel = serve(objects["ConfigMap"]["data"]["sentinel.toml"], **variables)
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"]:
        assert urllib.request.urlopen(sentinel.url + container[probe]["httpGet"]["path"]).status == 200
