//! Builds large JSON values as text. Sizes are in bytes, and approximate.

/// An array that repeats `item`.
pub fn rows(item: &str, bytes: usize) -> String {
    format!("[{}{item}]", format!("{item},").repeat(bytes / (item.len() + 1)))
}

/// An object with `count` keys, each with `value`. A key adds 11 bytes to its value.
pub fn members(count: usize, value: &str) -> String {
    let members: Vec<_> = (0..count).map(|number| format!(r#""k{number:06}":{value}"#)).collect();
    format!("{{{}}}", members.join(","))
}

pub fn text(bytes: usize) -> String {
    format!(r#""{}""#, "A long text. ".repeat(bytes / 13))
}

/// A string of hex digits with no pattern, as a real token has.
pub fn token(bytes: usize) -> String {
    let word = |number: u64| format!("{:016x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    format!(r#""{}""#, (1..=bytes as u64 / 16).map(word).collect::<String>())
}

pub fn in_arrays(depth: usize, value: &str) -> String {
    ["[".repeat(depth).as_str(), value, &"]".repeat(depth)].concat()
}

pub fn in_objects(depth: usize, value: &str) -> String {
    [r#"{"a":"#.repeat(depth).as_str(), value, &"}".repeat(depth)].concat()
}
