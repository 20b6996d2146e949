"""Grants, several calls at once, and very many."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from playwright.sync_api import expect

from harness import servers
from harness.wait import until

from .steps import CONFIG, KEYS, ask, decide, go_to, hold, propose, sign_in, statuses

HOLD_ALL = '\npolicy.rules = [{ tool = "*", decision = "APPROVAL_REQUIRED" }]\n'


async def edit_all(sentinel, files):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {KEYS['builder']}"}, timeout=120) as http,
        Client(streamable_http_client(sentinel.mcp_url, http_client=http), mode="legacy") as client,
    ):
        edits = [{"oldText": "workers = 2", "newText": "workers = 8"}]
        return [
            (await client.call_tool("files__edit_file", {"path": str(it), "edits": edits})).is_error for it in files
        ]


def test_forty_edits_in_a_folder_cost_one_approval(serve, new_page, documents):
    (documents / "src").mkdir()
    files = [*(documents / f"src/module{number}.py" for number in range(40)), documents / "outside.py"]
    for file in files:
        file.write_text("import os\nworkers = 2\n")
    sentinel = serve(CONFIG + HOLD_ALL + 'approvals.hold = "2m"\n' + servers.filesystem(documents))
    page = sign_in(new_page(sentinel.url), KEYS["oncall"])
    with ThreadPoolExecutor(1) as thread:
        agent = thread.submit(lambda: asyncio.run(edit_all(sentinel, files)))
        expect(page.locator(".diff .line")).to_have_text(
            ["@@ -1,2 +1,2 @@", "import os", "-workers = 2", "+workers = 8"]
        )
        page.get_by_label("How long the approval lasts").select_option("3600")
        page.get_by_role("button", name="Cover the whole folder").click()
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".grant")).to_contain_text(f"paths {documents}/src/**")
        page.locator(".waiting a.row", has_text="outside.py").click()
        assert statuses(sentinel) == ["EXECUTED"] * 40 + ["PENDING"]
        expect(page.get_by_role("article")).to_contain_text("Just before")
        page.get_by_role("button", name="Deny").click()
        assert agent.result() == [False] * 40 + [True]
    assert ["workers = 8" in file.read_text() for file in files] == [True] * 40 + [False]
    page.get_by_role("button", name="Revoke").click()
    expect(page.locator(".grant")).to_have_count(0)
    go_to(page, "Changes")
    expect(page.locator(".change-entry strong")).to_contain_text(["grant for files.edit_file ended", "got a grant"])


def test_a_grant_for_a_tool_with_no_targets_warns_first(serve, new_page):
    sentinel = serve(CONFIG + HOLD_ALL + servers.TIME)
    propose(sentinel, "time.get_current_time", timezone="UTC")
    page = sign_in(new_page(sentinel.url), KEYS["oncall"])
    page.get_by_label("How long the approval lasts").select_option("900")
    expect(page.get_by_role("group", name="Decision").get_by_text("any arguments")).to_be_visible()


def test_a_group_or_a_selection_is_decided_at_once_and_no_later_call_with_it(serve, new_page):
    sentinel = serve(CONFIG)
    for session in ["one", "two", "one", "two", "two"]:
        hold(sentinel, f"{session}.txt", __session=session)
    page = sign_in(new_page(sentinel.url), KEYS["oncall"])
    page.locator(".session", has_text="builder · one").get_by_role("link", name="Review all 2").click()
    expect(page.locator(".member .added")).to_have_count(2)
    hold(sentinel, "late.txt", __session="one")
    expect(page.locator(".waiting")).to_contain_text("late.txt")
    page.get_by_role("button", name="Approve all 2").click()
    expect(page.locator(".member", has_text="approved by oncall")).to_have_count(2)
    expect(page.get_by_role("checkbox")).to_have_count(4)
    page.get_by_role("checkbox").nth(1).check()
    page.get_by_role("checkbox").nth(3).check()
    page.get_by_role("link", name="Review 2 selected").click()
    page.get_by_role("button", name="Deny all 2").click()
    until(
        "the decisions",
        lambda: statuses(sentinel) == ["EXECUTED", "DENIED", "EXECUTED", "PENDING", "DENIED", "PENDING"],
    )


@pytest.mark.parametrize(("who", "said"), [("oncall", "ask kim"), ("watcher", "with secrets redacted")])
def test_whoever_may_not_approve_gets_no_buttons(serve, new_page, who, said):
    sentinel = serve(CONFIG + HOLD_ALL.replace(" }]", ', approvers = ["kim"] }]'))
    hold(sentinel, "a.txt")
    page = sign_in(new_page(sentinel.url), KEYS[who])
    expect(page.get_by_role("article")).to_contain_text(said)
    expect(page.get_by_role("article").get_by_role("button")).to_have_count(0)


def test_each_of_two_thousand_held_calls_can_be_reached(serve, new_page):
    sentinel = serve(CONFIG)
    oldest = hold(sentinel, "oldest.txt", __session="first")
    for start in range(1, 2000, 50):
        numbers = range(start, min(start + 50, 2000))
        calls = (
            f'c{it}: proposeToolCall(tool: "fs.write_file", args: {{path: "{it}"}}) {{ reason }}' for it in numbers
        )
        ask(sentinel, "builder", f"mutation {{ {' '.join(calls)} }}")
    page = sign_in(new_page(sentinel.url), KEYS["oncall"])
    expect(page).to_have_title("(2000) Sentinel")
    rows, seen = page.locator(".waiting a.row"), set()
    for number in range(1, 41):
        expect(page.locator(".pager")).to_contain_text(f"Page {number}N")
        seen.update(rows.evaluate_all("rows => rows.map((row) => row.href)"))
        if number < 40:
            page.get_by_role("button", name="Older").click()
    assert len(seen) == 2000
    page.get_by_label("Whose calls").select_option(label="builder · first (1)")
    expect(rows).to_have_count(1)
    decide(sentinel, "kim", "deny", oldest)
    expect(page.locator(".decided")).to_contain_text("oldest.txt")
    expect(rows).to_have_count(50)


def test_long_details_scroll_by_keyboard(serve, new_page):
    sentinel = serve(CONFIG)
    propose(sentinel, "fs.write_file", path="long.txt", content="line\n" * 300)
    page = sign_in(new_page(sentinel.url), KEYS["oncall"])
    expect(page.locator(".added")).to_have_count(300)
    page.keyboard.press("PageDown")
    assert page.locator(".detail-pane").evaluate("pane => pane.scrollTop") > 400
