//! The memory allocator: mimalloc, behind a small cache on the threads that serve calls.
//!
//! mimalloc hands out all the free blocks of a page before it reuses one that was just freed. A call's short-lived values
//! would thus keep landing on memory that has left the processor's cache. This gives the last freed block out first.

#![expect(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::c_long;
use std::ptr;

use mimalloc::MiMalloc;

const LARGE_BLOCK_KIB: c_long = 1024;
const PURGE_DELAY_MS: c_long = 25;
/// Giving memory back just before the process ends would only delay a short command.
const NO_CLEAN_UP: c_long = 2;

/// A small block's size is rounded up to a multiple of this, which is also its alignment.
const FINE_BYTES: usize = 16;
/// A larger block is rounded up to a multiple of this. So is one that needs more alignment, as tokio's tasks do.
const COARSE_BYTES: usize = 512;
const COARSE_ALIGNMENT: usize = 128;
const MAX_CACHED_BYTES: usize = 8192;
const FINE_CLASSES: usize = COARSE_BYTES / FINE_BYTES;
const CLASSES: usize = FINE_CLASSES + MAX_CACHED_BYTES / COARSE_BYTES;
/// With this many in every class, a thread's cache holds 5 MB.
const BLOCKS_PER_CLASS: usize = 64;

/// The freed blocks of one size, with the newest last.
struct Freed {
    count: Cell<usize>,
    blocks: [Cell<*mut u8>; BLOCKS_PER_CLASS],
}

impl Freed {
    #[inline]
    fn pop(&self) -> Option<*mut u8> {
        self.count.set(self.count.get().checked_sub(1)?);
        self.blocks.get(self.count.get()).map(Cell::get)
    }

    /// Returns `None` if there is no room.
    #[inline]
    fn push(&self, block: *mut u8) -> Option<()> {
        self.blocks.get(self.count.get())?.set(block);
        self.count.set(self.count.get() + 1);
        Some(())
    }
}

thread_local! {
    static CACHE: Cell<Option<&'static [Freed; CLASSES]>> = const { Cell::new(None) };
}

pub struct Allocator;

pub(crate) fn configure() {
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

/// The cache is never emptied, so this is only for a thread that lasts as long as the process.
pub(crate) fn cache_on_this_thread() {
    let empty = |_| Freed { count: Cell::new(0), blocks: [const { Cell::new(ptr::null_mut()) }; BLOCKS_PER_CLASS] };
    CACHE.set(CACHE.get().or_else(|| Some(Box::leak(Box::new(std::array::from_fn(empty))))));
}

/// Returns the class that serves a layout, and the layout that all blocks of that class have.
#[inline]
fn class_of(layout: Layout) -> Option<(usize, Layout)> {
    let rounded = |first_class: usize, step: usize, alignment| {
        let steps = layout.size().div_ceil(step);
        Some((first_class + steps - 1, Layout::from_size_align(steps * step, alignment).ok()?))
    };
    match (layout.size(), layout.align()) {
        (1..=COARSE_BYTES, ..=FINE_BYTES) => rounded(0, FINE_BYTES, FINE_BYTES),
        (1..=MAX_CACHED_BYTES, ..=COARSE_ALIGNMENT) => rounded(FINE_CLASSES, COARSE_BYTES, COARSE_ALIGNMENT),
        _ => None,
    }
}

// SAFETY: Every block comes from mimalloc, and goes back to it with the layout that it was made with. That layout is at
// least as large and as aligned as the one asked for. A freed block is in at most one cache, which only its thread reaches.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some((class, layout)) = class_of(layout) else { return unsafe { MiMalloc.alloc(layout) } };
        CACHE.get().and_then(|cache| cache[class].pop()).unwrap_or_else(|| unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some((class, layout)) = class_of(layout) else { return unsafe { MiMalloc.dealloc(block, layout) } };
        if CACHE.get().and_then(|cache| cache[class].push(block)).is_none() {
            unsafe { MiMalloc.dealloc(block, layout) };
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { MiMalloc.alloc_zeroed(class_of(layout).map_or(layout, |(_, rounded)| rounded)) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // The caller promises that the new size makes a valid layout.
        let wanted = unsafe { Layout::from_size_align_unchecked(size, layout.align()) };
        match (class_of(layout), class_of(wanted)) {
            (None, None) => unsafe { MiMalloc.realloc(block, layout, size) },
            (old, new) if old == new => block,
            _ => unsafe {
                let moved = self.alloc(wanted);
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, layout.size().min(size));
                    self.dealloc(block, layout);
                }
                moved
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_blocks_of_a_class_have_one_layout_that_fits_all_its_sizes() {
        let mut layouts = [None; CLASSES];
        for (size, alignment) in
            (1..=MAX_CACHED_BYTES).flat_map(|size| [1, 16, 32, 128].map(|alignment| (size, alignment)))
        {
            let (class, rounded) = class_of(Layout::from_size_align(size, alignment).unwrap()).unwrap();
            assert!(rounded.size() >= size && rounded.align() >= alignment);
            assert_eq!(*layouts[class].get_or_insert(rounded), rounded);
        }
        for (size, alignment) in [(MAX_CACHED_BYTES + 1, 1), (8, 2 * COARSE_ALIGNMENT)] {
            assert_eq!(class_of(Layout::from_size_align(size, alignment).unwrap()), None);
        }
    }

    #[test]
    fn the_last_freed_block_comes_first_and_the_cache_is_bounded() {
        cache_on_this_thread();
        let layout = Layout::new::<[u64; 5]>();
        // SAFETY: Each block is freed once, with its own layout.
        unsafe {
            let blocks = [(); BLOCKS_PER_CLASS + 1].map(|()| Allocator.alloc(layout));
            blocks.iter().for_each(|block| Allocator.dealloc(*block, layout));
            assert_eq!(Allocator.alloc(layout), blocks[BLOCKS_PER_CLASS - 1]);
        }
    }

    #[test]
    fn live_blocks_keep_their_bytes_whatever_happens_to_the_others() {
        cache_on_this_thread();
        let mut live = [None::<(*mut u8, Layout)>; 200];
        let mut seed = 1u64;
        let mut below = |end: usize| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) as usize % end
        };
        for _ in 0..20_000 {
            let (index, bits) = (below(live.len()), below(15));
            let (size, mark) = (1 + below(1 << bits), index as u8 + 1);
            // SAFETY: `live` has each block that is not freed, with its layout, and all its bytes have been written.
            unsafe {
                let holds = |block: *mut u8, size, byte| std::slice::from_raw_parts(block, size) == vec![byte; size];
                let fresh = Layout::from_size_align(size, 1 << below(9)).unwrap();
                let (block, layout) = match (live[index].take(), below(2) == 0) {
                    (None, true) => (Allocator.alloc(fresh), fresh),
                    (None, false) => {
                        let block = Allocator.alloc_zeroed(fresh);
                        assert!(holds(block, size, 0));
                        (block, fresh)
                    }
                    (Some((block, layout)), true) => {
                        let moved = Allocator.realloc(block, layout, size);
                        assert!(holds(moved, size.min(layout.size()), mark));
                        (moved, Layout::from_size_align(size, layout.align()).unwrap())
                    }
                    (Some((block, layout)), false) => {
                        assert!(holds(block, layout.size(), mark));
                        Allocator.dealloc(block, layout);
                        continue;
                    }
                };
                assert!(block.addr().is_multiple_of(layout.align()));
                block.write_bytes(mark, size);
                live[index] = Some((block, layout));
            }
        }
    }
}
