//! The choice of an instruction set at run time.

#[cfg(target_arch = "aarch64")]
use super::neon::Neon;
use super::portable::Portable;
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512};
use crate::once::OnceNumber;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
    /// Plain Rust, with the lanes and tiles of NEON.
    Portable(Portable<4>),
    /// Plain Rust, with the lanes and tiles of AVX-512, so that any machine can test those.
    #[cfg(test)]
    Wide(Portable<16>),
}

#[cfg(test)]
thread_local!(static FORCED: std::cell::Cell<Option<Isa>> = const { std::cell::Cell::new(None) });

impl Isa {
    /// The best instruction set, or the one that `DOPPIO_SIMD` names. It never changes, so data
    /// packed for it stays valid.
    #[inline]
    pub(crate) fn current() -> Self {
        static CHOSEN: OnceNumber = OnceNumber::new();
        #[cfg(test)]
        if let Some(isa) = FORCED.get() {
            return isa;
        }
        match CHOSEN.get_or_init(Self::choose) {
            // SAFETY: the number is that of an instruction set that was detected.
            #[cfg(target_arch = "x86_64")]
            4 => Self::Avx512(unsafe { Avx512::assume() }),
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            3 => Self::Avx2(unsafe { Avx2::assume() }),
            #[cfg(target_arch = "aarch64")]
            2 => Neon::detect().map_or(Self::Portable(Portable), Self::Neon),
            _ => Self::Portable(Portable),
        }
    }

    fn choose() -> usize {
        let available = Self::available();
        let wanted = crate::environment::instruction_set();
        let named = available.iter().find(|isa| wanted == Ok(Some(isa.name())));
        match named.unwrap_or(&available[0]).name() {
            "avx512" => 4,
            "avx2" => 3,
            "neon" => 2,
            _ => 1,
        }
    }

    /// Best first.
    fn available() -> Vec<Self> {
        let candidates = [
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            Neon::detect().map(Self::Neon),
            Some(Self::Portable(Portable)),
            #[cfg(test)]
            Some(Self::Wide(Portable)),
        ];
        candidates.into_iter().flatten().collect()
    }

    fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            Self::Portable(_) => "portable",
            #[cfg(test)]
            Self::Wide(_) => "wide",
        }
    }

    /// Makes this thread, and the parallel tasks that it starts, use `self`.
    #[cfg(test)]
    pub(crate) fn force(self) {
        FORCED.set(Some(self));
    }
}

/// The name of the instruction set in use: `avx512`, `avx2`, `neon` or `portable`.
pub fn instruction_set() -> &'static str {
    Isa::current().name()
}

/// Runs `test` once with each instruction set that this machine can run or imitate.
#[cfg(test)]
pub(crate) fn for_each_isa(mut test: impl FnMut()) {
    for isa in Isa::available() {
        isa.force();
        test();
    }
    FORCED.set(None);
}

/// `dispatch!(|s| kernel(s, ..))` evaluates the expression with `s` bound to the current
/// instruction set, in a function compiled for it.
macro_rules! dispatch {
    (|$s:ident| $kernel:expr) => {
        match $crate::simd::Isa::current() {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512($s) => $crate::simd::outlined!($s, $kernel),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2($s) => $crate::simd::outlined!($s, $kernel),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon($s) => $crate::simd::outlined!($s, $kernel),
            $crate::simd::Isa::Portable($s) => $crate::simd::outlined!($s, $kernel),
            #[cfg(test)]
            $crate::simd::Isa::Wide($s) => $crate::simd::outlined!($s, $kernel),
        }
    };
}

/// `outlined!(s, expression)` evaluates the expression in a function of its own, compiled for `s`.
/// That gives an inner loop all the registers, and keeps the caller quick to compile.
macro_rules! outlined {
    ($s:expr, $kernel:expr) => {
        $crate::simd::Simd::vectorize(
            $s,
            #[inline(always)]
            || $kernel,
        )
    };
}

pub(crate) use {dispatch, outlined};
