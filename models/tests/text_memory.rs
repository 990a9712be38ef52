//! The memory that a long text takes to encode. It has a binary to itself, to count every byte.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use heapwise_models::{ModelFiles, Tokenizer};

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises about `layout` are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `pointer` came from `alloc` with this layout, and so from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_long_text_takes_little_more_memory_than_its_ids() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tiny-llama");
    let tokenizer = Tokenizer::open(&ModelFiles::open(folder).unwrap()).unwrap();
    let ids = tokenizer.encode(&"1,2,".repeat(1 << 18)).unwrap();
    assert!(ids.len() > 1 << 20);
    assert!(PEAK.load(Relaxed) < 48 << 20, "{PEAK:?} bytes");
}
