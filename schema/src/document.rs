//! The schema, and documents validated against it. Documents are cached because clients repeat the same few.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use juniper::parser::parse_document_source;
use juniper::{GraphQLError, RootNode, ValidatedOperation};
use sentinel_actors::internal::Lock;
use sentinel_actors::json::Object;

use crate::lift::lift;
use crate::mutation::Mutation;
use crate::query::Query;
use crate::scalar::Scalar;
use crate::shape::Shape;
use crate::subscription::Subscription;

const MAX_DEPTH: usize = 32;
const MAX_TOKENS: usize = 5_000;
const MAX_FIELDS: usize = 1_000;
/// An alias is copied into every row.
const MAX_ALIAS_BYTES: usize = 128;
const MAX_CACHED_DOCUMENTS: usize = 256;
const MAX_CACHED_DOCUMENT_BYTES: usize = 4096;

type Operation<'a> = ValidatedOperation<'a, Query, Mutation, Subscription, Scalar>;

static SCHEMA: LazyLock<RootNode<Query, Mutation, Subscription, Scalar>> = LazyLock::new(|| {
    let schema = RootNode::new_with_scalar_value(Query, Mutation, Subscription);
    schema.limit_depth(MAX_DEPTH).limit_tokens(MAX_TOKENS).limit_fields(MAX_FIELDS)
});

pub fn sdl() -> String {
    SCHEMA.as_sdl()
}

self_cell::self_cell! {
    struct Validated {
        owner: String,
        #[covariant]
        dependent: Operation,
    }
}

pub(crate) struct Document {
    validated: Validated,
    pub shape: Shape,
}

#[derive(Debug, derive_more::From)]
pub(crate) enum Invalid {
    Literal(String),
    Graphql(GraphQLError),
}

impl Document {
    pub fn prepare(text: &str, operation: Option<&str>, variables: &Object) -> Result<Arc<Self>, Invalid> {
        type Cache = HashMap<String, (Option<String>, Arc<Document>)>;
        static CACHE: LazyLock<Lock<Cache>> = LazyLock::new(Lock::default);
        if let Some((_, document)) = CACHE.lock().get(text).filter(|(cached, _)| cached.as_deref() == operation) {
            return Ok(document.clone());
        }
        let lifted = lift(text, variables)?;
        // A rewritten document contains this request's arguments, so it is not cached.
        let is_reusable = matches!(lifted, Cow::Borrowed(_)) && text.len() <= MAX_CACHED_DOCUMENT_BYTES;
        let validated = Validated::try_new(lifted.into_owned(), |text| Operation::new(text, operation, &SCHEMA))?;
        let definitions =
            parse_document_source(validated.borrow_owner(), &SCHEMA.schema).map_err(GraphQLError::from)?;
        let shape = Shape::of(&definitions, operation);
        drop(definitions);
        if shape.longest_alias > MAX_ALIAS_BYTES {
            return Err(format!("An alias is longer than the limit of {MAX_ALIAS_BYTES} characters").into());
        }
        let document = Arc::new(Self { validated, shape });
        if is_reusable {
            let mut cache = CACHE.lock();
            if cache.len() >= MAX_CACHED_DOCUMENTS {
                cache.clear();
            }
            cache.insert(text.to_owned(), (operation.map(str::to_owned), document.clone()));
        }
        Ok(document)
    }

    pub fn operation(&self) -> &Operation<'_> {
        self.validated.borrow_dependent()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_schema_file_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/schema.graphql");
        if std::env::var_os("UPDATE_SCHEMA").is_some() {
            std::fs::write(path, super::sdl()).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == super::sdl(), "run `UPDATE_SCHEMA=1 cargo test --workspace`");
    }
}
