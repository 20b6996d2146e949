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

const ALIGNMENT: usize = 16;
/// Sizes are rounded up to a multiple of the alignment as far as this, and above it to a multiple of this.
const COARSE_BYTES: usize = 512;
const MAX_CACHED_BYTES: usize = 8192;
const FINE_CLASSES: usize = COARSE_BYTES / ALIGNMENT;
const CLASSES: usize = FINE_CLASSES + MAX_CACHED_BYTES / COARSE_BYTES;
/// With this many in every class, a thread's cache holds under 2.5 MB.
const BLOCKS_PER_CLASS: usize = 32;

/// The freed blocks of one size. Each begins with a pointer to the next.
struct FreeList {
    first: Cell<*mut u8>,
    room: Cell<usize>,
}

thread_local! {
    static CACHE: [FreeList; CLASSES] =
        const { [const { FreeList { first: Cell::new(ptr::null_mut()), room: Cell::new(0) } }; CLASSES] };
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
    CACHE.with(|cache| cache.iter().for_each(|list| list.room.set(BLOCKS_PER_CLASS)));
}

/// Returns the class that serves a layout, and the layout that all blocks of that class have.
#[inline]
fn class_of(layout: Layout) -> Option<(usize, Layout)> {
    let (class, size) = match layout.size() {
        _ if layout.align() > ALIGNMENT => return None,
        size @ 1..=COARSE_BYTES => ((size - 1) / ALIGNMENT, size.next_multiple_of(ALIGNMENT)),
        size @ 1..=MAX_CACHED_BYTES => (FINE_CLASSES + (size - 1) / COARSE_BYTES, size.next_multiple_of(COARSE_BYTES)),
        _ => return None,
    };
    Some((class, Layout::from_size_align(size, ALIGNMENT).ok()?))
}

// SAFETY: Every block comes from mimalloc, and goes back to it with the layout that it was made with. That layout is at
// least as large and as aligned as the one asked for, and it has room for the pointer that a cached block holds. A block
// is in at most one list, and only its thread reaches that list.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some((class, layout)) = class_of(layout) else { return unsafe { MiMalloc.alloc(layout) } };
        CACHE.with(|cache| {
            let FreeList { first, room } = &cache[class];
            if first.get().is_null() {
                return unsafe { MiMalloc.alloc(layout) };
            }
            room.set(room.get() + 1);
            first.replace(unsafe { first.get().cast::<*mut u8>().read() })
        })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some((class, layout)) = class_of(layout) else { return unsafe { MiMalloc.dealloc(block, layout) } };
        CACHE.with(|cache| {
            let FreeList { first, room } = &cache[class];
            if room.get() == 0 {
                return unsafe { MiMalloc.dealloc(block, layout) };
            }
            room.set(room.get() - 1);
            unsafe { block.cast::<*mut u8>().write(first.replace(block)) };
        });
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
        for size in 1..=MAX_CACHED_BYTES {
            let (class, rounded) = class_of(Layout::from_size_align(size, 1).unwrap()).unwrap();
            assert!(rounded.size() >= size.max(size_of::<*mut u8>()));
            assert_eq!(*layouts[class].get_or_insert(rounded), rounded);
        }
        for (size, alignment) in [(MAX_CACHED_BYTES + 1, 1), (8, 2 * ALIGNMENT)] {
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
                let fresh = Layout::from_size_align(size, 1 << below(7)).unwrap();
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
