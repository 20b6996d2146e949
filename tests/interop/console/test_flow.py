"""What an approver is shown of flow rules."""

from playwright.sync_api import expect

CONFIG = """
[[tools]]
tool = "fs.list_dir"
labels = ["untrusted"]

[[policy.rules]]
tool = "fs.write_file"
when = '"untrusted" in context.labels && !context.vouched'
decision = "APPROVAL_REQUIRED"
"""


def test_an_approver_sees_what_the_agent_read_and_can_clear_it(serve, new_page):
    sentinel = serve(CONFIG)
    sentinel.command("call", "fs.list_dir")
    sentinel.command("call", "fs.write_file", "path=a.txt", "content=x")
    page = new_page(sentinel.console_link)
    expect(page.get_by_role("article")).to_contain_text("a.txt is not trusted, vouched for or in the prompt")
    contexts = page.locator(".contexts")
    expect(contexts.get_by_role("link", name="fs.list_dir")).to_be_visible()
    contexts.get_by_role("button", name="Clear").click()
    expect(contexts).to_be_hidden()
    assert sentinel.query("{ contexts { principal } }")["contexts"] == []
