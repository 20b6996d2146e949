//! Makes connections take turns at moving large amounts of data, so that a small call never waits behind all of them.
//!
//! This sits below HTTP, so it also covers what no handler sees, such as the rest of a body that was refused.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{mpsc, oneshot};

/// A smaller read or write is not counted, so that ordinary calls never wait for a turn.
const MIN_COUNTED_BYTES: usize = 4096;
const BYTES_PER_TURN: usize = 128 * 1024;

/// One worker's queue of the connections that wait for a turn.
#[derive(Clone)]
pub struct Turns(mpsc::UnboundedSender<oneshot::Sender<()>>);

impl Turns {
    /// Gives out one turn each time that the thread has run its other ready tasks. A turn is never handed back, so a
    /// connection that does not use its own holds up nobody.
    pub fn start() -> Self {
        let (queue, mut waiting) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
        tokio::task::spawn_local(async move {
            while let Some(next) = waiting.recv().await {
                let _ = next.send(());
                tokio::task::yield_now().await;
            }
        });
        Self(queue)
    }
}

/// Each direction is counted by itself. Otherwise a client that keeps sending would use up the turns of its replies.
pub struct Paced<T> {
    pub stream: T,
    reading: Direction,
    writing: Direction,
}

impl<T> Paced<T> {
    pub fn new(stream: T, turns: Turns) -> Self {
        let direction = |turns| Direction { turns, moved: 0, next_turn: None };
        Self { stream, reading: direction(turns.clone()), writing: direction(turns) }
    }
}

struct Direction {
    turns: Turns,
    /// The bytes since the last turn.
    moved: usize,
    next_turn: Option<oneshot::Receiver<()>>,
}

impl Direction {
    /// `transfer` returns how many bytes it has moved.
    fn poll(
        &mut self,
        context: &mut Context,
        transfer: impl FnOnce(&mut Context) -> Poll<Result<usize>>,
    ) -> Poll<Result<usize>> {
        if self.moved >= BYTES_PER_TURN {
            let turn = self.next_turn.get_or_insert_with(|| {
                let (give, turn) = oneshot::channel();
                let _ = self.turns.0.send(give);
                turn
            });
            let _ = ready!(turn.poll_unpin(context));
            (self.moved, self.next_turn) = (0, None);
        }
        let bytes = ready!(transfer(context))?;
        if bytes >= MIN_COUNTED_BYTES {
            self.moved += bytes;
        }
        Poll::Ready(Ok(bytes))
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Paced<T> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<Result<()>> {
        let (Self { stream, reading, .. }, before) = (self.get_mut(), buffer.filled().len());
        let read = |context: &mut Context| {
            Pin::new(stream).poll_read(context, buffer).map_ok(|()| buffer.filled().len() - before)
        };
        reading.poll(context, read).map_ok(drop)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Paced<T> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<Result<usize>> {
        let (Self { stream, writing, .. }, part) = (self.get_mut(), &bytes[..bytes.len().min(BYTES_PER_TURN)]);
        writing.poll(context, |context| Pin::new(stream).poll_write(context, part))
    }

    fn poll_write_vectored(self: Pin<&mut Self>, context: &mut Context, parts: &[IoSlice]) -> Poll<Result<usize>> {
        let Self { stream, writing, .. } = self.get_mut();
        writing.poll(context, |context| Pin::new(stream).poll_write_vectored(context, parts))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, join, repeat, sink};
    use tokio::task::{LocalSet, spawn_local, yield_now};

    use super::*;

    #[tokio::test]
    async fn many_large_transfers_move_no_more_between_other_tasks_than_a_few_would() {
        const READERS: usize = 20;
        let test = async {
            let (turns, pieces) = (Turns::start(), Rc::new(Cell::new(0)));
            for _ in 0..READERS {
                let (mut reader, pieces) = (Paced::new(repeat(0), turns.clone()), pieces.clone());
                spawn_local(async move {
                    let mut piece = vec![0; BYTES_PER_TURN];
                    while reader.read_exact(&mut piece).await.is_ok() {
                        pieces.set(pieces.get() + 1);
                    }
                });
            }
            // Each reader's first piece needs no turn.
            while pieces.get() < READERS {
                yield_now().await;
            }
            while pieces.get() < 5 * READERS {
                let before = pieces.get();
                yield_now().await;
                assert!(pieces.get() - before <= 2, "{} pieces were read in a row", pieces.get() - before);
            }
        };
        LocalSet::new().run_until(test).await;
    }

    #[tokio::test]
    async fn a_reply_does_not_wait_for_what_its_client_keeps_sending() {
        let test = async {
            let (mut both, mut large) = (Paced::new(join(repeat(0), sink()), Turns::start()), vec![0; BYTES_PER_TURN]);
            both.read_exact(&mut large).await.unwrap();
            assert!(both.read(&mut large).now_or_never().is_none());
            assert!(both.write_all(b"pong").now_or_never().is_some());
        };
        LocalSet::new().run_until(test).await;
    }

    #[tokio::test]
    async fn small_writes_need_no_turn_and_an_unused_turn_holds_up_nobody() {
        let test = async {
            let (turns, large) = (Turns::start(), vec![0; 3 * BYTES_PER_TURN]);
            let [mut idle, mut other] = [(); 2].map(|()| Paced::new(sink(), turns.clone()));
            assert!(idle.write_all(&large).now_or_never().is_none());
            for _ in 0..50 {
                assert!(other.write_all(&large[..MIN_COUNTED_BYTES - 1]).now_or_never().is_some());
            }
            other.write_all(&large).await.unwrap();
        };
        LocalSet::new().run_until(test).await;
    }
}
