//! A WebSocket whose buffers count against its principal's quotas.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;

use actix_web::body::{BodyStream, MessageBody};
use actix_web::error::PayloadError;
use actix_web::{FromRequest, HttpRequest, HttpResponse, dev, web};
use actix_ws::{AggregatedMessageStream, Session};
use futures_util::{StreamExt, stream};
use sentinel_actors::Principal;
use sentinel_actors::internal::{Account, Claim, Quotas};
use sentinel_actors::json::{self, Object};

use super::stream::pieces;

pub const MAX_MESSAGE_BYTES: usize = 1024 * 1024;
/// How much a connection may send before it has shown a key.
const MAX_ANONYMOUS_BYTES: usize = 32 * 1024;
/// A message of this size is sent even if its principal is at its quota.
const SMALL_MESSAGE_BYTES: usize = 512;

#[derive(Default)]
struct Buffers {
    anonymous_bytes: usize,
    /// The principal's accounts of requests and of replies, once it is known.
    accounts: Option<[Account; 2]>,
    /// For what has come since the last whole message.
    incoming: Vec<Claim>,
    /// For the messages that actix has yet to take.
    outgoing: Vec<Claim>,
}

impl Buffers {
    fn has_room_for(&mut self, bytes: usize) -> bool {
        let Some([requests, _]) = &self.accounts else {
            self.anonymous_bytes += bytes;
            return self.anonymous_bytes <= MAX_ANONYMOUS_BYTES;
        };
        let is_small = self.incoming.is_empty() && bytes <= SMALL_MESSAGE_BYTES;
        let claim = if is_small { Ok(requests.claim_anyway(bytes)) } else { requests.claim(bytes) };
        claim.map(|claim| self.incoming.push(claim)).is_ok()
    }
}

#[derive(Clone)]
pub struct Socket {
    pub session: Session,
    buffers: Rc<RefCell<Buffers>>,
}

impl Socket {
    pub async fn accept(
        request: &HttpRequest,
        payload: web::Payload,
    ) -> actix_web::Result<(HttpResponse, Self, AggregatedMessageStream)> {
        let buffers = Rc::<RefCell<Buffers>>::default();
        let (reading, writing) = (buffers.clone(), buffers.clone());
        let counted = payload.map(move |chunk| match chunk {
            Ok(chunk) if !reading.borrow_mut().has_room_for(chunk.len()) => Err(PayloadError::Overflow),
            chunk => chunk,
        });
        let counted = web::Payload::from_request(request, &mut dev::Payload::Stream { payload: Box::pin(counted) });
        let (response, session, messages) = actix_ws::handle(request, counted.await?)?;
        let response = response.map_body(|_, mut body| {
            let frames = stream::poll_fn(move |context| Pin::new(&mut body).poll_next(context));
            BodyStream::new(frames.flat_map(move |frames| match frames {
                Ok(frames) => pieces(frames, std::mem::take(&mut writing.borrow_mut().outgoing)).map(Ok).left_stream(),
                Err(error) => stream::iter([Err(error)]).right_stream(),
            }))
        });
        let messages = messages.max_frame_size(MAX_MESSAGE_BYTES).aggregate_continuations();
        Ok((
            response.map_into_boxed_body(),
            Self { session, buffers },
            messages.max_continuation_size(MAX_MESSAGE_BYTES),
        ))
    }

    pub fn belongs_to(&self, principal: &Principal, quotas: &Quotas) {
        let accounts = [&quotas.requests, &quotas.replies].map(|quota| quota.account(principal.name()));
        self.buffers.borrow_mut().accounts = Some(accounts);
    }

    pub fn received_message(&self) {
        self.buffers.borrow_mut().incoming.clear();
    }

    /// Ignores send errors, because the read loop detects a closed connection.
    pub async fn send(&mut self, message: Object<'_>) {
        let text = json::text(&message);
        let claim = self.buffers.borrow().accounts.as_ref().map(|[_, replies]| replies.claim_anyway(text.len()));
        let _ = self.session.text(text).await;
        self.buffers.borrow_mut().outgoing.extend(claim);
    }
}
