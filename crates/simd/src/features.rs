//! What the processor can do, as a set of independent features.
//!
//! Processors do not form a ladder: one has VNNI without AVX-512, and another the reverse. So a
//! kernel asks for each feature that it can use.

use crate::once::OnceU32;

bitflags::bitflags! {
    /// Instruction sets and their extensions. An extension is present only with its set.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Features: u32 {
        /// AVX2, FMA, F16C and BMI1.
        const AVX2 = 1;
        /// Dot products of 8-bit and 16-bit integers, in the vectors of AVX2.
        const AVX_VNNI = 1 << 1;
        /// AVX-512 F, BW, DQ and VL, on top of [`Self::AVX2`].
        const AVX512 = 1 << 2;
        /// Dot products of 8-bit and 16-bit integers.
        const AVX512_VNNI = 1 << 3;
        /// The Advanced SIMD of AArch64.
        const NEON = 1 << 4;
        /// Dot products of 8-bit integers.
        const NEON_DOT_PRODUCT = 1 << 5;
    }
}

/// Each value of `DOPPIO_SIMD`, with the features that it allows.
const LIMITS: [(&str, Features); 4] = [
    ("avx512", Features::all()),
    ("avx2", Features::AVX2.union(Features::AVX_VNNI)),
    ("neon", Features::all()),
    ("portable", Features::empty()),
];

impl Features {
    /// What the processor has and `DOPPIO_SIMD` allows. It never changes, so data that is packed
    /// for it stays valid.
    #[inline]
    pub fn current() -> Self {
        static CURRENT: OnceU32 = OnceU32::new();
        let choose = || Self::detect().limited_to(read_limit().unwrap_or(Self::all())).bits();
        Self::from_bits_retain(CURRENT.get_or_init(choose))
    }

    /// A limit that names an instruction set of another architecture is ignored.
    fn limited_to(self, limit: Self) -> Self {
        if limit.is_empty() || limit.intersects(self) { self & limit } else { self }
    }

    /// All that the processor has.
    #[cfg(target_arch = "x86_64")]
    pub fn detect() -> Self {
        use std::arch::is_x86_feature_detected as has;
        let avx2 = has!("avx2") && has!("fma") && has!("f16c") && has!("bmi1");
        let avx512 =
            avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
        let mut features = Self::empty();
        features.set(Self::AVX2, avx2);
        features.set(Self::AVX_VNNI, avx2 && has!("avxvnni"));
        features.set(Self::AVX512, avx512);
        features.set(Self::AVX512_VNNI, avx512 && has!("avx512vnni"));
        features
    }

    /// All that the processor has.
    #[cfg(target_arch = "aarch64")]
    pub fn detect() -> Self {
        use std::arch::is_aarch64_feature_detected as has;
        let neon = has!("neon");
        let mut features = Self::empty();
        features.set(Self::NEON, neon);
        features.set(Self::NEON_DOT_PRODUCT, neon && has!("dotprod"));
        features
    }

    /// All that the processor has.
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    pub fn detect() -> Self {
        Self::empty()
    }
}

/// Says what is wrong with `DOPPIO_SIMD`, which otherwise counts as not set.
pub fn check_environment() -> Result<(), String> {
    read_limit().map(drop)
}

fn read_limit() -> Result<Features, String> {
    parse_limit(std::env::var_os("DOPPIO_SIMD").unwrap_or_default().to_string_lossy().trim())
}

fn parse_limit(text: &str) -> Result<Features, String> {
    match LIMITS.into_iter().find(|&(name, _)| name == text) {
        Some((_, limit)) => Ok(limit),
        None if text.is_empty() => Ok(Features::all()),
        None => {
            let names = LIMITS.map(|(name, _)| name).join(", ");
            Err(format!("DOPPIO_SIMD: expected one of {names}, found `{text}`"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Features, parse_limit};

    #[test]
    fn a_limit_removes_features_and_never_adds_one() {
        let laptop = Features::AVX2 | Features::AVX_VNNI;
        let server = laptop | Features::AVX512 | Features::AVX512_VNNI;
        let phone = Features::NEON | Features::NEON_DOT_PRODUCT;
        for (processor, limit, expected) in [
            (server, "", server),
            (server, "avx2", laptop),
            (server, "neon", server),
            (server, "portable", Features::empty()),
            (laptop, "avx512", laptop),
            (phone, "avx2", phone),
            (phone, "portable", Features::empty()),
        ] {
            assert_eq!(processor.limited_to(parse_limit(limit).unwrap()), expected, "{limit}");
        }
        assert!(parse_limit("sse").unwrap_err().contains("found `sse`"));
    }
}
