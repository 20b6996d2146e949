//! Executes a GraphQL request.

use std::sync::LazyLock;

use futures_util::StreamExt;
use juniper::http::GraphQLResponse;
use juniper::{
    EmptyMutation, EmptySubscription, InputValue, OperationType, RootNode, Value, Variables, graphql_object,
};
use sentinel_actors::internal::{Claim, bulk};
use sentinel_actors::json::{self, Object, Raw};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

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
    /// Set if the request was refused without being executed.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Malformed,
    /// The operation is not a query, and only queries are allowed.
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

/// How many bytes a document may add to its arguments by using them several times.
const MAX_REPEATED_ARGUMENT_BYTES: usize = 16 << 20;
/// A subscription's results are copied before anything can be charged for them.
const MAX_SUBSCRIPTION_COPIES: usize = 8;

impl Request {
    pub fn size(&self) -> usize {
        self.query.len() + self.variables.as_ref().map_or(0, |variables| variables.get().len())
    }

    pub(crate) fn prepare(&self) -> Result<(std::sync::Arc<Document>, Variables<Scalar>), Response> {
        let given = self.variables.as_deref().map_or(Some(Object::new()), Object::open);
        let given =
            given.ok_or_else(|| Response::refusing(Refusal::Malformed, "\"variables\" must be a JSON object"))?;
        let operation = self.operation_name.as_deref().filter(|name| !name.is_empty());
        let document = Document::prepare(&self.query, operation, &given).map_err(|invalid| match invalid {
            Invalid::Literal(message) => Response::refusing(Refusal::Malformed, &message),
            Invalid::Graphql(error) => Response::of(&GraphQLResponse::from_result(Err(error))),
        })?;
        if document.shape.argument_bytes(&given) > 2 * self.size() + MAX_REPEATED_ARGUMENT_BYTES {
            let why =
                format!("The document repeats more than the limit of {MAX_REPEATED_ARGUMENT_BYTES} bytes of arguments");
            return Err(Response::refusing(Refusal::Malformed, &why));
        }
        let input = |name, value: &json::RawValue| match value.get() {
            "null" => InputValue::Null,
            // Any other list is a value of the scalar `JSON`.
            _ if document.shape.is_list(name)
                && let Some(items) = json::read::<Vec<Raw>>(value) =>
            {
                InputValue::list(items.iter().map(|item| InputValue::Scalar(Scalar::of(item))).collect())
            }
            _ => InputValue::Scalar(Scalar::of(value)),
        };
        let variables = given.iter().map(|(name, value)| (name.to_owned(), input(name, value))).collect();
        Ok((document, variables))
    }
}

pub async fn execute(request: &Request, context: &Context, only_queries: bool) -> Response {
    bulk::move_if_large(request.size()).await;
    let (document, variables) = match request.prepare() {
        Ok(prepared) => prepared,
        Err(response) => return response,
    };
    if only_queries && document.operation().operation_type() != OperationType::Query {
        return Response::refusing(Refusal::NotAQuery, "GET takes only queries; send a mutation by POST");
    }
    if let Err(error) = context.budget.begin(document.clone()).await {
        return Response::refusing(Refusal::Malformed, &error.to_string());
    }
    Response::of(&GraphQLResponse::from_result(document.operation().execute(&variables, context).await))
}

/// Runs an operation of any type, and sends each result as it arrives, with a claim to hold until it is written. The
/// error is a list of GraphQL errors.
pub async fn subscribe(request: Request, context: Context, results: mpsc::Sender<(Raw, Claim)>) -> Result<(), Raw> {
    let errors_of = |response: Response| json::raw(&Object::open_or_empty(Some(&response.body)).get("errors"));
    let refuse = |why: String| errors_of(Response::refusing(Refusal::Malformed, &why));
    let claimed = |result: Raw| match context.budget.settle(result.get().len()) {
        Ok(claim) => Ok((result, claim)),
        Err(error) => Err(refuse(format!("A result was dropped: {error}"))),
    };
    bulk::move_if_large(request.size()).await;
    let (document, variables) = request.prepare().map_err(errors_of)?;
    if document.operation().operation_type() != OperationType::Subscription {
        let response = execute(&request, &context, false).await;
        if response.refusal.is_some() {
            return Err(errors_of(response));
        }
        let _ = results.send(claimed(response.body)?).await;
        return Ok(());
    }
    if document.shape.most_copies() > MAX_SUBSCRIPTION_COPIES {
        return Err(refuse(format!("A subscription may select one field at most {MAX_SUBSCRIPTION_COPIES} times")));
    }
    context.budget.begin(document.clone()).await.map_err(|error| refuse(error.to_string()))?;
    let resolved = document.operation().resolve_into_stream(&variables, &context).await;
    let (streams, errors) =
        resolved.map_err(|error| errors_of(Response::of(&GraphQLResponse::from_result(Err(error)))))?;
    let field = streams.into_object().into_iter().flatten().next();
    let Some((name, Value::Scalar(mut stream))) = field.filter(|_| errors.is_empty()) else {
        return Err(json::raw(&errors));
    };
    while let Some(item) = stream.next().await {
        let (value, errors) = item.map_or_else(|errors| (Value::Null, errors), |value| (value, Vec::new()));
        let data = Value::Object([(name.clone(), value)].into_iter().collect());
        let result = Response::of(&GraphQLResponse::from_result(Ok((data, errors)))).body;
        let _ = results.send(claimed(result)?).await;
    }
    Ok(())
}

struct Public;

#[graphql_object(name = "Query", scalar = Scalar)]
impl Public {
    fn ping() -> &'static str {
        "pong"
    }
}

/// Runs an unauthenticated caller's request against a separate schema that has only `ping`. Returns `None` if the
/// request is not valid for that schema.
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
