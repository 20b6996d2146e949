//! The shapes of input that are measured, and the ways in which each reaches Sentinel.

use crate::payload::{in_arrays, in_objects, members, rows, text, token};

pub const SMALL_BYTES: usize = 1_200_000;
pub const LARGE_BYTES: usize = 10 * SMALL_BYTES;
/// With the request around it, this stays within the limit of 128 levels.
const DEPTH: usize = 120;

/// Builds a value of about this many bytes.
type Shape = fn(usize) -> String;

const SHAPES: [(&str, Shape); 6] = [
    ("wide-keys", |bytes| members(bytes / 14, r#""v""#)),
    ("wide-rows", |bytes| rows(r#"{"a":"row"}"#, bytes)),
    ("deep-arrays", |bytes| in_arrays(DEPTH, &strings(bytes))),
    ("deep-objects", |bytes| in_objects(DEPTH, &strings(bytes))),
    // The depth grows with the size, from 12 to 120, so a pass over the payload at each level costs 100 times as much.
    ("deepening", |bytes| {
        let half = DEPTH * bytes / LARGE_BYTES / 2;
        in_objects(half, &in_arrays(half, &strings(bytes)))
    }),
    ("long", text),
];

fn strings(bytes: usize) -> String {
    rows(r#""some row""#, bytes)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// The arguments of an allowed call.
    Allowed,
    /// The arguments of a call that is held, and then approved.
    Held,
    Result,
}

pub struct Case {
    pub name: String,
    pub route: Route,
    shape: Shape,
    has_secret: bool,
}

impl Case {
    /// Returns an object of about this size, which can be arguments or a result.
    pub fn payload(&self, bytes: usize) -> String {
        // The secret grows too, so that work for each of its bytes and each value is quadratic.
        let secret_bytes = if self.has_secret { bytes / 12 } else { 0 };
        let secret = if self.has_secret { format!(r#""token":{},"#, token(secret_bytes)) } else { String::new() };
        format!(r#"{{"message":"hello","path":"/public/a",{secret}"data":{}}}"#, (self.shape)(bytes - secret_bytes))
    }
}

pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for (shape_name, shape) in SHAPES {
        for (secret_name, has_secret) in [("plain", false), ("secret", true)] {
            for (route_name, route) in [("allowed", Route::Allowed), ("held", Route::Held), ("result", Route::Result)] {
                cases.push(Case { name: format!("{shape_name}/{secret_name}/{route_name}"), route, shape, has_secret });
            }
        }
    }
    cases
}
