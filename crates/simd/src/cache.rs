//! The processor's data caches: their sizes, which blocks are fitted to, and prefetching.
//!
//! The sizes come from `cpuid` on x86-64, or else from Linux's sysfs. They are limited to the range
//! in which the block sizes that follow from them make sense.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// How many bytes a cache line holds.
pub const LINE_BYTES: usize = 64;

/// How many `f32` a cache line holds.
pub const LINE_FLOATS: usize = LINE_BYTES / size_of::<f32>();

const KIB: usize = 1 << 10;

/// One level of the cache of a core.
struct Level {
    number: u32,
    /// In bytes, for a processor that does not say.
    usual: usize,
    limits: [usize; 2],
    /// Zero until it is first needed. A lock could be inherited by a fork while it is held.
    bytes: AtomicUsize,
}

static L1: Level =
    Level { number: 1, usual: 32 * KIB, limits: [32 * KIB, 64 * KIB], bytes: AtomicUsize::new(0) };
static L2: Level = Level {
    number: 2,
    usual: 512 * KIB,
    limits: [256 * KIB, 2048 * KIB],
    bytes: AtomicUsize::new(0),
};

/// How many `f32` the first-level data cache of one core holds.
#[inline]
pub fn l1_floats() -> usize {
    L1.bytes() / size_of::<f32>()
}

/// How many `f32` the second-level cache of one core holds.
#[inline]
pub fn l2_floats() -> usize {
    L2.bytes() / size_of::<f32>()
}

impl Level {
    #[inline]
    fn bytes(&self) -> usize {
        match self.bytes.load(Relaxed) {
            0 => self.measure(),
            bytes => bytes,
        }
    }

    /// The cores of a processor may differ, so the first answer stands for all threads.
    #[cold]
    fn measure(&self) -> usize {
        let reported = ask_processor(self.number).or_else(|| ask_linux(self.number));
        let bytes = reported.unwrap_or(self.usual).clamp(self.limits[0], self.limits[1]);
        self.bytes.compare_exchange(0, bytes, Relaxed, Relaxed).err().unwrap_or(bytes)
    }
}

/// Intel leaves the field for the first level zero.
#[cfg(target_arch = "x86_64")]
fn ask_processor(level: u32) -> Option<usize> {
    use std::arch::x86_64::__cpuid;
    const EXTENDED_LEAVES: u32 = 0x8000_0000;
    const L1_LEAF: u32 = 0x8000_0005;
    const L2_LEAF: u32 = 0x8000_0006;
    if __cpuid(EXTENDED_LEAVES).eax < L2_LEAF {
        return None;
    }
    let kibibytes =
        if level == 1 { __cpuid(L1_LEAF).ecx >> 24 } else { __cpuid(L2_LEAF).ecx >> 16 };
    (kibibytes > 0).then_some(kibibytes as usize * KIB)
}

#[cfg(not(target_arch = "x86_64"))]
fn ask_processor(_level: u32) -> Option<usize> {
    None
}

fn ask_linux(level: u32) -> Option<usize> {
    let read = |index: usize, name: &str| {
        let path = format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}");
        Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
    };
    let index = (0..4).find(|&index| {
        read(index, "level") == Some(level.to_string())
            && read(index, "type").is_some_and(|kind| kind != "Instruction")
    })?;
    read(index, "size")?.strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(KIB)
}

/// Asks for the cache line at `address`, which need not be valid.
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
