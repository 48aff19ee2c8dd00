//! Changing the type of elements.

use anyhow::{Context, Result};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_symbolic::Fact;
use doppio_tensor::DType::{self, BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16};

use super::keys;

const CASTABLE: &[DType] = &[F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, Bool];

/// `x → y`. Floats become integers by rounding towards 0, and integers that do not fit wrap.
pub struct Cast {
    from: &'static [DType],
    pub to: DType,
    /// Whether to limit values to the finite range of `float16` first.
    pub clip: bool,
}

register_signature! {
    /// `x → y`: converts numbers to another type. Floats become integers by rounding towards 0.
    Cast = Cast::new, keys: [("to", "NumPy's name for the type of the result.")];
    /// `x → y`: rounds `float32` to `float16`.
    FloatToHalf = |keys| Ok(Cast { from: &[F32], to: F16, clip: keys.get_or("clip", false)? }),
        keys: keys::HALF;
    /// `x → y`: widens `float16` to `float32`.
    HalfToFloat = |_| Ok(Cast { from: &[F16], to: F32, clip: false });
}

impl Cast {
    fn new(keys: &FuncConfig) -> Result<Self> {
        let name: String = keys.get("to")?;
        let to =
            DType::from_name(&name).with_context(|| format!("`to`: there is no type {name:?}"))?;
        to.check_one_of(CASTABLE).context("`to`")?;
        Ok(Self { from: CASTABLE, to, clip: false })
    }
}

impl Signature for Cast {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(self.from)?;
        outputs.set(0, self.to, inputs[0].shape());
        outputs.keep_sequences(0, 0);
        Ok(())
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let elements = inputs[0].elements.clone().filter(|_| self.to == I64);
        Some(Fact { elements, ..inputs[0].retyped(self.to) })
    }
}
