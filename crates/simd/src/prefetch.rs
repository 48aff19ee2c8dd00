//! Asking for memory before it is needed. No address here has to be valid.

use crate::cache::LINE_FLOATS;

/// Asks for the cache line at `address`.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes no state.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags));
    }
    let _ = address;
}

/// Asks for `len` floats from `start` on.
#[inline(always)]
pub fn prefetch_floats(start: *const f32, len: usize) {
    for line in 0..len.div_ceil(LINE_FLOATS) {
        prefetch(start.wrapping_add(line * LINE_FLOATS));
    }
}

/// Asks for a tile of floats whose rows lie `stride` apart.
#[inline(always)]
pub fn prefetch_rows(mut start: *const f32, stride: usize, [rows, columns]: [usize; 2]) {
    for _ in 0..rows {
        prefetch_floats(start, columns);
        start = start.wrapping_add(stride);
    }
}
