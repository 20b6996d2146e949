"""A stand-in for the OpenPets desktop app: its discovery file, its socket protocol and its leases."""

import json
import os
import secrets
import socketserver
import sys
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

REACTIONS = [
    *("idle", "thinking", "working", "editing", "running", "testing"),
    *("waiting", "waving", "success", "error", "celebrating"),
]
LONGEST_LINE = 16_384
LEASE_SECONDS = 15
PETS = {"builtin": "Default", "tux": "Tux"}

Json = dict[str, Any]


class Refusal(Exception):
    """Its argument is the error's code."""


class App:
    def __init__(self, discovery: Path, sockets: Path) -> None:
        self.discovery, self.sockets = discovery, sockets
        self.is_paused = False
        # Takes the place of the reply to a method, as raw bytes.
        self.faults: dict[str, Callable[[], bytes]] = {}
        self.leases: dict[str, Json] = {}
        # Each request, with the code that it was refused with.
        self.history: list[tuple[Json, str | None]] = []
        self._turn = threading.Lock()
        self._server: socketserver.BaseServer | None = None

    def start(self, over_tcp: bool = False, socket_name: str = "openpets-1.sock") -> None:
        app = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                self.wfile.write(app._reply(self.rfile.readline(LONGEST_LINE)))

        if over_tcp:
            self._server = tcp = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
            self.endpoint = f"tcp://127.0.0.1:{tcp.server_address[1]}"
        else:
            self.endpoint = str(self.sockets / socket_name)
            Path(self.endpoint).unlink(missing_ok=True)
            self._server = socketserver.ThreadingUnixStreamServer(self.endpoint, Handler)
        self.token = secrets.token_urlsafe(32)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        self.announce()

    def announce(self, **changes: Any) -> None:
        facts = {"protocol": "openpets-ipc", "protocolVersion": 1, "endpoint": self.endpoint, "token": self.token}
        facts |= {"appVersion": "1.0.0", "pid": os.getpid(), "platform": sys.platform}
        self.discovery.parent.mkdir(parents=True, exist_ok=True)
        draft = self.discovery.with_suffix(".draft")
        draft.write_text(json.dumps(facts | changes))
        draft.replace(self.discovery)

    def crash(self) -> None:
        """Leaves the discovery file behind."""
        if self._server:
            self._server.shutdown()
            self._server.server_close()
        self._server = None
        self.leases.clear()

    def stop(self) -> None:
        self.discovery.unlink(missing_ok=True)
        self.crash()

    def expire_leases(self) -> None:
        with self._turn:
            self.leases.clear()

    def accepted(self, method: str) -> list[Json]:
        return [request["params"] for request, code in self.history if request["method"] == method and not code]

    def refused(self, method: str) -> list[str]:
        return [code for request, code in self.history if request["method"] == method and code]

    def _reply(self, line: bytes) -> bytes:
        assert line.endswith(b"\n")
        request = json.loads(line)
        if fault := self.faults.get(request["method"]):
            return fault()
        code = None
        with self._turn:
            try:
                reply: Json = {"ok": True, "result": self._answer(request)}
            except Refusal as refusal:
                code = str(refusal)
                reply = {"ok": False, "error": {"code": code, "message": f"Refused: {code}"}}
            self.history.append((request, code))
        return json.dumps({"id": request["id"], **reply}).encode() + b"\n"

    def _answer(self, request: Json) -> Json:
        methods = {
            "status": self._status,
            "lease.acquire": self._acquire,
            "lease.heartbeat": self._heartbeat,
            "lease.release": self._release,
            "pet.react": self._react,
            "pet.say": self._say,
        }
        checks = {
            "invalid_request": isinstance(request["id"], str) and 1 <= len(request["id"]) <= 120,
            "invalid_version": request.get("version") == 1,
            "invalid_token": request.get("token") == self.token,
            "unknown_method": request["method"] in methods,
            "invalid_params": None not in request["params"].values(),
        }
        for code, holds in checks.items():
            if not holds:
                raise Refusal(code)
        self.leases = {key: lease for key, lease in self.leases.items() if lease["expiresAt"] > time.time() * 1000}
        return methods[request["method"]](request["params"])

    def _lease(self, params: Json) -> Json:
        if params["leaseId"] not in self.leases:
            raise Refusal("unknown_lease")
        return self.leases[params["leaseId"]]

    def _status(self, params: Json) -> Json:
        running = {"ok": True, "appRunning": True}
        if "leaseId" not in params:
            pet = {"id": "builtin", "displayName": PETS["builtin"], "builtIn": True, "broken": False}
            return running | {"protocolVersion": 1, "appVersion": "1.0.0", "defaultPet": pet, "paused": self.is_paused}
        unknown = {"ok": False, "leaseId": params["leaseId"], "leaseActive": False, "staleReason": "unknown_lease"}
        return running | self.leases.get(params["leaseId"], unknown)

    def _acquire(self, params: Json) -> Json:
        wanted = params.get("requestedPetId", "builtin")
        pet = wanted if wanted in PETS else "builtin"
        lease: Json = {
            "leaseId": str(uuid.uuid4()),
            "targetKind": "default" if pet == "builtin" else "explicit",
            "actualTargetPetId": pet,
            "actualTargetPetName": PETS[pet],
            "usingDefaultPet": pet == "builtin",
            "leaseActive": True,
            **({"fallbackReason": "pet_not_installed"} if pet != wanted else {}),
        }
        self.leases[lease["leaseId"]] = lease
        return lease | self._heartbeat(lease)

    def _heartbeat(self, params: Json) -> Json:
        expiry = self._lease(params)["expiresAt"] = int((time.time() + LEASE_SECONDS) * 1000)
        return {"leaseId": params["leaseId"], "expiresAt": expiry}

    def _release(self, params: Json) -> Json:
        return {"released": self.leases.pop(params["leaseId"], None) is not None}

    def _react(self, params: Json) -> Json:
        if params.get("reaction") not in REACTIONS:
            raise Refusal("invalid_params")
        return self._show(params)

    def _say(self, params: Json) -> Json:
        if not 1 <= len(params.get("message", "")) <= 140 or params.get("reaction", "idle") not in REACTIONS:
            raise Refusal("invalid_params")
        return self._show(params)

    def _show(self, params: Json) -> Json:
        result: Json = {"ok": True, "shown": not self.is_paused}
        if "leaseId" in params and self._lease(params)["targetKind"] == "explicit":
            result["leaseId"] = params["leaseId"]
        if "reaction" in params:
            result["reaction"] = params["reaction"]
        if self.is_paused:
            result["reason"] = "paused"
        return result
