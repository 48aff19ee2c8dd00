//! The choice of an instruction set at run time.

use crate::features::Features;
#[cfg(target_arch = "aarch64")]
use crate::sets::neon::Neon;
use crate::sets::portable::Portable;
#[cfg(target_arch = "x86_64")]
use crate::sets::{avx2::Avx2, avx512::Avx512};
use crate::vector::InstructionSet;

/// An instruction set that this processor has. Each variant holds its [`Simd`](crate::Simd).
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    /// [`InstructionSet::Avx512`].
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    /// [`InstructionSet::Avx2`].
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    /// [`InstructionSet::Neon`].
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
    /// [`InstructionSet::Portable`].
    Portable(Portable<4>),
    /// [`InstructionSet::StandIn`].
    #[cfg(feature = "testing")]
    StandIn(Portable<16>),
}

#[cfg(feature = "testing")]
thread_local!(static FORCED: std::cell::Cell<Option<Isa>> = const { std::cell::Cell::new(None) });

impl Isa {
    /// The widest instruction set among the [current features](Features::current).
    #[inline]
    pub fn current() -> Self {
        #[cfg(feature = "testing")]
        if let Some(isa) = FORCED.get() {
            return isa;
        }
        // SAFETY: the current features were detected.
        unsafe { Self::widest(Features::current()) }
    }

    /// # Safety
    /// The processor has the features.
    #[inline]
    unsafe fn widest(features: Features) -> Self {
        match features {
            // SAFETY: the caller vouches for the feature.
            #[cfg(target_arch = "x86_64")]
            _ if features.contains(Features::AVX512) => Self::Avx512(unsafe { Avx512::assume() }),
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            _ if features.contains(Features::AVX2) => Self::Avx2(unsafe { Avx2::assume() }),
            // SAFETY: as above.
            #[cfg(target_arch = "aarch64")]
            _ if features.contains(Features::NEON) => Self::Neon(unsafe { Neon::assume() }),
            _ => Self::Portable(Portable),
        }
    }

    /// Which instruction set this is.
    #[inline]
    pub fn set(self) -> InstructionSet {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => InstructionSet::Avx512,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => InstructionSet::Avx2,
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => InstructionSet::Neon,
            Self::Portable(_) => InstructionSet::Portable,
            #[cfg(feature = "testing")]
            Self::StandIn(_) => InstructionSet::StandIn,
        }
    }

    /// Every instruction set that this machine can run or imitate, for tests.
    pub fn available() -> Vec<Self> {
        let detected = Features::detect();
        let subsets = [detected, detected - Features::AVX512, Features::empty()];
        // SAFETY: these are subsets of what the processor has.
        let mut all = Vec::from(subsets.map(|features| unsafe { Self::widest(features) }));
        all.dedup_by_key(|isa| isa.set());
        #[cfg(feature = "testing")]
        all.push(Self::StandIn(Portable));
        all
    }

    /// Makes this thread use `isa`, or with `None` the usual choice again.
    #[cfg(feature = "testing")]
    pub fn force(isa: Option<Self>) {
        FORCED.set(isa);
    }
}

/// The name of the instruction set in use: `avx512`, `avx2`, `neon` or `portable`.
pub fn instruction_set() -> &'static str {
    match Isa::current().set() {
        InstructionSet::Avx512 => "avx512",
        InstructionSet::Avx2 => "avx2",
        InstructionSet::Neon => "neon",
        InstructionSet::Portable => "portable",
        InstructionSet::StandIn => "the stand-in for avx512",
    }
}

/// `dispatch!(|s| kernel(s, ..))` evaluates the expression with `s` bound to the current
/// instruction set, in a function compiled for it.
#[macro_export]
macro_rules! dispatch {
    (|$s:ident| $kernel:expr) => {
        $crate::with_simd!($crate::Isa::current(), |$s| $crate::outlined!($s, $kernel))
    };
}

/// `with_simd!(isa, |s| expression)` evaluates the expression with `s` bound to the [`Simd`] in an
/// [`Isa`]. It suits code that only plans, and leaves the vectors to [`outlined!`] loops.
///
/// [`Simd`]: crate::Simd
/// [`outlined!`]: crate::outlined
#[macro_export]
macro_rules! with_simd {
    ($isa:expr, |$s:ident| $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512($s) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2($s) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon($s) => $body,
            $crate::Isa::Portable($s) => $body,
            #[allow(unreachable_patterns, reason = "only tests have a stand-in")]
            other => $crate::with_stand_in!(other, |$s| $body),
        }
    };
}

// A `cfg` inside an exported macro would test the features of the crate that calls it.
#[cfg(feature = "testing")]
#[doc(hidden)]
#[macro_export]
macro_rules! with_stand_in {
    ($isa:expr, |$s:ident| $body:expr) => {{
        let $crate::Isa::StandIn($s) = $isa else { unreachable!() };
        $body
    }};
}

#[cfg(not(feature = "testing"))]
#[doc(hidden)]
#[macro_export]
macro_rules! with_stand_in {
    ($isa:expr, |$s:ident| $body:expr) => {{
        let _ = $isa;
        unreachable!()
    }};
}

/// `outlined!(s, expression)` evaluates the expression in a function of its own, compiled for `s`.
/// That gives an inner loop all the registers, and keeps the caller quick to compile.
#[macro_export]
macro_rules! outlined {
    ($s:expr, $kernel:expr) => {
        $crate::Simd::vectorize(
            $s,
            #[inline(always)]
            || $kernel,
        )
    };
}
