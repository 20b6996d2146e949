//! The error of a failed request, which also says whether the server may have received the request.

#[derive(Debug, thiserror::Error)]
pub enum NetError {
    /// Nothing was sent.
    #[error("cannot connect: {0}")]
    Connect(String),
    /// The request may have arrived.
    #[error("the connection broke: {0}")]
    Broken(String),
    #[error("the reply is larger than the limit of {0} bytes (max_message_size)")]
    TooLarge(usize),
    /// There is no token that the server takes, so it has not acted on the request.
    #[error("{0}")]
    Unauthorized(String),
}
