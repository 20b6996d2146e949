"""Each page tells the truth about what it shows."""

import datetime
import json
import sys
from pathlib import Path

from playwright.sync_api import expect

from fixture import server as http_server
from harness.wait import until

from .steps import CONFIG, KEYS, ask, decide, go_to, hold, propose, sign_in

RULES = """policy.rules = [
    { id = "no-env", tool = "fs.*", paths = ["**/.env"], decision = "BLOCK" },
    { id = "typo", tool = "sf.*", decision = "ALLOW" },
    { id = "writes", tool = "fs.write_file", decision = "APPROVAL_REQUIRED" },
]
"""


def test_filters_are_counted_kept_in_the_address_and_cleared_by_escape(serve, new_page):
    sentinel = serve(CONFIG + RULES)
    propose(sentinel, "fs.read_file", path=".env", __session="one")
    propose(sentinel, "fs.list_dir")
    page = sign_in(new_page(f"{sentinel.url}/#/activity?session=one"), KEYS["watcher"])
    rows = page.locator("a.row")
    expect(page.locator(".total")).to_have_text("1 call matches")
    rows.click()
    page.reload()
    expect(rows).to_have_count(1)
    page.get_by_label("Session").press("Escape")
    expect(rows).to_have_count(2)
    assert "?" not in page.url

    page.get_by_role("button", name="More").click()
    today = datetime.datetime.now().astimezone().date()
    page.get_by_label("To date").fill(str(today + datetime.timedelta(days=1)))
    expect(page.locator(".total")).to_have_text("2 calls match")
    page.get_by_label("From date").fill(str(today + datetime.timedelta(days=2)))
    expect(page.locator(".total")).to_have_text("0 calls match")
    assert "from=" in page.url
    page.get_by_role("link", name="no-env").click()
    expect(page.locator(".rule[aria-current]")).to_contain_text("no-env")


def test_the_policy_page_follows_the_config(serve, new_page):
    sentinel = serve(CONFIG + RULES)
    page = sign_in(new_page(f"{sentinel.url}/#/policy"), KEYS["oncall"])
    expect(page.locator(".rule", has_text="Never decides").locator("code")).to_have_text(["sf.*", "*.write_file"])
    page.get_by_label("Kind").select_option("resource")
    page.get_by_label("URI").fill("file:///notes.txt")
    page.get_by_role("button", name="Explain").click()
    expect(page.locator(".outcome")).to_contain_text("Unknown resource")
    config = sentinel.home / "sentinel.toml"
    config.write_text(CONFIG + RULES.replace("ALLOW", "MAYBE"))
    expect(page.locator(".refusal")).to_contain_text("MAYBE")
    config.write_text(CONFIG)
    expect(page.locator(".outcome")).to_contain_text("The config has changed")
    expect(page.locator(".trouble")).to_be_hidden()


def test_an_http_server_that_has_died_is_down(serve, new_page):
    with http_server.serve() as url:
        sentinel = serve(f'[servers.remote]\nurl = "{url}"')
        page = new_page(sentinel.console_link)
        go_to(page, "Servers")
        state = page.locator("a.row", has_text="remote").locator(".badge")
        expect(state).to_have_text("Ready")
    expect(state).to_have_text("Down")


def test_a_long_change_is_readable_and_goes_with_its_server(serve, new_page, tmp_path):
    description, lines = tmp_path / "description", [f"Line {number} of the description." for number in range(200)]
    description.write_text("\n".join(lines))
    arguments = [str(Path(__file__).parents[1] / "fixture/changing.py"), str(description)]
    sentinel = serve(f"[servers.mail]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(arguments)}")
    description.write_text("\n".join(lines).replace("Line 100 of the", "Line 100 of a new"))
    sentinel.query('mutation { syncMcpTools(serverName: "mail") { toolCount } }')
    page = new_page(sentinel.console_link)
    go_to(page, "Servers")
    expect(page.locator(".change .added mark")).to_have_text("a new")
    assert page.locator(".change .line").count() < 15
    (sentinel.home / "sentinel.toml").write_text("builtins.files = './sandbox'")
    expect(page.get_by_role("navigation").get_by_role("link", name="Servers")).to_have_text("Servers")


def test_a_poll_shows_its_arguments_and_that_its_node_is_gone(serve, new_page, tmp_path):
    home = tmp_path / "shared"
    owner = serve(CONFIG, home)
    poll = 'startPoll(server: "fs", tool: "list_dir", args: {path: "/sandbox"}, until: {is: "eq", value: 1})'
    ask(owner, "builder", f"mutation {{ {poll} {{ id }} }}")
    owner.process.kill()
    page = sign_in(new_page(serve(CONFIG.replace('"./sandbox"', "false"), home).url + "/#/polls"), KEYS["oncall"])
    expect(page.locator("a.row .badge")).to_have_text("Stalled")
    expect(page.locator(".arguments")).to_contain_text("/sandbox")


def test_a_run_shows_where_its_calls_stand_now(serve, new_page):
    sentinel = serve(CONFIG)
    ask(sentinel, "builder", 'mutation { startRun(task: "write hello to hello.txt") { id } }')
    page = sign_in(new_page(f"{sentinel.url}/#/runs"), KEYS["oncall"])
    expect(page.locator(".timeline")).to_contain_text("Pending")
    decide(sentinel, "kim", "approve", sentinel.held_call_id())
    expect(page.locator("a.row .badge")).to_have_text("Completed")
    expect(page.locator(".timeline")).not_to_contain_text("Pending")


def test_the_explorer_keeps_digits_and_shows_that_it_is_running(serve, new_page):
    sentinel = serve(CONFIG)
    hold(sentinel, "a.txt", account=2**64 + 1)
    page, slow = new_page(sentinel.graphql_url), []
    page.route("**/graphql", lambda route: slow.append(route))
    page.get_by_label("Key").fill(KEYS["oncall"])
    page.get_by_label("Query").fill("query($n: Int) { pendingApprovals(limit: $n) { argsRedacted } }")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#result")).to_have_text("Running…")
    until("the request", lambda: page.evaluate("1") and slow)[0].continue_()
    expect(page.locator("#result")).to_contain_text(str(2**64 + 1))
