//! Laying a kernel's parameters out in one buffer, as the driver takes them.

/// Parameters as C lays them out. The kernels' structures start with 8-byte fields and have no
/// padding at the end, so they can be packed field by field.
#[repr(C, align(8))]
pub(crate) struct Packed {
    pub(crate) bytes: [u8; 512],
    pub(crate) len: usize,
}

impl Packed {
    pub(crate) const EMPTY: Self = Self { bytes: [0; _], len: 0 };

    fn push<const N: usize>(&mut self, value: [u8; N]) {
        let start = self.len.next_multiple_of(N);
        self.len = start + N;
        self.bytes[start..self.len].copy_from_slice(&value);
    }
}

/// A value with the layout of a type in the kernels' sources.
pub(crate) trait Parameter {
    fn pack(&self, into: &mut Packed);
}

macro_rules! scalars {
    ($($type:ty as $passed:ty),+) => {$(
        impl Parameter for $type {
            fn pack(&self, into: &mut Packed) {
                into.push((*self as $passed).to_ne_bytes());
            }
        }
    )+};
}

scalars!(f32 as f32, f64 as f64, i64 as i64, usize as i64, bool as i64);

/// What can be passed as the kernels' `Index`, a signed 64-bit integer.
pub(crate) trait Index: Parameter {}

impl Index for i64 {}
impl Index for usize {}
impl Index for bool {}

impl<T: Parameter, const N: usize> Parameter for [T; N] {
    fn pack(&self, into: &mut Packed) {
        self.iter().for_each(|element| element.pack(into));
    }
}
