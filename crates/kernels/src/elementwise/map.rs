//! The one loop behind every elementwise kernel, and the macro that defines a kernel by its formula.

use doppio_simd::{Floats, Simd};

/// Where the elements of an operand are.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a, T = f32> {
    /// One for each output element.
    Slice(&'a [T]),
    /// The same for all.
    Scalar(T),
    /// In the output, which overwrites them.
    Output,
}

impl<T: Copy> Operand<'_, T> {
    /// The operand for the output elements from `start` on.
    #[inline]
    #[must_use]
    pub fn skip(self, start: usize) -> Self {
        if let Self::Slice(values) = self { Self::Slice(&values[start..]) } else { self }
    }

    /// The element at `index`, where the output holds `old`.
    #[inline]
    pub fn at(self, index: usize, old: T) -> T {
        match self {
            Self::Slice(values) => values[index],
            Self::Scalar(value) => value,
            Self::Output => old,
        }
    }
}

/// Sets each vector of `output` to `compute` of the operands' vectors.
#[inline(always)]
pub(super) fn map<S: Simd, const N: usize>(
    s: S,
    operands: &[Operand; N],
    output: &mut [f32],
    compute: impl Fn([S::F32; N]) -> S::F32,
) {
    let len = output.len();
    let to = output.as_mut_ptr();
    let mut sources = [None; N];
    let mut vectors = [s.zero(); N];
    for i in 0..N {
        match operands[i] {
            Operand::Slice(values) => sources[i] = Some(values[..len].as_ptr()),
            Operand::Scalar(value) => vectors[i] = s.splat(value),
            Operand::Output => sources[i] = Some(to.cast_const()),
        }
    }
    let mut start = 0;
    while start < len {
        let count = S::LANES.min(len - start);
        for i in 0..N {
            if let Some(from) = sources[i] {
                // SAFETY: every source has `len` elements, and `start + count <= len`.
                vectors[i] = unsafe { s.read_up_to(from.add(start), count) };
            }
        }
        // SAFETY: so has the output, which is borrowed mutably.
        unsafe { compute(vectors).write_up_to(to.add(start), count) };
        start += S::LANES;
    }
}

/// Defines `fn name(operands, output, settings..)` for each formula on vectors. The name before
/// the colon is the instruction set.
macro_rules! kernels {
    ($s:ident: $(
        $(#[$doc:meta])+ $name:ident([$($operand:ident),+] $(, $setting:ident)*) = $formula:expr;
    )+) => {$(
        $(#[$doc])+
        pub fn $name(
            operands: &[super::map::Operand; [$(stringify!($operand)),+].len()],
            output: &mut [f32],
            $($setting: f32),*
        ) {
            doppio_simd::dispatch!(|$s| super::map::map(
                $s,
                operands,
                output,
                #[inline(always)]
                |[$($operand),+]| {
                    $(let $setting = $s.splat($setting);)*
                    $formula
                }
            ));
        }
    )+};
}

pub(super) use kernels;
