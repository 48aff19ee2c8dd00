//! Working memory that each thread keeps between calls.

use std::cell::RefCell;

use bytemuck::{Pod, Zeroable};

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
/// The thread keeps the memory, so a warm call allocates nothing.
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

fn take(bytes: usize) -> Vec<CacheLine> {
    let lines = bytes.div_ceil(size_of::<CacheLine>());
    let spare = SPARE.with_borrow_mut(Vec::pop).filter(|buffer| buffer.len() >= lines);
    spare.unwrap_or_else(|| bytemuck::zeroed_vec(lines))
}

fn give_back(buffer: Vec<CacheLine>) {
    SPARE.with_borrow_mut(|spare| spare.push(buffer));
}

#[cfg(test)]
mod tests {
    use super::with_scratch;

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
