"""As a built-in of `sentinel serve`, the pet tells of held calls and finished polls."""

import json
import subprocess

from harness.sentinel import BINARY
from harness.wait import PATIENCE_SECONDS, until

CONFIG = """
[builtins]
pets = true

[pets]
pet = "tux"

[[policy.rules]]
tool = "openpets_react"
decision = "APPROVAL_REQUIRED"
"""


def test_the_pet_tells_of_a_held_call_and_of_a_poll_that_ends(app, serve):
    app.start()
    running = serve(CONFIG, OPENPETS_DISCOVERY_FILE=str(app.discovery))
    [lease] = until("a lease", lambda: list(app.leases))
    assert app.leases[lease]["actualTargetPetId"] == "tux"

    running.command("call", "openpets_say", '{"message": "Chatter"}')
    held = [BINARY, "call", "openpets_react", '{"reaction": "waving"}']
    subprocess.run(held, cwd=running.home, env=running.environment, timeout=PATIENCE_SECONDS)
    until("the notice", lambda: len(app.accepted("pet.say")) == 2)
    notice = {"message": "A tool call is waiting for your approval", "reaction": "waiting", "leaseId": lease}
    assert app.accepted("pet.say")[1] == notice

    for value, timeout, reaction in [(True, 60_000, "success"), (False, 5000, "error")]:
        poll = {"server": "open-pets", "tool": "openpets_status", "args": {}, "interval": 1000, "timeout": timeout}
        poll["until"] = {"path": "ok", "is": "eq", "value": value}
        running.command("call", "mcp_sentinel_poll", json.dumps(poll))
        expected = {"reaction": reaction, "leaseId": lease}
        until(f"the reaction {reaction}", lambda expected=expected: expected in app.accepted("pet.react"))
    assert len(app.accepted("pet.react")) == 2

    running.process.terminate()
    running.process.wait(PATIENCE_SECONDS)
    assert app.accepted("lease.release") == [{"leaseId": lease}]
