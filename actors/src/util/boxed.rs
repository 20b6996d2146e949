//! Boxes the large futures that every call makes.

use std::pin::Pin;

/// `Box::pin` would build the future on the stack and copy all its kilobytes, although only its captures are set yet.
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}
