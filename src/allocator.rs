//! The memory allocator.

use std::ffi::c_long;

/// A call makes many small allocations. The system allocator would be slower, and would save little memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LARGE_BLOCK_KIB: c_long = 1024;

/// By default a freed block goes back to the system after seconds, in which large messages pile up hundreds of MB.
#[expect(unsafe_code, reason = "mimalloc has only a C function for this")]
pub fn free_large_blocks_at_once() {
    use mimalloc::sys::{mi_option_arena_purge_immediate_size, mi_option_set_default};
    // SAFETY: The function takes no pointers, and `main` calls this before it starts any thread.
    unsafe { mi_option_set_default(mi_option_arena_purge_immediate_size, LARGE_BLOCK_KIB) }
}
