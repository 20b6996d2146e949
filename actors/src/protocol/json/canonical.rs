use super::{MAX_DEPTH, Object, RawValue};

/// Returns a canonical form, which is the same for values that differ only in key order, spacing or string escapes.
///
/// Numbers keep their digits, so that two different integers beyond a double's precision stay different.
pub fn canonical(value: &RawValue) -> String {
    let mut out = String::with_capacity(value.get().len());
    write(value, 0, &mut out);
    out
}

fn write(value: &RawValue, depth: usize, out: &mut String) {
    if depth > MAX_DEPTH {
        out.push_str(value.get());
    } else if let Some(object) = value.get().starts_with('{').then(|| Object::open(value)).flatten() {
        let mut members: Vec<_> = object.iter().collect();
        members.sort_by_key(|(name, _)| *name);
        write_all(members, ['{', '}'], out, |(name, member), out| {
            out.push_str(&super::text(name));
            out.push(':');
            write(member, depth + 1, out);
        });
    } else if let Some(items) = value.get().starts_with('[').then(|| super::read::<Vec<_>>(value)).flatten() {
        write_all(items, ['[', ']'], out, |item, out| write(item, depth + 1, out));
    } else if let Some(content) = value.get().starts_with('"').then(|| super::string(value)).flatten() {
        out.push_str(&super::text(&content));
    } else {
        out.push_str(value.get());
    }
}

fn write_all<T>(items: Vec<T>, [open, close]: [char; 2], out: &mut String, write: impl Fn(T, &mut String)) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write(item, out);
    }
    out.push(close);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::json::literal;

    #[test]
    fn sorts_keys_and_keeps_digits() {
        let value = literal(r#"{ "b": [ {"y":1, "x":"\u0041"} ], "a": 18446744073709551617 }"#);
        assert_eq!(canonical(&value), r#"{"a":18446744073709551617,"b":[{"x":"A","y":1}]}"#);
    }
}
