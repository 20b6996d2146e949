//! Running one GraphQL request.

use std::sync::LazyLock;

use juniper::http::GraphQLResponse;
use juniper::{EmptyMutation, EmptySubscription, InputValue, OperationType, RootNode, Variables, graphql_object};
use sentinel_actors::json::{self, Object, Raw};
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::document::{Document, Invalid};
use crate::scalar::Scalar;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub query: String,
    pub operation_name: Option<String>,
    pub variables: Option<Raw>,
}

pub struct Response {
    pub body: Raw,
    /// Why nothing was executed, if so.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Malformed,
    /// A mutation came where only queries are taken.
    NotAQuery,
}

impl Response {
    pub fn refusing(refusal: Refusal, message: &str) -> Self {
        Self { body: json::raw(&serde_json::json!({"errors": [{"message": message}]})), refusal: Some(refusal) }
    }

    fn of(response: &GraphQLResponse<Scalar>) -> Self {
        Self { body: json::raw(response), refusal: (!response.is_ok()).then_some(Refusal::Malformed) }
    }
}

impl Request {
    pub(crate) fn prepare(&self) -> Result<(std::sync::Arc<Document>, Variables<Scalar>), Response> {
        let given = self.variables.as_deref().map_or(Some(Object::new()), Object::open);
        let given =
            given.ok_or_else(|| Response::refusing(Refusal::Malformed, "\"variables\" must be a JSON object"))?;
        let operation = self.operation_name.as_deref().filter(|name| !name.is_empty());
        let document = Document::prepare(&self.query, operation, &given).map_err(|invalid| match invalid {
            Invalid::Literal(message) => Response::refusing(Refusal::Malformed, &message),
            Invalid::Graphql(error) => Response::of(&GraphQLResponse::from_result(Err(error))),
        })?;
        let input = |value: &json::RawValue| {
            if value.get() == "null" { InputValue::Null } else { InputValue::Scalar(Scalar::of(value)) }
        };
        Ok((document, given.iter().map(|(name, value)| (name.to_owned(), input(value))).collect()))
    }
}

pub async fn execute(request: &Request, context: &Context, only_queries: bool) -> Response {
    let (document, variables) = match request.prepare() {
        Ok(prepared) => prepared,
        Err(response) => return response,
    };
    if only_queries && document.operation().operation_type() != OperationType::Query {
        return Response::refusing(Refusal::NotAQuery, "GET takes only queries; send a mutation by POST");
    }
    Response::of(&GraphQLResponse::from_result(document.operation().execute(&variables, context).await))
}

struct Public;

#[graphql_object(name = "Query", scalar = Scalar)]
impl Public {
    fn ping() -> &'static str {
        "pong"
    }
}

/// For a caller without access: a schema of its own that holds nothing but `ping`. `None` for anything else.
pub fn execute_anonymously(request: &Request) -> Option<Response> {
    type Schema = RootNode<Public, EmptyMutation, EmptySubscription, Scalar>;
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        Schema::new_with_scalar_value(Public, EmptyMutation::new(), EmptySubscription::new())
            .disable_introspection()
            .limit_tokens(100)
    });
    let answered =
        juniper::execute_sync(&request.query, request.operation_name.as_deref(), &SCHEMA, &Variables::new(), &());
    Some(Response::of(&GraphQLResponse::from_result(Ok(answered.ok()?))))
}
