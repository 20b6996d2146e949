"""Single sign-on, with a real issuer, a real protected server, the Python SDK and Chromium."""

import asyncio
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests
from mcp import Client
from mcp.client.oauth import BrowserAuth
from playwright.sync_api import expect

from harness import sentinel as harness
from harness.wait import until

HERE = Path(__file__).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def team(tmp_path):
    issuer_port, server_port = free_port(), free_port()
    issuer = f"http://127.0.0.1:{issuer_port}"
    config = f"""
[auth.oidc]
issuer = "{issuer}"
roles = {{ approver = ["leads"], agent = ["staff"] }}
scopes = ["mcp"]
client_id = "console"
client_secret = "a secret+/"

[servers.issues]
url = "http://127.0.0.1:{server_port}/mcp"
oauth.account = "per-principal"

[[policy.rules]]
tool = "issues.close_issue"
decision = "APPROVAL_REQUIRED"
approvers = ["group:dba"]

[[policy.rules]]
tool = "issues.*"
principals = ["group:dev"]
decision = "ALLOW"
"""
    with ExitStack() as running:

        def start(port, *command):
            quiet = {"FASTMCP_CHECK_FOR_UPDATES": "off", "HOME": str(tmp_path)}
            process = running.enter_context(subprocess.Popen(command, env=os.environ | quiet))
            running.callback(process.kill)
            until(f"{command[1]} to listen", lambda: is_listening(port))

        start(server_port, os.environ["INTEROP_PEERS_PYTHON"], HERE / "protected.py", str(server_port), issuer)
        sentinel = running.enter_context(harness.serve(tmp_path / "home", config, {}))
        start(issuer_port, "node", HERE / "issuer.mjs", str(issuer_port), sentinel.url)
        # Sentinel found no issuer when it started, and answers 503 to a token until it has tried again.
        token = {"Authorization": "Bearer eyJhbGciOiJSUzI1NiJ9.e30.AAAA"}
        until("the issuer's keys", lambda: requests.post(sentinel.mcp_url, headers=token).status_code == 401)
        yield sentinel


def fill_in_forms(url, user):
    """Goes through the issuer's login and consent pages, as a browser would."""
    with requests.Session() as browser:
        page = browser.get(url)
        while form := re.search(r'action="([^"]+)".*?name="prompt" value="(\w+)"', page.text, re.DOTALL):
            page = browser.post(urljoin(page.url, form[1]), {"prompt": form[2], "login": user, "password": "x"})
        assert page.ok, page.text


class Agent:
    """The Python SDK, which signs in to Sentinel by itself."""

    def __init__(self, sentinel, user):
        async def open_url(url):
            self.browser = asyncio.create_task(asyncio.to_thread(fill_in_forms, url, user))

        self.url, self.auth = sentinel.mcp_url, BrowserAuth(f"agent of {user}", open_url=open_url)

    def call(self, tool):
        async def call():
            async with Client(self.url, auth=self.auth) as client:
                return (await client.call_tool(tool, {})).content[0].text

        # Playwright has this thread's event loop.
        with ThreadPoolExecutor() as thread:
            return thread.submit(asyncio.run, call()).result()


def sign_in(page, user):
    page.get_by_role("button", name="Use single sign-on").click()
    page.get_by_placeholder("Enter any login").fill(user)
    page.get_by_placeholder("and password").fill("x")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()


def test_two_users_reach_a_server_as_themselves_and_a_third_approves(team, new_page):
    agents = {user: Agent(team, user) for user in ["ann", "bob"]}
    for user, agent in agents.items():
        refusal = agent.call("issues__whoami")
        page = new_page(re.search(r"or open (\S+), then call again", refusal)[1])
        sign_in(page, user)
        expect(page.get_by_text("Authorize")).to_be_visible()
        page.get_by_role("button", name="Continue").click()
        expect(page.get_by_role("heading", name="Signed in to issues")).to_be_visible()
        assert "code=" not in page.url

    first = {user: agent.call("issues__whoami") for user, agent in agents.items()}
    assert [answer.split()[0] for answer in first.values()] == ["ann", "bob"]
    renewed = until(
        "a renewed token", lambda: (answer := agents["ann"].call("issues__whoami")) != first["ann"] and answer
    )
    assert renewed.startswith("ann ")

    with ThreadPoolExecutor() as thread:
        waiting = thread.submit(agents["bob"].call, "issues__close_issue")
        page = new_page(f"{team.url}/#/approvals/{team.held_call_id()}")
        sign_in(page, "kim")
        expect(page.get_by_role("heading", name="oidc:bob")).to_be_visible()
        page.get_by_role("button", name="Approve").first.click()
        expect(page.get_by_text("approved by oidc:kim").first).to_be_visible()
        assert waiting.result().startswith("bob ")
