//! Working memory that is kept between calls.
//!
//! Each thread has its own small buffers, which stay in its caches. Large ones are shared by all
//! threads, so that idle threads hold none, and any thread can free them.

use std::cell::RefCell;

use bytemuck::{Pod, Zeroable};
use doppio_process::sync::Mutex;

/// The cache lines in a large buffer, at least.
const LARGE: usize = (4 << 20) / size_of::<CacheLine>();

/// From the smallest to the largest.
static LARGE_SPARE: Mutex<Vec<Vec<CacheLine>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

// SAFETY: a cache line is 64 plain bytes without padding.
unsafe impl Zeroable for CacheLine {}
// SAFETY: as above.
unsafe impl Pod for CacheLine {}

thread_local! {
    /// A stack, so that each depth of nesting gets the same buffer every time.
    static SPARE: RefCell<Vec<Vec<CacheLine>>> = const { RefCell::new(Vec::new()) };
}

/// Lends `len` elements of arbitrary value, aligned to 64 bytes. Calls may nest.
///
/// The memory is kept, so a warm call allocates nothing.
#[inline]
pub fn with_scratch<T: Pod, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
    let bytes = len.checked_mul(size_of::<T>()).expect("scratch size overflows");
    let mut buffer = take(bytes);
    let result = work(bytemuck::cast_slice_mut(
        &mut bytemuck::cast_slice_mut::<_, u8>(&mut buffer)[..bytes],
    ));
    give_back(buffer);
    result
}

/// Lends `N` arrays of `len` floats each, as [`with_scratch`] does one.
pub fn with_scratches<const N: usize>(len: usize, work: impl FnOnce([&mut [f32]; N])) {
    with_scratch(len.saturating_mul(N), |mut all: &mut [f32]| {
        work(std::array::from_fn(|_| all.split_off_mut(..len).expect("there are N arrays")));
    });
}

/// Frees the large buffers that no thread is using.
pub fn release_large_scratch() {
    let _freed_unlocked = std::mem::take(&mut *LARGE_SPARE.lock());
}

fn take(bytes: usize) -> Vec<CacheLine> {
    let lines = bytes.div_ceil(size_of::<CacheLine>());
    let spare = if lines < LARGE { SPARE.with_borrow_mut(Vec::pop) } else { take_large(lines) };
    spare.filter(|buffer| buffer.len() >= lines).unwrap_or_else(|| bytemuck::zeroed_vec(lines))
}

/// The smallest buffer that has room, or else the largest, which a new one then replaces.
#[cold]
fn take_large(lines: usize) -> Option<Vec<CacheLine>> {
    let mut spare = LARGE_SPARE.lock();
    let last = spare.len().checked_sub(1)?;
    let position = spare.partition_point(|buffer| buffer.len() < lines).min(last);
    Some(spare.remove(position))
}

fn give_back(buffer: Vec<CacheLine>) {
    if buffer.len() < LARGE {
        return SPARE.with_borrow_mut(|spare| spare.push(buffer));
    }
    let mut spare = LARGE_SPARE.lock();
    let position = spare.partition_point(|other| other.len() < buffer.len());
    spare.insert(position, buffer);
}

#[cfg(test)]
mod tests {
    use super::{release_large_scratch, with_scratch};

    #[test]
    fn a_large_buffer_serves_any_thread_until_it_is_released() {
        let swap =
            |new: u8| with_scratch(5 << 20, |all: &mut [u8]| std::mem::replace(&mut all[0], new));
        std::thread::spawn(move || swap(7)).join().unwrap();
        assert_eq!(swap(8), 7);
        release_large_scratch();
        assert_eq!(swap(9), 0);
    }

    #[test]
    fn nested_buffers_are_distinct_aligned_and_reused() {
        let addresses = |len| {
            with_scratch(len, |outer: &mut [f32]| {
                with_scratch(5, |inner: &mut [u8]| {
                    assert_eq!((outer.len(), inner.len()), (len, 5));
                    [outer.as_ptr().addr(), inner.as_ptr().addr()]
                })
            })
        };
        let first = addresses(1000);
        assert!(first[0] != first[1] && first.iter().all(|address| address % 64 == 0));
        assert_eq!(addresses(10), first);
    }
}
