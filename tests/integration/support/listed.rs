//! A server that lists exactly the tools it is given, for tests that need real schemas and annotations.

use serde_json::{Value, json};

use super::Home;

const SCRIPT: &str = r#"
while IFS= read -r line; do
    id=${line#*\"id\":}
    id=${id%%[,\}]*}
    case $line in
        *'"initialize"'*)
            answer='"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"listed","version":"1"}}' ;;
        *'"tools/list"'*) answer="\"result\":$(cat "$1")" ;;
        *'"tools/call"'*) answer='"result":{"content":[{"type":"text","text":"done"}]}' ;;
        *'"id":'*) answer='"error":{"code":-32601,"message":"unknown method"}' ;;
        *) continue ;;
    esac
    printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$answer"
done
"#;

impl Home {
    /// Returns the arguments that make `/bin/sh` run such a server. Each of its tools answers "done".
    pub fn listing(&self, name: &str, tools: &[Value]) -> Value {
        let list = self.write(&format!("{name}.list"), &json!({"tools": tools}).to_string());
        json!([self.write("listed.sh", SCRIPT), list])
    }
}
