//! The large parts of the abuses' requests, which are built once.

use serde_json::json;

use crate::payload::{in_arrays, members, rows, text, token};

/// Each of these that belongs to a call is the value of its argument `data`, with the braces that end the request.
pub struct Payloads {
    pub secret_and_rows: String,
    pub record: String,
    pub some_rows: String,
    pub many_rows: String,
    pub input_responses: String,
    pub deep_array: String,
    pub long_text: String,
    pub client_info: String,
    pub aliased_arguments: String,
    pub aliased_decisions: String,
}

impl Payloads {
    pub fn build() -> Self {
        let data = |value: String| value + "}}}";
        let aliases = |count, field| (0..count).map(|number| format!("a{number}: {field} ")).collect::<String>();
        let query = |fields: String| json!({"query": format!("{{ {fields} }}")}).to_string();
        Self {
            secret_and_rows: data(format!(r#"{},"token":{}"#, rows(r#""r""#, 80_000), token(100_000))),
            record: data(record()),
            some_rows: data(rows(r#"{"a":0}"#, 200_000)),
            many_rows: data(rows(r#"{"a":0}"#, 16_000_000)),
            input_responses: format!(r#"0}},"inputResponses":{}}}}}"#, members(80_000, "{}")),
            deep_array: data(in_arrays(120, &rows("0", 14_000_000))),
            long_text: data(text(15_000_000)),
            client_info: format!(r#"{{"name":"greedy","version":"1","title":{}}}}}}}"#, text(10_000_000)),
            aliased_arguments: query(format!(
                "toolCalls(limit: 1000) {{ calls {{ {} }} }}",
                aliases(40, "argsRedacted")
            )),
            aliased_decisions: query(aliases(60, "decisions(limit: 1000) { decision }")),
        }
    }
}

/// A value of 60 KB that the ledger records whole, because each string is too short to be cut.
pub fn record() -> String {
    members(15, &text(4000))
}

/// The results that the upstream stores, by name.
pub fn results() -> [(&'static str, String); 2] {
    [
        ("page", format!(r#"{{"nextPageToken":{},"rows":{}}}"#, token(2000), rows(r#""r""#, 1_200_000))),
        ("long", format!(r#"{{"text":{}}}"#, text(15_000_000))),
    ]
}
