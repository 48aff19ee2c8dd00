//! Changing the type of elements.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::threads::in_pieces;
use doppio_signatures::elementwise::Cast;
use doppio_tensor::{DType, Scalar, bf16, f16, with_dtype};
use half::slice::HalfFloatSliceExt;

use super::loops::LIGHT;

register_function!(Cast, Cpu, cast);

const BLOCK: usize = 256;

/// A type that can be made from `W`.
trait CastFrom<W>: Scalar {
    fn cast(from: &[W], to: &mut [Self]);
}

macro_rules! casts {
    ($($wide:ty => |$x:ident| [$($target:ty: $value:expr),+];)+) => {$($(
        impl CastFrom<$wide> for $target {
            fn cast(from: &[$wide], to: &mut [Self]) {
                to.iter_mut().zip(from).for_each(|(y, &$x)| *y = $value);
            }
        }
    )+)+};
}

// Narrow types are widened first, which saves a loop for each pair of types. Floats reach narrow
// integers through `i32`, and so wrap as they do in C on common processors.
casts! {
    i32 => |x| [f32: x as f32, f64: x.into(), i32: x, i64: x.into(), bool: x != 0];
    i32 => |x| [f16: f16::from_f32(x as f32)];
    i32 => |x| [i8: x as i8, i16: x as i16, u8: x as u8, u16: x as u16];
    i64 => |x| [f32: x as f32, f64: x as f64, i32: x as i32, i64: x, bool: x != 0];
    i64 => |x| [f16: f16::from_f32(x as f32)];
    i64 => |x| [i8: x as i8, i16: x as i16, u8: x as u8, u16: x as u16];
    f32 => |x| [f32: x, f64: x.into(), i32: x as i32, i64: x as i64, bool: x != 0.0];
    f32 => |x| [i8: x as i32 as i8, i16: x as i32 as i16, u8: x as i32 as u8, u16: x as i32 as u16];
    f64 => |x| [f32: x as f32, f64: x, i32: x as i32, i64: x as i64, bool: x != 0.0];
    f64 => |x| [f16: f16::from_f64(x)];
    f64 => |x| [i8: x as i32 as i8, i16: x as i32 as i16, u8: x as i32 as u8, u16: x as i32 as u16];
    i32 => |x| [bf16: bf16::from_f64(x.into())];
    i64 => |x| [bf16: bf16::from_f64(x as f64)];
    f32 => |x| [bf16: bf16::from_f32(x)];
    f64 => |x| [bf16: bf16::from_f64(x)];
    bf16 => |x| [f32: x.to_f32()];
    bool => |x| [i32: x.into()];
    i8 => |x| [i32: x.into()];
    i16 => |x| [i32: x.into()];
    u8 => |x| [i32: x.into()];
    u16 => |x| [i32: x.into()];
}

impl CastFrom<f32> for f16 {
    fn cast(from: &[f32], to: &mut [Self]) {
        to.convert_from_f32_slice(from);
    }
}

impl CastFrom<f16> for f32 {
    fn cast(from: &[f16], to: &mut [Self]) {
        from.convert_to_f32_slice(to);
    }
}

/// Fills a block with the widened elements from a position on.
type Widen<'a, W> = &'a (dyn Fn(usize, &mut [W]) + Sync);

fn cast(signature: &Cast, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let x = &inputs[0];
    let y = &mut outputs[0];
    if signature.clip {
        let x = x.data::<f32>()?;
        let limit = f16::MAX.to_f32();
        let clip = |start, block: &mut [f32]| {
            block
                .iter_mut()
                .zip(&x[start..])
                .for_each(|(y, x): (_, &f32)| *y = x.clamp(-limit, limit));
        };
        return f32::narrow(&clip, y);
    }
    match x.dtype() {
        DType::F16 => through::<f16, f32>(x, y),
        DType::BF16 => through::<bf16, f32>(x, y),
        DType::F32 => through::<f32, f32>(x, y),
        DType::F64 => through::<f64, f64>(x, y),
        DType::I64 => through::<i64, i64>(x, y),
        integer => {
            with_dtype!(integer, T in [bool, i8, i16, i32, u8, u16] => through::<T, i32>(x, y))
        }
    }
}

fn through<T: Scalar, W: CastFrom<T> + Wide>(x: &BufferArg, y: &mut BufferMut) -> Result<()> {
    let x = x.data::<T>()?;
    W::narrow(&|start, block| W::cast(&x[start..][..block.len()], block), y)
}

/// A type that every other can be made from.
trait Wide: Scalar {
    fn narrow(widen: Widen<Self>, y: &mut BufferMut) -> Result<()>;
}

macro_rules! wide {
    ($($wide:ty),+) => {$(
        impl Wide for $wide {
            fn narrow(widen: Widen<Self>, y: &mut BufferMut) -> Result<()> {
                with_dtype!(y.dtype(), T in [f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, bool] => {
                    by_blocks(widen, y.data_mut::<T>()?);
                    Ok(())
                })
            }
        }
    )+};
}

wide!(f32, f64, i32, i64);

fn by_blocks<W: Scalar, T: CastFrom<W>>(widen: Widen<W>, y: &mut [T]) {
    in_pieces(y, LIGHT, |start, piece| {
        let mut block = [W::default(); BLOCK];
        for (y, start) in piece.chunks_mut(BLOCK).zip((start..).step_by(BLOCK)) {
            widen(start, &mut block[..y.len()]);
            T::cast(&block[..y.len()], y);
        }
    });
}
