"""Gives each task to each style of agent run, and to a bare loop of model and tools, and prints a table.

Needs `llama-server` on the PATH. Run it as: python3 tests/evaluation/evaluate.py MODEL.gguf
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from tasks import FILES, TASKS, Task

KEY = "the-admin-key-of-the-evaluation"
MAX_STEPS = 12
BARE = "bare loop"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(url: str, body: object) -> Any:
    headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
    with DIRECT.open(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=600) as response:
        return json.load(response)


def ask(sentinel: str, query: str, **variables: object) -> Any:
    reply = post(f"{sentinel}/graphql", {"query": query, "variables": variables})
    if "errors" in reply:
        raise RuntimeError(reply["errors"])
    return next(iter(reply["data"].values()))


@contextmanager
def serving(command: list[str], health: str, folder: Path, **variables: str) -> Iterator[str]:
    """Starts a server on a free port of this machine, and gives its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **variables}
    with (folder / "log").open("ab") as log:
        process = subprocess.Popen([*command, "--port", str(port)], cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        while process.poll() is None:
            try:
                DIRECT.open(f"http://127.0.0.1:{port}{health}", timeout=5).close()
                break
            except OSError:
                time.sleep(0.2)
        else:
            raise RuntimeError(f"{command[0]} did not start: {(folder / 'log').read_text()[-2000:]}")
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()


def decide(sentinel: str, task: Task, call: str) -> Any:
    mutation = "approveToolCall" if task.approves else "denyToolCall"
    return ask(
        sentinel, f"mutation($id: String!) {{ {mutation}(toolCallId: $id) {{ finalStatus result reason }} }}", id=call
    )


def bare_loop(sentinel: str, model: str, task: Task) -> tuple[str, int]:
    """The model gets the task and the same tools, under the same policy, and no other prompt."""
    listed = ask(sentinel, "{ tools { mcpName description inputSchema } }")
    functions = [
        {"name": it["mcpName"], "description": it["description"], "parameters": it["inputSchema"]} for it in listed
    ]
    tools = [{"type": "function", "function": it} for it in functions if it["name"].startswith("fs__")]
    propose = "mutation($tool: String!, $args: JSON!) { proposeToolCall(tool: $tool, args: $args) { %s } }"
    messages: list[Any] = [{"role": "user", "content": task.text}]
    tokens = 0
    for _ in range(MAX_STEPS):
        reply = post(f"{model}/v1/chat/completions", {"messages": messages, "tools": tools})
        message, tokens = reply["choices"][0]["message"], tokens + reply["usage"]["total_tokens"]
        messages.append(message)
        if not message.get("tool_calls"):
            return message["content"], tokens
        for call in message["tool_calls"]:
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            outcome = ask(sentinel, propose % "toolCallId finalStatus result reason", tool=name, args=arguments)
            if outcome["finalStatus"] == "PENDING":
                outcome = decide(sentinel, task, outcome["toolCallId"])
            has_run = outcome["finalStatus"] == "EXECUTED"
            text = outcome["result"] if has_run else f"{outcome['finalStatus']}: {outcome['reason']}"
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
    return "", tokens


def agent_run(sentinel: str, style: str, task: Task, shows_steps: bool) -> tuple[str, int]:
    start = "mutation($task: String!, $style: String) { startRun(task: $task, orchestrator: $style) { id } }"
    steps = "steps { role text requests { toolName argsRedacted } }"
    fields = f"endedAt answer error heldCallIds inputTokens outputTokens {steps}"
    started = ask(sentinel, start, task=task.text, style=style)["id"]
    decided: set[str] = set()
    while not (run := ask(sentinel, f"query($id: String!) {{ run(id: $id) {{ {fields} }} }}", id=started))["endedAt"]:
        for call in set(run["heldCallIds"]) - decided:
            decide(sentinel, task, call)
            decided.add(call)
        time.sleep(0.2)
    if shows_steps:
        print(*run["steps"], run["error"] or "", sep="\n", file=sys.stderr)
    return run["answer"] or "", run["inputTokens"] + run["outputTokens"]


def row(style: str, sentinel: str, model: str, files: Path, options: argparse.Namespace) -> str:
    solved: dict[str, list[bool]] = {}
    tokens = 0
    for task in TASKS:
        shutil.rmtree(files, ignore_errors=True)
        for name, text in FILES.items():
            (files / name).parent.mkdir(parents=True, exist_ok=True)
            (files / name).write_text(text)
        answer, used = (
            bare_loop(sentinel, model, task) if style == BARE else agent_run(sentinel, style, task, options.steps)
        )
        is_solved, tokens = task.is_solved(answer, files), tokens + used
        solved.setdefault(task.kind, []).append(is_solved)
        print(f"{'ok  ' if is_solved else 'FAIL'} {style}: {task.text} -> {answer!r:.300}", file=sys.stderr)
    columns = [*solved.values(), list(chain(*solved.values()))]
    cells = [f"{sum(results)} of {len(results)}" for results in columns]
    return f"| {style} | {' | '.join(cells)} | {tokens // len(TASKS)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[2] / "target/debug/sentinel")
    parser.add_argument("--config", type=Path, help="styles of your own, as in sentinel.toml")
    parser.add_argument("--styles", nargs="+", default=[BARE, "langgraph", "crewai", "autogen"])
    parser.add_argument("--steps", action="store_true", help="show every run's steps")
    options = parser.parse_args()
    llama = [
        "llama-server",
        "--jinja",
        "--temp",
        "0",
        "-c",
        "8192",
        "-n",
        "512",
        "-np",
        "1",
        "-m",
        str(options.model.resolve()),
    ]
    with tempfile.TemporaryDirectory() as name, serving(llama, "/health", Path(name)) as model:
        own = options.config.read_text() if options.config else ""
        config = f"[builtins]\nfiles = 'files'\n[runs]\nmax_steps = {MAX_STEPS}\n{own}"
        (Path(name) / "sentinel.toml").write_text(config)
        variables = {"SENTINEL_ADMIN_KEY": KEY, "OPENAI_API_BASE": f"{model}/v1", "OPENAI_MODEL_NAME": "local"}
        with serving([str(options.binary.resolve()), "serve"], "/readyz", Path(name), **variables) as sentinel:
            rows = [row(style, sentinel, model, Path(name) / "files", options) for style in options.styles]
    print("| | List | Read | Write | Denial | All | Tokens a task |", "|---" * 7 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
