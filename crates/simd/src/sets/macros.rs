//! Shorthand for methods that wrap intrinsics.

/// Defines methods that are one expression of intrinsics on registers.
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) -> $output:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $output {
            // SAFETY: `self` exists only on a processor that has these instructions, and an
            // expression that reads memory slices it to the length that it reads.
            unsafe { $body }
        }
    )*};
}

/// Implements binary operators by one intrinsic each.
macro_rules! operators {
    ($vector:ty: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;
            $crate::sets::macros::intrinsics! {
                fn $method(self, other: Self) -> Self = Self($intrinsic(self.0, other.0));
            }
        }
    )*};
}

pub(super) use {intrinsics, operators};
