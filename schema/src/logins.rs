//! Signing in to servers.

use juniper::GraphQLObject;
use sentinel_actors::Error;
use sentinel_actors::internal::LoginInfo;

use crate::context::int;
use crate::scalar::Scalar;

/// The account that the caller's own calls to a server use.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct LoginType {
    server_name: String,
    /// If it is false, all principals share one account.
    per_principal: bool,
    signed_in: bool,
    /// The port that `sentinel login` must listen on, if the config names one.
    callback_port: Option<i32>,
}

impl From<LoginInfo> for LoginType {
    fn from(LoginInfo { server, is_per_principal, is_signed_in, callback_port }: LoginInfo) -> Self {
        Self {
            server_name: server,
            per_principal: is_per_principal,
            signed_in: is_signed_in,
            callback_port: callback_port.map(Into::into),
        }
    }
}

/// A login whose tokens are stored.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct LoginResult {
    server_name: String,
    tool_count: Option<i32>,
    /// Why the server's tools could not be listed.
    error: Option<String>,
}

impl From<(String, Result<usize, Error>)> for LoginResult {
    fn from((server_name, listed): (String, Result<usize, Error>)) -> Self {
        Self { server_name, error: listed.as_ref().err().map(Error::to_string), tool_count: listed.ok().map(int) }
    }
}

#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct LogoutResult {
    pub was_signed_in: bool,
    /// Whether the issuer confirmed that the tokens no longer work.
    pub revoked: bool,
}
