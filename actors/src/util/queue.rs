//! A bounded channel for the few messages of one call.
//!
//! It behaves as tokio's `mpsc` does. That one sets aside over 2 KB for each channel, and every call makes two.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use super::lock::Lock;

struct Shared<T> {
    state: Lock<State<T>>,
    /// The free places. It serves waiting senders in order, and is closed when the receiver is dropped.
    room: Semaphore,
    closing: Notify,
}

struct State<T> {
    messages: VecDeque<T>,
    senders: usize,
    receiver: Option<Waker>,
}

pub struct Sender<T>(Arc<Shared<T>>);

/// A sender that does not keep the channel open.
pub struct WeakSender<T>(Arc<Shared<T>>);

pub struct Receiver<T>(Arc<Shared<T>>);

pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let state = Lock::new(State { messages: VecDeque::new(), senders: 1, receiver: None });
    let shared = Arc::new(Shared { state, room: Semaphore::new(capacity), closing: Notify::new() });
    (Sender(shared.clone()), Receiver(shared))
}

impl<T> Sender<T> {
    /// Waits for a place. Gives the message back if the receiver is gone.
    pub async fn send(&self, message: T) -> Result<(), T> {
        self.put(self.0.room.acquire().await.ok(), message)
    }

    /// Gives the message back if the queue is full, or if the receiver is gone.
    pub fn try_send(&self, message: T) -> Result<(), T> {
        self.put(self.0.room.try_acquire().ok(), message)
    }

    fn put(&self, place: Option<SemaphorePermit>, message: T) -> Result<(), T> {
        let mut state = self.0.state.lock();
        let Some(place) = place.filter(|_| !self.is_closed()) else { return Err(message) };
        place.forget();
        state.messages.push_back(message);
        let receiver = state.receiver.take();
        drop(state);
        receiver.into_iter().for_each(Waker::wake);
        Ok(())
    }

    pub fn free_places(&self) -> usize {
        self.0.room.available_permits()
    }

    pub fn is_closed(&self) -> bool {
        self.0.room.is_closed()
    }

    /// Waits until the receiver is gone.
    pub async fn closed(&self) {
        let closing = self.0.closing.notified();
        if !self.is_closed() {
            closing.await;
        }
    }

    pub fn downgrade(&self) -> WeakSender<T> {
        WeakSender(self.0.clone())
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.state.lock().senders += 1;
        Self(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.senders -= 1;
        let receiver = if state.senders == 0 { state.receiver.take() } else { None };
        drop(state);
        receiver.into_iter().for_each(Waker::wake);
    }
}

impl<T> WeakSender<T> {
    /// Returns `None` once every sender is gone.
    pub fn upgrade(&self) -> Option<Sender<T>> {
        let mut state = self.0.state.lock();
        (state.senders > 0).then(|| {
            state.senders += 1;
            Sender(self.0.clone())
        })
    }
}

impl<T> Receiver<T> {
    /// Returns `None` once the queue is empty and every sender is gone. No message is lost if the future is dropped.
    pub async fn recv(&mut self) -> Option<T> {
        poll_fn(|context| self.poll_recv(context)).await
    }

    pub fn poll_recv(&mut self, context: &mut Context) -> Poll<Option<T>> {
        // A reader that always finds a message must still let other tasks run.
        let budget = ready!(tokio::task::coop::poll_proceed(context));
        let mut state = self.0.state.lock();
        let message = state.messages.pop_front();
        if message.is_none() && state.senders > 0 {
            state.receiver = Some(context.waker().clone());
            return Poll::Pending;
        }
        drop(state);
        budget.made_progress();
        Poll::Ready(message.inspect(|_| self.0.room.add_permits(1)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.state.lock().messages.is_empty()
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.0.room.close();
        self.0.closing.notify_waiters();
        // Unread messages may count against a quota, so they must not stay for as long as some sender does.
        let mut state = self.0.state.lock();
        let unread = (std::mem::take(&mut state.messages), state.receiver.take());
        drop((state, unread));
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use proptest::prelude::*;
    use tokio::sync::mpsc;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_series_of_steps_goes_as_with_tokios_channel(steps in proptest::collection::vec(0..16u8, 0..60)) {
            let ((sender, receiver), (model, model_receiver)) = (bounded(3), mpsc::channel(3));
            let (weak, model_weak) = (sender.downgrade(), model.downgrade());
            let (mut senders, mut receivers) = (vec![(sender, model)], Some((receiver, model_receiver)));
            for (number, step) in steps.into_iter().enumerate() {
                match (step, senders.last(), &mut receivers) {
                    (0..6, Some((own, model)), _) => {
                        prop_assert_eq!(own.try_send(number).is_ok(), model.try_send(number).is_ok());
                        prop_assert_eq!(own.closed().now_or_never(), model.closed().now_or_never());
                    }
                    (6..11, _, Some((own, model))) => {
                        prop_assert_eq!(own.recv().now_or_never(), model.recv().now_or_never());
                    }
                    (11, Some(last), _) => senders.push(last.clone()),
                    (12, ..) => {
                        let (own, model) = (weak.upgrade(), model_weak.upgrade());
                        prop_assert_eq!(own.is_some(), model.is_some());
                        senders.extend(own.zip(model));
                    }
                    (13 | 14, ..) => drop(senders.pop()),
                    (15, ..) if number > 30 => receivers = None,
                    _ => {}
                }
            }
        }
    }

    #[test]
    fn a_waiting_sender_gets_the_next_place_before_one_that_only_tries() {
        let (sender, mut receiver) = bounded(1);
        sender.try_send("progress").unwrap();
        let mut answer = pin!(sender.send("answer"));
        assert_eq!(answer.as_mut().now_or_never(), None);
        assert_eq!(receiver.recv().now_or_never(), Some(Some("progress")));
        assert_eq!(sender.try_send("more progress"), Err("more progress"));
        assert_eq!(answer.now_or_never(), Some(Ok(())));
    }

    #[tokio::test]
    async fn dropping_the_receiver_frees_unread_messages_and_wakes_the_senders() {
        let ((sender, receiver), message) = (bounded(1), Arc::new(()));
        sender.try_send(message.clone()).unwrap();
        let waiting = tokio::spawn(async move { (tokio::join!(sender.send(Arc::default()), sender.closed()), sender) });
        tokio::task::yield_now().await;
        drop(receiver);
        assert_eq!(Arc::strong_count(&message), 1);
        assert!(waiting.await.unwrap().0.0.is_err());
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_messages_of_many_threads_all_arrive_and_in_each_senders_order() {
        let (sender, mut receiver) = bounded(2);
        for (name, sender) in std::iter::repeat_n(sender, 4).enumerate() {
            tokio::spawn(async move {
                for number in 0..500 {
                    sender.send((name, number)).await.unwrap();
                }
            });
        }
        let mut counts = [0; 4];
        while let Some((name, number)) = receiver.recv().await {
            assert_eq!(counts[name], number);
            counts[name] += 1;
        }
        assert_eq!(counts, [500; 4]);
    }
}
