"""The policy printed in the README, on the real filesystem server."""

import json
import re
from pathlib import Path
from typing import Any

from harness import servers

ROOT = Path(__file__).parents[2]


def rules_in(page: str, folder: Path) -> str:
    """The rules of the page's first TOML example, for this folder."""
    [example, *_] = re.findall(r"```toml\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return example[example.index("[[policy.rules]]") :].replace("/srv/docs", str(folder))


def call(sentinel: Any, tool: str, **arguments: Any) -> Any:
    text = json.dumps(json.dumps(arguments))
    fields = "toolCallId finalStatus reason result"
    mutation = f'mutation {{ it: proposeToolCall(tool: "files.{tool}", args: {text}) {{ {fields} }} }}'
    return sentinel.query(mutation)["it"]


def test_the_readme_reads_freely_and_holds_a_write(serve: Any, documents: Path) -> None:
    sentinel = serve(servers.filesystem(documents) + rules_in("README.md", documents))
    note = documents / "note.txt"
    held = call(sentinel, "write_file", path=str(note), content="Hello")
    assert (held["finalStatus"], note.exists()) == ("PENDING", False)
    sentinel.command("approvals", "approve", held["toolCallId"])
    assert "Hello" in call(sentinel, "read_text_file", path=str(note))["result"]
    assert call(sentinel, "read_multiple_files", paths=[str(note), ".env"])["finalStatus"] == "BLOCKED"
