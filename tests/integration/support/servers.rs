//! Helpers that inspect Sentinel's servers and their processes.

use serde_json::{Value, json};

use super::{Home, Sentinel, data, wait_for, wait_until};

impl Home {
    /// Serves these `[servers.…]` tables under a policy that allows everything.
    #[track_caller]
    pub fn serve_allowing(&self, servers: impl AsRef<str>) -> Sentinel {
        self.clone().config(format!("{}\n[policy]\ndefault = \"ALLOW\"\n", servers.as_ref())).serve()
    }
}

impl Sentinel {
    /// A server's `MCPServerType`, as the admin sees it.
    #[track_caller]
    pub fn server(&self, name: &str) -> Value {
        let query = "{ mcpServers { name state error toolCount pid restarts exitCode stderrTail } }";
        let servers = data(self.admin(query, json!({})));
        let found = servers.as_array().unwrap().iter().find(|server| server["name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {servers}")).clone()
    }

    #[track_caller]
    pub fn wait_for_server(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("a change in the server {name}"), || Some(self.server(name)).filter(&holds))
    }

    /// Waits until a server is up and its tools are listed.
    #[track_caller]
    pub fn ready(&self, name: &str) -> Value {
        self.wait_for_server(name, |server| server["state"] == "READY" && server["toolCount"] != 0)
    }

    /// Makes a call that must succeed, and returns the text of its result.
    #[track_caller]
    pub fn execute(&self, tool: &str, args: Value) -> String {
        let decision = self.propose(tool, args);
        assert_eq!(decision["finalStatus"], "EXECUTED", "{decision}");
        decision["result"].as_str().unwrap().to_owned()
    }
}

/// Whether a process is running. On Linux a zombie counts as dead, because a container may have nothing to reap it.
pub fn is_alive(pid: u64) -> bool {
    if cfg!(target_os = "linux") {
        return std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    }
    rustix::process::test_kill_process(rustix::process::Pid::from_raw(pid.try_into().unwrap()).unwrap()).is_ok()
}

#[track_caller]
pub fn wait_for_exit(pid: u64) {
    wait_until(&format!("process {pid} to end"), || !is_alive(pid));
}
