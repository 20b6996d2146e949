//! What worked in the shell of `sentinel init` works when a desktop client starts Sentinel.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::support::mcp::stopped_at;
use crate::support::piped::Piped;

#[test]
fn programs_are_found_a_window_can_open_and_the_ledger_is_the_same() {
    let home = Home::on_sqlite();
    let files = home.listing("s", &[tool("write")]);
    let report =
        format!("#!/bin/sh\necho \"$DISPLAY ${{OTHER_SECRET-unset}}\" > seen; exec sh {} {}", files[0], files[1]);
    for (name, script) in [("bin/launcher", "#!/usr/bin/env interpreter\n"), ("bin/interpreter", &report)] {
        std::fs::set_permissions(home.write(name, script), PermissionsExt::from_mode(0o755)).unwrap();
    }
    home.write(".mcp.json", r#"{"mcpServers": {"s": {"command": "launcher"}}}"#);
    let shell = home.clone().env("PATH", format!("{}/bin:/usr/bin:/bin", home.path().display()));
    let shell = shell.env("XDG_DATA_HOME", home.path().join("moved")).env("DATABASE_URL", "sqlite:///own.db");
    assert_mentions(stdout(&shell.run(&["init"])), &["required = true\ndefault_tools_approval_mode = \"approve\""]);
    assert_mentions(
        stdout(&shell.run(&["approvals"])),
        &["Nothing is waiting", &format!("{}/own.db", home.path().display())],
    );

    let config = std::fs::read_to_string(home.path().join("sentinel.toml")).unwrap();
    home.write("sentinel.toml", &format!("{config}\n[approvals]\nhold = '0s'"));
    let desktop = home.clone().env("DISPLAY", ":7").env("OTHER_SECRET", "hunter2");
    let mut client = Piped::connect(&desktop, NEWEST_LEGACY, &["--config", "sentinel.toml"]);
    let held = stopped_at(&client.call("s__write", json!({}))["result"], "PENDING");
    assert_eq!(std::fs::read_to_string(home.path().join("seen")).unwrap(), ":7 unset\n");
    assert_mentions(stdout(&shell.run(&["approvals", "approve", &held])), &["done"]);
    assert!(!home.data().exists());
}
