//! Zeroing elements at random.

use anyhow::{Result, ensure};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use super::{FLOAT, keys};

/// `x → y, mask`. A bound function numbers the elements of all its calls in one sequence of draws.
pub struct Dropout {
    pub seed: u64,
    /// A draw below this drops its element.
    pub threshold: u32,
    /// The factor for the elements that stay.
    pub scale: f32,
}

/// `dy, mask → dx`.
pub struct DropoutGrad {
    pub scale: f32,
}

register_signature! {
    /// `x → y, mask`: zeroes elements at random, and divides the others by `1 - ratio`.
    Dropout = Dropout::new, outputs: 2, keys: keys::DROPOUT,
        keys: [("seed", "Chooses the masks. Default: 0.")], pure: false, in_place: [(0, 0)];
    /// `dy, mask → dx` of `Dropout`.
    DropoutGrad = |keys| Ok(DropoutGrad { scale: Dropout::new(keys)?.scale }),
        inputs: 2, keys: keys::DROPOUT, in_place: [(0, 0)];
}

impl Dropout {
    fn new(keys: &FuncConfig) -> Result<Self> {
        let ratio = keys.get_or("ratio", 0.5f32)?;
        ensure!(
            (0.0..1.0).contains(&ratio),
            "`ratio`: expected at least 0 and below 1, found {ratio}"
        );
        let seed = keys.get_or("seed", 0i64)?.cast_unsigned();
        Ok(Self { seed, threshold: (ratio * 2f32.powi(32)) as u32, scale: 1.0 / (1.0 - ratio) })
    }

    /// Whether the draw with this number keeps its element. It is that term of SplitMix64, so the
    /// masks are the same on any device and any number of threads.
    #[inline]
    pub fn keeps(&self, draw: u64) -> bool {
        let state =
            self.seed.wrapping_add(draw.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed >> 32) as u32 >= self.threshold
    }
}

impl Signature for Dropout {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(FLOAT)?;
        outputs.set_like(0, &inputs[0]);
        outputs.set(1, DType::Bool, inputs[0].shape());
        outputs.keep_sequences(0, 0);
        Ok(())
    }
}

impl Signature for DropoutGrad {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(FLOAT)?;
        inputs[1].expect_dtype(&[DType::Bool])?;
        inputs[1].expect_len(inputs[0].len())?;
        outputs.set_like(0, &inputs[0]);
        Ok(())
    }
}
