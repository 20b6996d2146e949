"""The console never decides by accident."""

import json
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness.wait import until

from .steps import CONFIG, KEYS, decide, go_to, hold, propose, sign_in, statuses

# Read as shortcuts, its letters would open the next call and choose to approve, and its Enter would do so.
NOTE = "just a bad idea\njump ahead\n"


def record_decisions(page):
    sent = []
    page.on("request", lambda request: "mutation" in (request.post_data or "") and sent.append(request.post_data))
    return sent


def test_a_note_stays_text_when_somebody_else_decides_the_call(serve, new_page):
    sentinel = serve(CONFIG)
    hold(sentinel, "older.txt")
    newer = hold(sentinel, "newer.txt")
    page = sign_in(new_page(sentinel.url), KEYS["oncall"])
    sent = record_decisions(page)
    expect(page.get_by_role("button", name="Deny")).to_be_visible()
    page.keyboard.type("dThis is ")
    decide(sentinel, "kim", "approve", newer)
    expect(page.get_by_role("article")).to_contain_text("approved by kim")
    expect(page.get_by_role("group", name="Decision")).to_have_count(0)
    page.keyboard.type(NOTE, delay=60)
    expect(page.locator(".toast")).to_contain_text("Press Esc")
    assert (page.url.endswith(newer), sent, statuses(sentinel)) == (True, [], ["PENDING", "EXECUTED"])
    page.keyboard.press("Escape")
    page.keyboard.press("j")
    expect(page.get_by_role("article")).to_contain_text("older.txt")


def test_a_note_stays_text_when_its_call_has_not_loaded(serve, new_page):
    sentinel = serve(CONFIG)
    older = hold(sentinel, "older.txt")
    hold(sentinel, "newer.txt")
    page = sign_in(new_page(sentinel.url), KEYS["oncall"])
    sent, slow = record_decisions(page), []
    expect(page.get_by_role("button", name="Deny")).to_be_visible()
    page.route(
        "**/graphql", lambda it: slow.append(it) if older in it.request.post_data and not slow else it.continue_()
    )
    page.keyboard.press("j")
    page.keyboard.type("dno, ")
    until("the request for the call", lambda: page.evaluate("1") and slow)[0].continue_()
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    page.keyboard.type("a" + NOTE, delay=60)
    assert (sent, statuses(sentinel)) == ([], ["PENDING", "PENDING"])


def test_a_word_that_starts_with_a_does_not_approve(serve, new_page):
    sentinel = serve(CONFIG)
    hold(sentinel, "a.txt")
    page = sign_in(new_page(sentinel.url), KEYS["oncall"])
    sent = record_decisions(page)
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    page.keyboard.type("absolutely not\n")
    expect(page.get_by_label("Note")).to_have_value("bsolutely not")
    assert sent == []
    page.keyboard.press("Escape")
    page.keyboard.type("a\n")
    expect(page.get_by_role("article")).to_contain_text("approved by oncall")


def test_another_approval_does_not_take_a_note_away(serve, new_page):
    sentinel = serve(CONFIG + 'policy.rules = [{ tool = "*", decision = "APPROVAL_REQUIRED", quorum = 2 }]')
    call = hold(sentinel, "a.txt")
    page = sign_in(new_page(sentinel.url), KEYS["oncall"])
    expect(page.get_by_role("article")).to_contain_text("0 of 2")
    page.keyboard.type("dnot ")
    decide(sentinel, "kim", "approve", call)
    expect(page.get_by_role("article")).to_contain_text("1 of 2")
    page.keyboard.type("again\n")
    expect(page.locator("q")).to_have_text("not again")
    expect(page.locator(".toast")).to_contain_text("builder's fs.write_file (path: a.txt")
    assert statuses(sentinel) == ["DENIED"]


def test_a_tap_on_a_button_that_has_just_appeared_is_ignored(serve, new_page):
    sentinel = serve(CONFIG)
    hold(sentinel, "a.txt")
    page = new_page("about:blank", viewport={"width": 375, "height": 700}, has_touch=True, is_mobile=True)
    page.clock.install()
    page.goto(sentinel.url)
    sign_in(page, KEYS["oncall"])
    sent, row, approve = record_decisions(page), page.locator("a.row"), page.get_by_role("button", name="Approve")
    expect(row).to_be_visible()
    # With the page's clock stopped, the second tap is as quick as can be, however slow this machine is.
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)
    row.tap()
    box = until("the button", approve.bounding_box)
    page.touchscreen.tap(box["x"] + 20, box["y"] + 10)
    page.clock.resume()
    expect(approve).to_be_enabled()
    assert sent == []
    approve.tap()
    expect(page.get_by_role("article")).to_contain_text("approved by oncall")


@pytest.fixture
def changed(serve, new_page, tmp_path):
    """A page that shows two changed tools, and a function that changes both again."""
    description = tmp_path / "description"
    description.write_text("Sends mail.")
    arguments = [str(Path(__file__).parents[1] / "fixture/changing.py"), str(description), "forward"]
    sentinel = serve(f"[servers.mail]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(arguments)}")

    def change(text):
        description.write_text(text)
        sentinel.query('mutation { syncMcpTools(serverName: "mail") { toolCount } }')

    change("Sends mail, quickly.")
    page = new_page(sentinel.console_link)
    go_to(page, "Servers")
    expect(page.locator(".change")).to_have_count(2)
    return sentinel, page, change


def test_a_double_click_accepts_one_change(changed):
    sentinel, page, _ = changed
    sent, accept = record_decisions(page), page.get_by_role("button", name="Accept change").first
    expect(accept).to_be_enabled()
    accept.hover()
    page.mouse.down()
    page.mouse.up()
    expect(page.locator(".change")).to_have_count(1)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(accept).to_be_enabled()
    assert (len(sent), len(sentinel.query("{ toolChanges { pin } }")["toolChanges"])) == (1, 1)


def test_a_diff_is_not_swapped_under_its_button(changed):
    _, page, change = changed
    first = page.locator(".change").first
    change("Sends mail, and a copy elsewhere.")
    expect(first).to_contain_text("It has changed again")
    expect(first.locator(".added")).to_contain_text("quickly")
    expect(page.get_by_role("button", name="Accept change")).to_have_count(0)
    first.get_by_role("button", name="Show the new change").click()
    expect(first.locator(".added mark")).to_contain_text("and a copy elsewhere")
    first.get_by_role("button", name="Accept change").click()
    expect(page.locator(".change")).to_have_count(1)


def test_each_tab_acts_as_the_name_that_it_shows(serve, new_page):
    sentinel = serve(CONFIG)
    calls = [hold(sentinel, name) for name in "ab"]
    tabs = [new_page(f"{sentinel.url}/#/approvals/{calls[0]}")]
    tabs.append(new_page(f"{sentinel.url}/#/approvals/{calls[1]}", beside=tabs[0]))
    for tab, name in zip(tabs, ["oncall", "kim"], strict=True):
        tab.get_by_label("Stay signed in").check()
        expect(sign_in(tab, KEYS[name]).locator(".who strong")).to_have_text(name)
    tabs[0].reload()
    for tab, name in zip(tabs, ["oncall", "kim"], strict=True):
        expect(tab.locator(".who strong")).to_have_text(name)
        tab.get_by_role("button", name="Approve").click()
        expect(tab.get_by_role("article")).to_contain_text(f"approved by {name}")
    tabs[1].get_by_role("button", name="Sign out").click()
    go_to(tabs[0], "Activity")
    expect(tabs[0].locator("a.row")).to_have_count(2)


def test_a_demoted_key_hears_only_what_its_new_role_may(serve, new_page):
    sentinel = serve(CONFIG)
    hold(sentinel, "before.txt")
    page, frames = new_page("about:blank"), []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))
    page.goto(sentinel.url)
    expect(sign_in(page, KEYS["kim"]).get_by_role("article")).to_contain_text("before.txt")
    (sentinel.home / "sentinel.toml").write_text(CONFIG.replace('kim = { role = "approver"', 'kim = { role = "agent"'))
    expect(page.locator(".who")).to_have_text("kimagent")
    expect(page.locator(".connection")).to_have_text("Live")
    expect(page.locator("main")).not_to_contain_text("before.txt")
    others = hold(sentinel, "after.txt")
    own = page.evaluate("""async () => (await (await import("./assets/api.js")).ask(
        'mutation { it: proposeToolCall(tool: "fs.write_file", args: {path: "own"}) { toolCallId } }'
    )).it.toolCallId""")
    until("news of its own call", lambda: page.evaluate("1") and own in "".join(frames))
    assert others not in "".join(frames)


def test_a_script_says_what_its_diffs_do_not_show(serve, new_page, documents):
    (documents / "old.txt").write_bytes("café\n".encode("latin-1"))
    (documents / "new.txt").write_text("plain\n")
    sentinel = serve("builtins.sandbox = true" + CONFIG)
    script = f"""import os
os.chdir({str(documents)!r})
open("old.txt", "w").write("tea")
open("new.txt", "wb").write(bytes([255]))
for number in range(200):
    open(f"file{{number}}.txt", "w").write("line\\n" * 100)
"""
    propose(sentinel, "sandbox_run", script=script)
    page = sign_in(new_page(sentinel.url), KEYS["oncall"])
    operations = page.locator(".operations > li")
    expect(operations).to_have_count(202)
    expect(operations.nth(0).locator(".remark").first).to_contain_text("The present content is not shown")
    expect(operations.nth(1).locator(".remark")).to_contain_text("The new content is not shown")
    expect(operations.nth(1).locator(".removed")).to_have_count(0)
    page.get_by_role("button", name="Deny").click()
    expect(page.get_by_role("article")).to_contain_text("The script's changes are not shown")
