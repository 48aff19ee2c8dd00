//! The sizes of the processor's data caches, which blocks are fitted to.
//!
//! The sizes come from `cpuid` on x86-64, or else from Linux's sysfs. They are limited to the range
//! in which the block sizes that follow from them make sense.

use crate::once::OnceU32;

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
    bytes: OnceU32,
}

static L1: Level =
    Level { number: 1, usual: 32 * KIB, limits: [32 * KIB, 64 * KIB], bytes: OnceU32::new() };
static L2: Level =
    Level { number: 2, usual: 512 * KIB, limits: [256 * KIB, 2048 * KIB], bytes: OnceU32::new() };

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

/// Rounds a count of floats up to an odd number of cache lines. Rows that lie so far apart spread
/// over all the sets of a cache, where a power of two would have them compete for a few.
#[inline]
pub fn odd_lines(floats: usize) -> usize {
    (floats.div_ceil(LINE_FLOATS) | 1) * LINE_FLOATS
}

impl Level {
    #[inline]
    fn bytes(&self) -> usize {
        self.bytes.get_or_init(|| self.measure() as u32) as usize
    }

    fn measure(&self) -> usize {
        let reported = ask_processor(self.number).or_else(|| ask_linux(self.number));
        reported.unwrap_or(self.usual).clamp(self.limits[0], self.limits[1])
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
