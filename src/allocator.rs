//! The memory allocator.

use std::ffi::c_long;

/// A call makes many small allocations. The system allocator would be slower, and would save little memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LARGE_BLOCK_KIB: c_long = 1024;
const PURGE_DELAY_MS: c_long = 25;
/// Giving memory back just before the process ends would only delay a short command, such as a hook.
const NO_CLEAN_UP: c_long = 2;

#[expect(unsafe_code, reason = "mimalloc has only a C function for this")]
pub fn configure() {
    use mimalloc::sys::{
        mi_option_arena_purge_immediate_size, mi_option_destroy_on_exit, mi_option_purge_delay, mi_option_set_default,
    };
    // SAFETY: The function takes no pointers, and `main` calls this before it starts any thread.
    unsafe {
        // By default a freed block goes back to the system after seconds, in which large messages pile up hundreds of MB.
        mi_option_set_default(mi_option_arena_purge_immediate_size, LARGE_BLOCK_KIB);
        mi_option_set_default(mi_option_purge_delay, PURGE_DELAY_MS);
        mi_option_set_default(mi_option_destroy_on_exit, NO_CLEAN_UP);
    }
}
