#[path = "../../../schema/src/lift.rs"]
mod lift;

use std::borrow::Cow;

use juniper::parser::{Lexer, ScalarToken, Token};

use crate::protocol::json::{self, Object};

/// A rewritten document still consists of tokens, and an inline value becomes a string of valid JSON.
pub fn lifting(input: &[u8]) {
    let Some([text]) = crate::parts(input) else { return };
    let variables = Object::new().with("a", &[1]).with("b", "\"é\\");
    if let Ok(Cow::Owned(lifted)) = lift::lift(text, &variables) {
        assert!(Lexer::new(&lifted).all(|token| token.is_ok()), "{lifted}");
    }
    let document = format!("query($a: JSON, $b: JSON, $c: JSON) {{ f(args: [{text}\n]) }}");
    if let Ok(Cow::Owned(lifted)) = lift::lift(&document, &variables) {
        let first = Lexer::new(&lifted).find_map(|token| match token.unwrap().item {
            Token::Scalar(ScalarToken::String(literal)) => Some(literal.parse().unwrap().into_owned()),
            _ => None,
        });
        serde_json::from_str::<&json::RawValue>(&first.unwrap()).unwrap();
    }
}
