//! Element types, at run time and at compile time.

use std::fmt;

use half::{bf16, f16};

use crate::storage::Storage;

/// An element of a string tensor. Caffe2's strings are bytes, not always UTF-8.
pub type ByteString = Vec<u8>;

/// A Rust type that a tensor can hold.
pub trait Element:
    sealed::Stored + Clone + Default + PartialEq + fmt::Debug + Send + Sync + 'static
{
    /// The run-time name of this type.
    const DTYPE: DType;
}

/// An [`Element`] that is plain bytes: every one but [`ByteString`].
pub trait Scalar:
    Element + Copy + PartialOrd + bytemuck::NoUninit + bytemuck::CheckedBitPattern
{
}

mod sealed {
    use super::Storage;

    pub trait Stored: Sized {
        fn stored(storage: &Storage, len: usize) -> Option<&[Self]>;
        fn stored_mut(storage: &mut Storage, len: usize) -> Option<&mut [Self]>;
        fn as_bytes(values: &[Self]) -> Option<&[u8]>;
    }
}

macro_rules! dtypes {
    (
        scalars: $($variant:ident($scalar:ty) = $name:literal),+;
        encoded: $(#[doc = $doc:literal] $code:ident($size:literal) = $code_name:literal),+;
    ) => {
        /// The type of a tensor's elements. It prints under NumPy's name.
        ///
        /// The types after `String` have no [`Element`], and are reached through
        /// [`Tensor::bytes`](crate::Tensor::bytes). One of fewer than eight bits takes the low bits
        /// of a whole byte.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("Elements of type `", stringify!($scalar), "`.")] $variant,)*
            /// Elements of type [`ByteString`].
            String,
            $(#[doc = $doc] $code,)+
        }

        impl DType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$variant,)* Self::String, $(Self::$code,)+];

            /// The bytes that one element takes, not counting a string's contents.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$scalar>(),)*
                    Self::String => size_of::<ByteString>(),
                    $(Self::$code => $size,)+
                }
            }

            /// NumPy's name for the type, or `string`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::String => "string",
                    $(Self::$code => $code_name,)+
                }
            }

            /// Whether some [`Element`] stands for it.
            #[doc(hidden)]
            pub const fn has_element(self) -> bool {
                !matches!(self, $(Self::$code)|+)
            }
        }

        $(
            impl Element for $scalar {
                const DTYPE: DType = DType::$variant;
            }

            impl Scalar for $scalar {}

            impl sealed::Stored for $scalar {
                #[inline]
                fn stored(storage: &Storage, len: usize) -> Option<&[Self]> {
                    bytemuck::checked::try_cast_slice(&storage.host()?[..len * size_of::<Self>()]).ok()
                }

                #[inline]
                fn stored_mut(storage: &mut Storage, len: usize) -> Option<&mut [Self]> {
                    let bytes = &mut storage.host_mut()?[..len * size_of::<Self>()];
                    bytemuck::checked::try_cast_slice_mut(bytes).ok()
                }

                fn as_bytes(values: &[Self]) -> Option<&[u8]> {
                    Some(bytemuck::cast_slice(values))
                }
            }
        )*
    };
}

dtypes! {
    scalars:
    F16(f16) = "float16",
    F32(f32) = "float32",
    F64(f64) = "float64",
    I8(i8) = "int8",
    I16(i16) = "int16",
    I32(i32) = "int32",
    I64(i64) = "int64",
    U8(u8) = "uint8",
    U16(u16) = "uint16",
    U32(u32) = "uint32",
    U64(u64) = "uint64",
    Bool(bool) = "bool",
    BF16(bf16) = "bfloat16";

    encoded:
    /// Two `f32`: the real and the imaginary part.
    Complex64(8) = "complex64",
    /// Two `f64`: the real and the imaginary part.
    Complex128(16) = "complex128",
    /// A float with 4 exponent and 3 fraction bits, and no infinity.
    F8E4M3Fn(1) = "float8_e4m3fn",
    /// Like `F8E4M3Fn`, with one NaN in the place of negative zero.
    F8E4M3Fnuz(1) = "float8_e4m3fnuz",
    /// A float with 5 exponent and 2 fraction bits.
    F8E5M2(1) = "float8_e5m2",
    /// Like `F8E5M2`, with no infinity, and one NaN in the place of negative zero.
    F8E5M2Fnuz(1) = "float8_e5m2fnuz",
    /// A power of two, or NaN.
    F8E8M0(1) = "float8_e8m0fnu",
    /// A finite float with 2 exponent and 3 fraction bits.
    F6E2M3(1) = "float6_e2m3fn",
    /// A finite float with 3 exponent and 2 fraction bits.
    F6E3M2(1) = "float6_e3m2fn",
    /// A finite float with 2 exponent bits and 1 fraction bit.
    F4E2M1(1) = "float4_e2m1fn",
    /// An integer from -8 to 7.
    I4(1) = "int4",
    /// An integer from 0 to 15.
    U4(1) = "uint4",
    /// An integer from -2 to 1.
    I2(1) = "int2",
    /// An integer from 0 to 3.
    U2(1) = "uint2";
}

impl Element for ByteString {
    const DTYPE: DType = DType::String;
}

impl sealed::Stored for ByteString {
    fn stored(storage: &Storage, len: usize) -> Option<&[Self]> {
        storage.strings()?.get(..len)
    }

    fn stored_mut(storage: &mut Storage, len: usize) -> Option<&mut [Self]> {
        storage.strings_mut()?.get_mut(..len)
    }

    fn as_bytes(_: &[Self]) -> Option<&[u8]> {
        None
    }
}

/// The bytes of any elements but strings.
pub fn bytes_of<T: Element>(values: &[T]) -> Option<&[u8]> {
    T::as_bytes(values)
}

impl DType {
    /// The type with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Fails unless this is one of the `expected` types.
    #[inline]
    pub fn check_one_of(self, expected: &[Self]) -> Result<(), TypeMismatch> {
        if expected.contains(&self) { Ok(()) } else { Err(TypeMismatch::new(expected, self)) }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Elements were not of a type that could be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeMismatch {
    expected: Vec<DType>,
    found: DType,
}

impl TypeMismatch {
    /// One of `expected` was needed, but `found` was given.
    #[cold]
    pub fn new(expected: &[DType], found: DType) -> Self {
        Self { expected: expected.to_vec(), found }
    }

    /// The types that would have done.
    pub fn expected(&self) -> &[DType] {
        &self.expected
    }

    /// The type that was given.
    pub fn found(&self) -> DType {
        self.found
    }
}

impl fmt::Display for TypeMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.expected.iter().map(|dtype| dtype.name()).collect();
        write!(f, "expected {}, found {}", names.join(" or "), self.found)?;
        if self.found == DType::F64 && self.expected.contains(&DType::F32) {
            f.write_str(" (NumPy's default; cast it with `.astype(numpy.float32)`)")?;
        }
        Ok(())
    }
}

impl std::error::Error for TypeMismatch {}

/// Evaluates an expression with `T` bound to the Rust type of a run-time [`DType`].
///
/// The expression gives an `anyhow::Result`; a type outside the list gives a [`TypeMismatch`].
/// The list may also be `scalars` for NumPy's numbers and `bool`, or `all` to include strings. These
/// two never grow, so an expression that compiles for them keeps compiling. `every` is each
/// [`Element`] of this version, which adds [`bf16`](crate::bf16).
///
/// ```
/// use doppio_tensor::{Tensor, with_dtype};
///
/// let tensor = Tensor::from_slice(&[2], &[3i64, 4])?;
/// let text = with_dtype!(tensor.dtype(), T in [i32, i64] => {
///     anyhow::Ok(format!("{:?}", tensor.data::<T>()?))
/// })?;
/// assert_eq!(text, "[3, 4]");
/// # anyhow::Ok(())
/// ```
#[macro_export]
macro_rules! with_dtype {
    ($dtype:expr, $T:ident in scalars => $body:expr) => {
        $crate::with_dtype!($dtype, $T in [
            f32, f64, $crate::f16, i8, i16, i32, i64, u8, u16, u32, u64, bool
        ] => $body)
    };
    ($dtype:expr, $T:ident in all => $body:expr) => {
        $crate::with_dtype!($dtype, $T in [
            f32, f64, $crate::f16, i8, i16, i32, i64, u8, u16, u32, u64, bool, $crate::ByteString
        ] => $body)
    };
    ($dtype:expr, $T:ident in every => $body:expr) => {
        $crate::with_dtype!($dtype, $T in [
            f32, f64, $crate::f16, $crate::bf16, i8, i16, i32, i64, u8, u16, u32, u64, bool,
            $crate::ByteString
        ] => $body)
    };
    ($dtype:expr, $T:ident in [$($element:ty),+] => $body:expr) => {
        match $dtype {
            $(dtype if dtype == <$element as $crate::Element>::DTYPE => {
                type $T = $element;
                $body
            })+
            found => {
                let expected = [$(<$element as $crate::Element>::DTYPE),+];
                Err($crate::TypeMismatch::new(&expected, found).into())
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_dispatches_to_its_rust_type() {
        for &dtype in DType::ALL {
            let size = with_dtype!(dtype, T in every => anyhow::Ok(size_of::<T>()));
            assert_eq!(size.ok(), dtype.has_element().then_some(dtype.size()));
            assert_eq!(DType::from_name(dtype.name()), Some(dtype));
        }
    }

    #[test]
    fn only_float64_gets_the_hint_to_cast() {
        let message = |found: DType| found.check_one_of(&[DType::F32]).unwrap_err().to_string();
        assert!(message(DType::F64).contains("astype(numpy.float32)"));
        let mismatch = DType::I32.check_one_of(&[DType::F32]).unwrap_err();
        assert_eq!((mismatch.expected(), mismatch.found()), (&[DType::F32][..], DType::I32));
        assert_eq!(message(DType::I32), "expected float32, found int32");
    }
}
