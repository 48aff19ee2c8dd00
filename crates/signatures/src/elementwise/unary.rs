//! Functions of one tensor.

use anyhow::{Result, ensure};
use doppio_function_registry::__private::Properties;
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_symbolic::Fact;
use doppio_tensor::DType;

use super::{FLOAT, FLOATS, NUMBERS, keys};
use crate::floats::expect_elements;

/// `x → y`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Abs,
    Ceil,
    Clip { min: f32, max: f32 },
    Cube,
    Elu { alpha: f32 },
    Erf,
    Exp,
    Floor,
    Gelu { fast: bool },
    HardSigmoid { alpha: f32, beta: f32 },
    LeakyRelu { alpha: f32 },
    Log,
    Log1p,
    Logit { eps: f32 },
    Negative,
    Pow { exponent: f32 },
    Reciprocal,
    Relu,
    Rsqrt,
    Scale { scale: f32 },
    Selu { alpha: f32, scale: f32 },
    Sigmoid,
    Sign,
    Softplus,
    Softsign,
    Sqr,
    Sqrt,
    Swish,
    Tanh,
    ThresholdedRelu { alpha: f32 },
}

/// The gradient of a [`Unary`], from `dy` and one tensor of the forward call.
pub struct UnaryGradient {
    pub of: Unary,
    /// The index of the input that is `x` or `y`, whichever comes first in its documentation.
    pub forward: usize,
    /// The index of the input that is `dy`.
    pub dy: usize,
}

/// Registers each function with its keys, and any gradient with the names of that one's inputs and
/// any further options.
///
/// A gradient that is not declared in place gives `dx` the shape of the forward tensor, even in the
/// blob of a `dy` that has another.
macro_rules! functions {
    ($(#[doc = $doc:literal] $name:ident($keys:ident) = $parse:expr
        $(, gradient: $gradient:ident $inputs:tt $({ $($options:tt)+ })?)?;)+) => {$(
        register_signature! {
            #[doc = concat!(" `x → y`:", $doc)]
            $name = $parse, keys: keys::$keys, in_place: [(0, 0)];
        }
        functions!(@gradient $name $keys [$parse] $($gradient $inputs $($($options)+)?)?);
    )+};
    (@gradient $name:ident $keys:ident [$parse:expr]) => {};
    (@gradient $name:ident $keys:ident [$parse:expr] $gradient:ident ($($input:ident),+)
        $($key:ident : $value:expr),*) => {
        register_signature! {
            #[doc = concat!(" `", stringify!($($input),+), " → dx` of `", stringify!($name), "`.")]
            $gradient = |config| UnaryGradient::new($parse, config, &[$(stringify!($input)),+]),
                inputs: [$(stringify!($input)),+].len(), keys: keys::$keys $(, $key: $value)*;
        }
    };
}

functions! {
    /// The magnitude.
    Abs(NONE) = |_| Ok(Unary::Abs), gradient: AbsGradient(x, dy);
    /// Rounds up.
    Ceil(NONE) = |_| Ok(Unary::Ceil);
    /// Limits each element to `[min, max]`.
    Clip(CLIP) = clip, gradient: ClipGradient(y, dy);
    /// `x³`.
    Cube(NONE) = |_| Ok(Unary::Cube), gradient: CubeGradient(dy, x);
    /// `x` from 0 on, and `alpha (eˣ - 1)` below.
    Elu(ELU) = |keys| Ok(Unary::Elu { alpha: keys.get_or("alpha", 1.0)? }),
        gradient: EluGradient(y, dy) { in_place: [(1, 0)] };
    /// The error function.
    Erf(NONE) = |_| Ok(Unary::Erf), gradient: ErfGradient(x, dy);
    /// `eˣ`.
    Exp(NONE) = |_| Ok(Unary::Exp);
    /// Rounds down.
    Floor(NONE) = |_| Ok(Unary::Floor);
    /// `x` times the probability that a standard normal variable is below it.
    Gelu(GELU) = |keys| Ok(Unary::Gelu { fast: keys.get_or("fast_gelu", false)? }),
        gradient: GeluGradient(dy, x);
    /// `alpha x + beta`, limited to `[0, 1]`.
    HardSigmoid(HARD_SIGMOID) = hard_sigmoid,
        gradient: HardSigmoidGradient(y, dy) { in_place: [(1, 0)] };
    /// `x` from 0 on, and `alpha x` below.
    LeakyRelu(LEAKY_RELU) = |keys| Ok(Unary::LeakyRelu { alpha: keys.get_or("alpha", 0.01)? }),
        gradient: LeakyReluGradient(y, dy);
    /// The natural logarithm.
    Log(NONE) = |_| Ok(Unary::Log);
    /// `ln(1 + x)`.
    Log1p(NONE) = |_| Ok(Unary::Log1p), gradient: Log1pGradient(x, dy);
    /// `ln(x / (1 - x))`.
    Logit(LOGIT) = logit, gradient: LogitGradient(x, dy);
    /// `-x`.
    Negative(NONE) = |_| Ok(Unary::Negative);
    /// `x` to a fixed power.
    PowScalar(POW) = |keys| Ok(Unary::Pow { exponent: keys.get("exponent")? });
    /// `1 / x`.
    Reciprocal(NONE) = |_| Ok(Unary::Reciprocal),
        gradient: ReciprocalGradient(y, dy) { in_place: [(1, 0)] };
    /// `max(x, 0)`.
    Relu(NONE) = |_| Ok(Unary::Relu), gradient: ReluGradient(y, dy) { in_place: [(1, 0)] };
    /// Limits each element to `[0, n]`.
    ReluN(RELU_N) = relu_n, gradient: ReluNGradient(y, dy) { in_place: [(1, 0)] };
    /// `1 / √x`.
    Rsqrt(NONE) = |_| Ok(Unary::Rsqrt), gradient: RsqrtGradient(dy, y);
    /// `scale x`.
    Scale(SCALE) = |keys| Ok(Unary::Scale { scale: keys.get_or("scale", 1.0)? });
    /// `scale x` from 0 on, and `scale alpha (eˣ - 1)` below.
    Selu(SELU) = selu, gradient: SeluGradient(y, dy);
    /// `1 / (1 + e⁻ˣ)`.
    Sigmoid(NONE) = |_| Ok(Unary::Sigmoid), gradient: SigmoidGradient(y, dy) { in_place: [(1, 0)] };
    /// -1, 0 or 1. NaN gives 0.
    Sign(NONE) = |_| Ok(Unary::Sign);
    /// `ln(1 + eˣ)`.
    Softplus(NONE) = |_| Ok(Unary::Softplus), gradient: SoftplusGradient(y, dy);
    /// `x / (1 + |x|)`.
    Softsign(NONE) = |_| Ok(Unary::Softsign), gradient: SoftsignGradient(x, dy);
    /// `x²`.
    Sqr(NONE) = |_| Ok(Unary::Sqr);
    /// `√x`.
    Sqrt(NONE) = |_| Ok(Unary::Sqrt);
    /// `x / (1 + e⁻ˣ)`.
    Swish(NONE) = |_| Ok(Unary::Swish), gradient: SwishGradient(x, y, dy);
    /// The hyperbolic tangent.
    Tanh(NONE) = |_| Ok(Unary::Tanh), gradient: TanhGradient(y, dy) { in_place: [(1, 0)] };
    /// `x` above `alpha`, and 0 elsewhere.
    ThresholdedRelu(THRESHOLDED_RELU) =
        |keys| Ok(Unary::ThresholdedRelu { alpha: keys.get_or("alpha", 1.0)? }),
        gradient: ThresholdedReluGradient(y, dy);
}

fn clip(keys: &FuncConfig) -> Result<Unary> {
    Ok(Unary::Clip { min: keys.get_or("min", f32::MIN)?, max: keys.get_or("max", f32::MAX)? })
}

fn hard_sigmoid(keys: &FuncConfig) -> Result<Unary> {
    Ok(Unary::HardSigmoid { alpha: keys.get_or("alpha", 0.2)?, beta: keys.get_or("beta", 0.5)? })
}

fn logit(keys: &FuncConfig) -> Result<Unary> {
    let eps = keys.get_or("eps", 1e-6)?;
    ensure!(0.0 < eps && eps < 0.5, "`eps`: expected a number between 0 and 0.5, found {eps}");
    Ok(Unary::Logit { eps })
}

fn relu_n(keys: &FuncConfig) -> Result<Unary> {
    let max = keys.get_or("n", 6.0)?;
    ensure!(max > 0.0, "`n`: expected a positive number, found {max}");
    Ok(Unary::Clip { min: 0.0, max })
}

fn selu(keys: &FuncConfig) -> Result<Unary> {
    let scale = keys.get_or("scale", 1.050_701)?;
    ensure!(scale > 1.0, "`scale`: expected a number above 1, found {scale}");
    Ok(Unary::Selu { alpha: keys.get_or("alpha", 1.673_263_2)?, scale })
}

impl Unary {
    /// The types that `x` may have.
    #[inline]
    pub fn dtypes(self) -> &'static [DType] {
        match self {
            Self::Cube | Self::Negative | Self::Sign => NUMBERS,
            Self::Scale { .. } | Self::Sqrt => FLOATS,
            _ => FLOAT,
        }
    }
}

impl Signature for Unary {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let x = &inputs[0];
        x.expect_dtype(self.dtypes())?;
        outputs.set_like(0, x);
        outputs.keep_sequences(0, 0);
        Ok(())
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        Some(inputs[0].like())
    }

    fn properties(&self) -> Properties {
        let clamp = match *self {
            Self::Relu => Some([0.0, f32::INFINITY]),
            Self::Clip { min, max } if min <= max => Some([min, max]),
            _ => None,
        };
        Properties { elementwise: true, clamp, ..Properties::default() }
    }
}

impl UnaryGradient {
    fn new(
        parse: fn(&FuncConfig) -> Result<Unary>,
        keys: &FuncConfig,
        inputs: &[&str],
    ) -> Result<Self> {
        let (forward, dy) = if inputs[0] == "dy" { (1, 0) } else { (0, inputs.len() - 1) };
        Ok(Self { of: parse(keys)?, forward, dy })
    }
}

impl Signature for UnaryGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let dtypes = if self.of == Unary::Cube { FLOATS } else { FLOAT };
        infer_unary_gradient(inputs, self.forward, dtypes, outputs)
    }
}

/// The rule of a gradient whose inputs all have the length and the type, one of `dtypes`, of the
/// input numbered `forward`.
#[inline]
pub fn infer_unary_gradient(
    inputs: &[BufferArg],
    forward: usize,
    dtypes: &[DType],
    outputs: &mut OutputSpecs,
) -> Result<()> {
    let like = &inputs[forward];
    like.expect_dtype(dtypes)?;
    for input in inputs {
        expect_elements(input, like.dtype(), like.len())?;
    }
    outputs.set_like(0, like);
    outputs.keep_sequences(0, forward);
    Ok(())
}
