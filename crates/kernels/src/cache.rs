//! The size of the cache that blocks are fitted to.

use crate::once::OnceNumber;

/// How many `f32` a cache line holds.
pub(crate) const LINE_FLOATS: usize = 16;

/// How many `f32` the second-level cache of one core holds.
pub(crate) fn l2_floats() -> usize {
    static BYTES: OnceNumber = OnceNumber::new();
    BYTES.get_or_init(|| l2_bytes().unwrap_or(512 << 10).clamp(256 << 10, 2 << 20))
        / size_of::<f32>()
}

#[cfg(target_arch = "x86_64")]
fn l2_bytes() -> Option<usize> {
    use std::arch::x86_64::__cpuid;
    const L2_LEAF: u32 = 0x8000_0006;
    let kibibytes = (__cpuid(0x8000_0000).eax >= L2_LEAF).then(|| __cpuid(L2_LEAF).ecx >> 16)?;
    (kibibytes > 0).then_some(kibibytes as usize * 1024)
}

#[cfg(not(target_arch = "x86_64"))]
fn l2_bytes() -> Option<usize> {
    None
}
