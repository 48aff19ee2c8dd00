//! Who made the processor, for the few costs that its features and caches do not tell.

use crate::once::OnceU32;

/// Whether this is one of Intel's cores with AVX-512, nearly all of which are Xeons. For each
/// multiply-add, they fetch from the shared cache at about half the pace of AMD's.
#[inline]
pub fn is_xeon() -> bool {
    static ANSWER: OnceU32 = OnceU32::new();
    ANSWER.get_or_init(|| ask_processor().into()) == 1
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
