"""The web console, as the binary serves it, in headless Chromium."""

import json
import re
import sys
from pathlib import Path

from playwright.sync_api import expect

from harness import prefix_proxy
from harness.wait import until

from .steps import CONFIG, KEYS, ask, go_to, propose, sign_in

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
PAGES = ["Approvals", "Activity", "Servers", "Polls", "Runs", "Policy"]


def test_the_link_signs_in_once_and_a_key_does_after_that(serve, new_page):
    sentinel = serve()
    first = new_page(sentinel.console_link)
    expect(first.locator(".who")).to_have_text("admin")
    assert "login" not in first.url
    first.reload()
    expect(first.get_by_text("Nothing is waiting")).to_be_visible()

    second = new_page(sentinel.console_link)
    expect(second.get_by_role("alert")).to_contain_text("That link has been used")
    sign_in(second, "not-a-key")
    expect(second.get_by_role("alert")).to_have_text("That key is not known.")
    sign_in(second, sentinel.admin_headers["Authorization"].split()[1])
    second.get_by_role("button", name="Sign out").click()
    second.reload()
    expect(second.get_by_role("heading")).to_have_text("Sign in to Sentinel")


def test_the_console_works_under_a_path(serve, new_page):
    sentinel = serve(CONFIG)
    with prefix_proxy.serve(sentinel.url, "/gate") as url:
        page = sign_in(new_page(f"{url}/"), KEYS["oncall"])
        expect(page.locator(".connection")).to_have_text("Live")
        propose(sentinel, "fs.write_file", path="note.txt", content="Hello")
        page.get_by_role("button", name="Approve").click()
        expect(page.get_by_role("article")).to_contain_text("Wrote 5 bytes")
        page.goto("about:blank")


def test_a_held_call_arrives_is_shown_as_text_and_is_approved(serve, new_page):
    sentinel = serve(CONFIG)
    page = new_page("about:blank")
    # With no periodic refresh, only the subscription can bring the call.
    page.add_init_script("setInterval = () => 0")
    page.goto(sentinel.url)
    sign_in(page, KEYS["oncall"])
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    expect(page.locator(".connection")).to_have_text("Live")

    content = f"{MARKUP}\u202egnp.exe\x1b[2J"
    propose(sentinel, "fs.write_file", path="note.txt", content=content, account=2**64 + 1, password="exactly-this")
    detail = page.get_by_role("article")
    shown = ["note.txt", f"{MARKUP}U+202Egnp.exeU+001B[2J", str(2**64 + 1), "exactly-this"]
    expect(detail.locator(".arguments dd")).to_have_text(shown)
    expect(detail).to_contain_text("builder")
    expect(detail).to_contain_text("Write requires approval")
    expect(page.locator("main img")).to_have_count(0)
    expect(page).to_have_title("(1) Sentinel")

    page.get_by_role("button", name="Approve").click()
    expect(detail).to_contain_text(re.compile(r"Wrote \d+ bytes to /sandbox/note.txt"))
    expect(detail).to_contain_text("Approved by oncall")
    expect(detail).not_to_contain_text("exactly-this")
    expect(page).to_have_title("Sentinel")
    assert (sentinel.home / "sandbox/note.txt").read_text() == content


def test_a_call_is_denied_by_keyboard_and_its_link_still_shows_it(serve, new_page):
    sentinel = serve(CONFIG)
    older = propose(sentinel, "fs.write_file", path="older.txt", content="x")
    propose(sentinel, "fs.write_file", path="newer.txt", content="x")
    page = new_page(sentinel.console_link)
    detail = page.get_by_role("article")
    expect(detail).to_contain_text("newer.txt")
    page.keyboard.press("a")
    page.keyboard.press("Escape")
    page.keyboard.press("Enter")
    page.keyboard.press("j")
    expect(detail).to_contain_text("older.txt")
    page.keyboard.type("dask again later\n")
    expect(detail.locator("q")).to_have_text("ask again later")
    calls = sentinel.query("{ toolCalls { calls { status approvalNote } } }")["toolCalls"]["calls"]
    assert calls == [
        {"status": "PENDING", "approvalNote": None},
        {"status": "DENIED", "approvalNote": "ask again later"},
    ]

    phone = new_page(f"{sentinel.url}/#/approvals/{older}", viewport={"width": 375, "height": 700})
    sign_in(phone, KEYS["oncall"])
    expect(phone.get_by_role("article")).to_contain_text("Denied by admin")
    expect(phone.get_by_role("button", name="Approve")).to_have_count(0)
    assert phone.evaluate("document.documentElement.scrollWidth") == 375


def test_an_old_held_call_can_be_reached_behind_newer_ones(serve, new_page):
    sentinel = serve(CONFIG)
    for name in ["oldest", *range(50)]:
        propose(sentinel, "fs.write_file", path=f"{name}.txt", content="")
    page = new_page(sentinel.console_link)
    rows = page.locator(".waiting a.row")
    expect(rows).to_have_count(50)
    page.get_by_role("button", name="Older").click()
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("oldest.txt")


def test_long_arguments_say_how_much_is_not_yet_shown(serve, new_page):
    sentinel = serve(CONFIG)
    propose(sentinel, "fs.write_file", path="long.txt", content="x" * 30_000 + "the end")
    page = new_page(sentinel.console_link)
    page.get_by_role("button", name="Show more (10,007 characters not shown)").click()
    expect(page.locator(".arguments dd").last).to_have_text("x" * 30_000 + "the end")


def test_the_console_reconnects_and_signs_out_a_key_that_is_withdrawn(serve, new_page):
    sentinel = serve(CONFIG)
    page, sockets = new_page("about:blank"), []
    page.route_web_socket("**/graphql", lambda socket: sockets.append((socket, socket.connect_to_server())))
    page.goto(sentinel.url)
    sign_in(page, KEYS["oncall"])
    expect(page.locator(".connection")).to_have_text("Live")
    sockets[0][0].close()
    until("a second connection", lambda: page.evaluate("1") and len(sockets) > 1)
    expect(page.locator(".connection")).to_have_text("Live")

    (sentinel.home / "sentinel.toml").write_text(CONFIG.replace(KEYS["oncall"], "another-key-for-the-approver"))
    expect(page.get_by_role("alert")).to_contain_text("Your key has expired, or is no longer known")


def test_a_script_shows_its_commands_and_diffs(serve, new_page, documents):
    settings = documents / "settings.ini"
    settings.write_text("workers = 2\n")
    sentinel = serve("builtins.sandbox = true" + CONFIG)
    script = f"import os\nopen({str(settings)!r}, 'w').write('workers = 8\\n')\nos.system('touch restarted')\n"
    propose(sentinel, "sandbox_run", script=script)
    page = new_page(sentinel.console_link)
    expect(page.locator(".operations .removed")).to_have_text("-workers = 2")
    expect(page.locator(".operations .added")).to_have_text("+workers = 8")
    expect(page.locator(".operations .command")).to_have_text("touch restarted")


def test_activity_is_live_and_can_be_filtered_and_paged(serve, new_page):
    sentinel = serve(CONFIG)
    propose(sentinel, "fs.read_file", path="/etc/passwd")
    page = new_page(sentinel.console_link)
    go_to(page, "Activity")
    rows = page.locator("a.row")
    expect(rows).to_have_count(1)
    for _ in range(52):
        propose(sentinel, "fs.list_dir")
    expect(page.locator(".legend > span")).to_have_text(["52 allowed", "0 held", "1 blocked"])
    expect(rows).to_have_count(50)
    page.locator(".plot g").first.click()
    expect(page.get_by_text("No call matches")).to_be_visible()
    page.get_by_role("button", name="Clear").click()
    page.get_by_role("button", name="Older").click()
    expect(rows).to_have_count(3)

    page.get_by_label("Tool").fill("read_f")
    expect(rows).to_have_count(1)
    rows.click()
    expect(page.get_by_role("article")).to_contain_text("path must be under /sandbox")
    page.get_by_label("Status").select_option("EXECUTED")
    expect(page.get_by_text("No call matches")).to_be_visible()
    page.get_by_role("button", name="Clear").click()
    expect(rows).to_have_count(50)


def test_a_search_goes_on_past_stretches_that_hold_nothing(serve, new_page):
    sentinel = serve(CONFIG)
    propose(sentinel, "fs.list_dir")
    page = new_page(sentinel.console_link)

    # Stands in for a long history, whose first stretch has no match.
    def lengthen(route):
        request = route.request.post_data_json
        if "after" not in request.get("variables", {}):
            return route.continue_()
        if request["variables"].pop("after") is None:
            return route.fulfill(json={"data": {"toolCalls": {"items": [], "next": "further"}}})
        return route.continue_(post_data=request) if released else held.append((route, request))

    # A refresh may ask for the second stretch again.
    held, released = [], False
    page.route("**/graphql", lengthen)
    go_to(page, "Activity")
    expect(page.get_by_text("Searching older history")).to_be_visible()
    until("the second stretch", lambda: page.evaluate("1") and held)
    released = True
    for route, request in held:
        route.continue_(post_data=request)
    expect(page.locator("a.row")).to_contain_text("fs.list_dir")
    expect(page.get_by_text("Searching older history")).to_be_hidden()


def test_a_changed_tool_is_shown_and_accepted(serve, new_page, tmp_path):
    description = tmp_path / "description"
    description.write_text("Sends mail.")
    arguments = [str(Path(__file__).parents[1] / "fixture/changing.py"), str(description)]
    sentinel = serve(f"[servers.mail]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(arguments)}")
    page = new_page(sentinel.console_link)
    go_to(page, "Servers")
    expect(page.locator(".tool")).to_contain_text("Sends mail.")
    expect(page.locator(".log")).to_have_text("listening on <b>stdin</b>")
    description.write_text("Sends mail, and a copy elsewhere.")
    page.get_by_role("button", name="Sync tools").click()
    expect(page.locator(".change .added")).to_contain_text("a copy elsewhere")
    page.get_by_role("button", name="Accept change").click()
    expect(page.locator(".change")).to_have_count(0)
    expect(page.locator(".tool")).to_contain_text("a copy elsewhere")
    assert sentinel.query("{ toolChanges { pin } }") == {"toolChanges": []}


def test_polls_and_runs_are_shown_and_cancelled(serve, new_page):
    sentinel = serve(CONFIG)
    poll = 'mutation { startPoll(server: "fs", tool: "list_dir", until: {is: "contains", value: "done"}) { id } }'
    ask(sentinel, "builder", poll)
    ask(sentinel, "builder", 'mutation { startRun(task: "write hello to hello.txt") { id } }')
    page = new_page(sentinel.console_link)
    detail = page.get_by_role("article")
    go_to(page, "Polls")
    expect(detail).to_contain_text('the result contains "done"')
    expect(detail).to_contain_text("Poll 1")
    page.get_by_role("button", name="Cancel task").click()
    expect(page.locator("a.row .badge")).to_have_text("Cancelled")

    go_to(page, "Runs")
    expect(detail.locator(".timeline")).to_contain_text("fs.write_file")
    page.get_by_role("link", name="Review it").click()
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    page.go_back()
    page.get_by_role("button", name="Cancel run").click()
    expect(page.locator("a.row .badge")).to_have_text("Cancelled")


def test_policy_counts_hits_and_explains_a_call_without_running_it(serve, new_page):
    rule = """policy.rules = [{ id = "no-env", tool = "fs.*", when = 'args.path == ".env"', decision = "BLOCK" }]"""
    sentinel = serve(CONFIG + rule)
    propose(sentinel, "fs.read_file", path=".env")
    page = new_page(sentinel.console_link)
    go_to(page, "Policy")
    expect(page.locator(".rule", has_text="no-env")).to_contain_text("1 hit")
    page.get_by_label("Tool", exact=True).fill("fs.write_file")
    page.get_by_label("Arguments").fill("{")
    page.get_by_role("button", name="Explain").click()
    expect(page.locator(".outcome .bad")).to_contain_text("args:")
    page.get_by_label("Arguments").fill('{"path": "a.txt", "content": ""}')
    page.get_by_role("button", name="Explain").click()
    expect(page.locator(".outcome .notice")).to_contain_text("Approval required")
    expect(page.locator(".outcome .passed").first).to_contain_text("no-env")
    assert sentinel.query("{ pendingApprovals { id } }") == {"pendingApprovals": []}


def test_the_target_that_decided_is_shown(serve, new_page):
    sentinel = serve(CONFIG + """policy.rules = [{ tool = "*", paths = ["**/.env*"], decision = "BLOCK" }]""")
    propose(sentinel, "fs.read_file", path="a/../.env")
    page = new_page(sentinel.console_link)
    go_to(page, "Activity")
    page.get_by_text("fs.read_file").first.click()
    expect(page.get_by_role("article")).to_contain_text("Because of the path in path: a/../.env")
    go_to(page, "Policy")
    expect(page.locator(".rule").first).to_contain_text("paths **/.env*")
    page.get_by_label("Tool", exact=True).fill("fs.read_file")
    page.get_by_label("Arguments").fill('{"path": "a/../.env"}')
    page.get_by_role("button", name="Explain").click()
    expect(page.locator(".target", has_text="decided")).to_contain_text("Read as /sandbox/.env")


def test_each_role_is_offered_only_what_it_may_do(serve, new_page):
    sentinel = serve(CONFIG)
    propose(sentinel, "fs.write_file", path="a.txt", content="x")
    agent = sign_in(new_page(sentinel.url), KEYS["builder"])
    expect(agent.get_by_role("article")).to_contain_text("a.txt")
    expect(agent.get_by_role("button", name="Approve")).to_have_count(0)
    expect(agent.get_by_role("navigation").get_by_role("link")).to_have_count(4)
    go_to(agent, "Activity")
    expect(agent.locator("a.row")).to_have_count(1)

    approver = sign_in(new_page(sentinel.url), KEYS["oncall"])
    go_to(approver, "Servers")
    expect(approver.locator(".tool")).to_have_count(3)
    expect(approver.get_by_role("button", name="Sync tools")).to_have_count(0)


def test_without_authentication_every_page_opens_with_no_key(serve, new_page):
    sentinel = serve(SENTINEL_AUTH="none")
    page = new_page(sentinel.url, color_scheme="dark")
    expect(page.locator(".connection")).to_have_text("Live")
    signs = ["Nothing is waiting", "No calls yet", "fs.read_file", "No poll tasks", "No agent runs", "0 hits"]
    for number, (name, sign) in enumerate(zip(PAGES, signs, strict=True), 1):
        page.keyboard.press(str(number))
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        expect(page.get_by_role("main")).to_contain_text(sign)
    page.get_by_role("button", name="Switch between light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.keyboard.press("?")
    page.get_by_role("dialog").get_by_role("button", name="Close").click()
    for name in ["approvals", "activity", "servers", "polls", "runs"]:
        page.goto(f"{sentinel.url}/#/{name}/%3Cb%3E%")
        expect(page.locator(f".{name} article")).to_contain_text("No such")
