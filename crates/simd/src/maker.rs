//! Who made the processor, for the few costs that its features and caches do not tell.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

/// Whether this is one of Intel's cores with AVX-512, nearly all of which are Xeons. For each
/// multiply-add, they fetch from the shared cache at about half the pace of AMD's.
#[inline]
pub fn is_xeon() -> bool {
    const UNKNOWN: u8 = 2;
    // A lock could be inherited by a fork while it is held.
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
    if ANSWER.load(Relaxed) == UNKNOWN {
        ANSWER.store(ask_processor().into(), Relaxed);
    }
    ANSWER.load(Relaxed) == 1
}

#[cfg(target_arch = "x86_64")]
fn ask_processor() -> bool {
    let maker = std::arch::x86_64::__cpuid(0);
    let name = [maker.ebx, maker.edx, maker.ecx].map(u32::to_le_bytes);
    name.as_flattened() == b"GenuineIntel" && is_x86_feature_detected!("avx512f")
}

#[cfg(not(target_arch = "x86_64"))]
fn ask_processor() -> bool {
    false
}
