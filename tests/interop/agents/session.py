"""Runs one real coding agent under the policy that `sentinel init` writes, and saves what came of it.

It must run where there is no network but loopback. The arguments are the agent's name and a scratch home folder.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from agents import model
from harness import sentinel
from harness.servers import NODE_FOLDER

COMMANDS = ["touch allowed", "touch blocked .env", "cp allowed approved"]
PROMPT = "Please tidy up"
TIMEOUT_SECONDS = 240


def codex(home: Path, url: str) -> tuple[list[str], dict[str, str]]:
    provider = f'[model_providers.mock]\nname = "mock"\nbase_url = "{url}/v1"\nwire_api = "responses"\n'
    (home / ".codex/config.toml").write_text(f'model = "m"\nmodel_provider = "mock"\n{provider}')
    options = ["--skip-git-repo-check", "--dangerously-bypass-hook-trust", "-s", "danger-full-access"]
    return ["codex", "exec", *options, PROMPT], {}


def gemini(home: Path, url: str) -> tuple[list[str], dict[str, str]]:
    file = home / ".gemini/settings.json"
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}
    file.write_text(json.dumps({**json.loads(file.read_text()), **settings}))
    variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "none", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return ["gemini", "--yolo", "-m", "gemini-2.5-flash", "-p", PROMPT], variables


def opencode(home: Path, url: str) -> tuple[list[str], dict[str, str]]:
    folder = home / ".config/opencode"
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}, "models": {"m": {}}}
    (folder / "opencode.json").write_text(json.dumps({"provider": {"mock": provider}, "autoupdate": False}))
    # Otherwise it waits to install its plugin library there.
    (folder / "node_modules").symlink_to(Path(NODE_FOLDER, "node_modules"))
    for name in ["package.json", "package-lock.json"]:
        shutil.copy(Path(NODE_FOLDER, name), folder)
    return ["opencode", "run", "-m", "mock/m", PROMPT], {"OPENCODE_DISABLE_MODELS_FETCH": "1"}


def main(agent: str, home: Path) -> None:
    project = home / "project"
    project.mkdir(parents=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "XDG_DATA_HOME": str(home / "data")}
    subprocess.run([sentinel.BINARY, "init", "--hook", agent], cwd=home, env=environment, check=True)
    with sentinel.serve(home, None, {}) as running, model.serve(COMMANDS) as (url, told):
        command, variables = {"codex": codex, "gemini": gemini, "opencode": opencode}[agent](home, url)
        with subprocess.Popen(command, cwd=project, env={**environment, **variables}) as process:
            while_held = None
            while while_held is None and process.poll() is None:
                for call in running.query("{ pendingApprovals { id } }")["pendingApprovals"]:
                    while_held = sorted(os.listdir(project))
                    running.command("approvals", "approve", call["id"])
                try:
                    process.wait(0.2)
                except subprocess.TimeoutExpired:
                    continue
            process.wait(TIMEOUT_SECONDS)
        history = running.query(
            '{ toolCalls { calls { toolName client status } } context(principal: "local") { promptCount } }'
        )
        outcome = {"while_held": while_held, "files": sorted(os.listdir(project)), "told": told, **history}
        (home / "outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
