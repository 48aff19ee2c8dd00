//! Functions of two tensors that broadcast.

use anyhow::Result;
use doppio_function_registry::__private::Properties;
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::DType;

use super::{Broadcast, FLOAT, FLOATS, NUMBERS, keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    PRelu,
    And,
    Or,
    Xor,
}

/// `a, b → y`, all of one type. Integers wrap, and dividing them by 0 is an error.
pub struct Binary {
    pub op: BinaryOp,
    pub broadcast: Broadcast,
    dtypes: &'static [DType],
}

/// `dy, a, b → da, db` of a [`Binary`], with the inputs in the order of
/// [`operands`](Self::operands).
pub struct BinaryGradient(pub Binary);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// `a, b → flags`.
pub struct Compare {
    pub comparison: Comparison,
    pub broadcast: Broadcast,
}

/// `a, b → y`: sums `a` down to the shape of `b`.
pub struct SumReduceLike(pub Broadcast);

const BITS: &[DType] = &[DType::Bool, DType::I32, DType::I64];
const FLAGS: &[DType] = &[DType::Bool];

macro_rules! functions {
    ($outputs:literal, in_place: $pairs:expr; $($(#[doc = $doc:literal])+ $name:ident($inputs:expr) = $parse:expr;)+) => {
        register_signature! {
            $($(#[doc = $doc])+ $name = $parse,
                inputs: $inputs, outputs: $outputs, keys: keys::BROADCAST, in_place: $pairs;)+
        }
    };
}

functions! { 1, in_place: [(0, 0), (1, 0)];
    /// `a, b → a + b`. Integers wrap.
    Add(2) = |keys| Binary::new(keys, BinaryOp::Add, NUMBERS);
    /// `a, b → a - b`. Integers wrap.
    Sub(2) = |keys| Binary::new(keys, BinaryOp::Sub, NUMBERS);
    /// `a, b → a b`. Integers wrap.
    Mul(2) = |keys| Binary::new(keys, BinaryOp::Mul, NUMBERS);
    /// `a, b → a / b`. Integers round towards 0, and dividing them by 0 is an error.
    Div(2) = |keys| Binary::new(keys, BinaryOp::Div, NUMBERS);
    /// `a, b → aᵇ`. Without `broadcast`, the shapes must be equal.
    Pow(2) = |keys| {
        let broadcast = Broadcast::new(keys, Broadcast::Never)?;
        Ok(Binary { op: BinaryOp::Pow, broadcast, dtypes: FLOAT })
    };
    /// `a, b → y`: whether both flags are set.
    And(2) = |keys| Binary::new(keys, BinaryOp::And, FLAGS);
    /// `a, b → y`: whether either flag is set.
    Or(2) = |keys| Binary::new(keys, BinaryOp::Or, FLAGS);
    /// `a, b → y`: whether exactly one flag is set.
    Xor(2) = |keys| Binary::new(keys, BinaryOp::Xor, FLAGS);
    /// `a, b → y`: the bits that are set in both.
    BitwiseAnd(2) = |keys| Binary::new(keys, BinaryOp::And, BITS);
    /// `a, b → y`: the bits that are set in either.
    BitwiseOr(2) = |keys| Binary::new(keys, BinaryOp::Or, BITS);
    /// `a, b → y`: the bits that are set in exactly one.
    BitwiseXor(2) = |keys| Binary::new(keys, BinaryOp::Xor, BITS);
}

functions! { 1, in_place: [];
    /// `a, b → a = b`.
    EQ(2) = |keys| Compare::new(keys, Comparison::Equal);
    /// `a, b → a ≠ b`.
    NE(2) = |keys| Compare::new(keys, Comparison::NotEqual);
    /// `a, b → a < b`.
    LT(2) = |keys| Compare::new(keys, Comparison::Less);
    /// `a, b → a ≤ b`.
    LE(2) = |keys| Compare::new(keys, Comparison::LessOrEqual);
    /// `a, b → a > b`.
    GT(2) = |keys| Compare::new(keys, Comparison::Greater);
    /// `a, b → a ≥ b`.
    GE(2) = |keys| Compare::new(keys, Comparison::GreaterOrEqual);
}

functions! { 2, in_place: [];
    /// `dy, a, b → da, db` of `Add`.
    AddGradient(3) = |keys| Binary::new(keys, BinaryOp::Add, NUMBERS).map(BinaryGradient);
    /// `dy, a, b → da, db` of `Sub`.
    SubGradient(3) = |keys| Binary::new(keys, BinaryOp::Sub, NUMBERS).map(BinaryGradient);
    /// `dy, a, b → da, db` of `Mul`.
    MulGradient(3) = |keys| Binary::new(keys, BinaryOp::Mul, NUMBERS).map(BinaryGradient);
    /// `dy, a, b, y → da, db` of `Div`, or `b, y, dy → da, db` where `a` has the shape of `y`.
    DivGradient(3..=4) = |keys| Binary::new(keys, BinaryOp::Div, NUMBERS).map(BinaryGradient);
}

register_signature! {
    /// `x, slopes → y`: `x` from 0 on, and below that `x` times one slope or its channel's.
    PRelu = Binary::prelu, inputs: 2, keys: keys::PRELU, in_place: [(0, 0)],
        images: 1;
    /// `y, dy, x, slopes → dx, dslopes` of `PRelu`.
    PReluGradient = |keys| Binary::prelu(keys).map(BinaryGradient),
        inputs: 4, outputs: 2, keys: keys::PRELU;
    /// `a, b → y`: sums `a` over the axes along which legacy broadcasting would repeat `b`.
    SumReduceLike = |keys| Broadcast::legacy(keys).map(SumReduceLike), inputs: 2, keys: keys::AXIS;
}

/// Checks the operands, and gives the first output the shape of their result.
#[inline]
fn infer_result(
    broadcast: Broadcast,
    inputs: &[BufferArg],
    dtype: DType,
    outputs: &mut OutputSpecs,
) -> Result<()> {
    let a = &inputs[0];
    let b = &inputs[1];
    b.expect_dtype(&[a.dtype()])?;
    if broadcast.is_trivial(a, b) {
        outputs.set(0, dtype, a.shape());
    } else {
        let shape = broadcast.layout(a, b)?.shape;
        outputs.set(0, dtype, &shape);
        if shape[..] != *a.shape() {
            return Ok(());
        }
    }
    outputs.keep_sequences(0, 0);
    Ok(())
}

impl Binary {
    fn new(keys: &FuncConfig, op: BinaryOp, dtypes: &'static [DType]) -> Result<Self> {
        Ok(Self { op, broadcast: Broadcast::new(keys, Broadcast::NumPy)?, dtypes })
    }

    fn prelu(keys: &FuncConfig) -> Result<Self> {
        Ok(Self { op: BinaryOp::PRelu, broadcast: Broadcast::channels(keys)?, dtypes: FLOAT })
    }
}

impl Signature for Binary {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(self.dtypes)?;
        infer_result(self.broadcast, inputs, inputs[0].dtype(), outputs)
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let [a, b] = [inputs[0], inputs[1]];
        let result = self.broadcast.fact(a, b).unwrap_or_default().retyped(a.dtype.or(b.dtype));
        let formula: fn(&Dim, &Dim) -> Dim = match self.op {
            // A narrower integer may wrap, which a formula does not.
            _ if result.dtype != Some(DType::I64) => return Some(result),
            BinaryOp::Add => |a, b| a + b,
            BinaryOp::Sub => |a, b| a - b,
            BinaryOp::Mul => |a, b| a * b,
            BinaryOp::Div => |a, b| match b.number() {
                Some(divisor) if a.is_non_negative() => a.floor_div(divisor),
                _ => a.exact_div(b),
            },
            _ => return Some(result),
        };
        Some(self.broadcast.follow([a, b], result, formula))
    }

    fn properties(&self) -> Properties {
        let is_symmetric = self.broadcast == Broadcast::NumPy;
        Properties {
            elementwise: is_symmetric || self.broadcast == Broadcast::Never,
            commutative: is_symmetric && matches!(self.op, BinaryOp::Add | BinaryOp::Mul),
            ..Properties::default()
        }
    }
}

impl BinaryGradient {
    /// `dy`, `a`, `b` and `y`, or `dy` again if `y` is no input. A quotient's gradient uses only
    /// the shape of `a`.
    pub fn operands<'i, 'a>(&self, inputs: &'i [BufferArg<'a>]) -> [&'i BufferArg<'a>; 4] {
        let indices = match (self.0.op, inputs.len()) {
            (BinaryOp::PRelu, _) => [1, 2, 3, 0],
            (BinaryOp::Div, 3) => [2, 1, 0, 1],
            (BinaryOp::Div, _) => [0, 1, 2, 3],
            _ => [0, 1, 2, 0],
        };
        indices.map(|index| &inputs[index])
    }
}

impl Signature for BinaryGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let [dy, a, b, y] = self.operands(inputs);
        a.expect_dtype(self.0.dtypes)?;
        inputs.iter().try_for_each(|input| input.expect_dtype(&[a.dtype()]))?;
        let len = self.0.broadcast.layout(a, b)?.dims.iter().product();
        dy.expect_len(len)?;
        y.expect_len(len)?;
        outputs.set_like(0, a);
        outputs.set_like(1, b);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        2 * self.operands(inputs)[0].len() as u64
    }
}

impl Compare {
    fn new(keys: &FuncConfig, comparison: Comparison) -> Result<Self> {
        Ok(Self { comparison, broadcast: Broadcast::new(keys, Broadcast::NumPy)? })
    }
}

impl Signature for Compare {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(&[DType::F32, DType::F64, DType::I32, DType::I64, DType::Bool])?;
        infer_result(self.broadcast, inputs, DType::Bool, outputs)
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let [a, b] = [inputs[0], inputs[1]];
        let flags = self.broadcast.fact(a, b).unwrap_or_default().retyped(DType::Bool);
        // Exporters look for the -1 in a shape this way.
        Some(match self.comparison {
            Comparison::Equal => self.broadcast.follow([a, b], flags, equality),
            _ => flags,
        })
    }
}

/// 1 if the two are equal in every run, and 0 if in none.
fn equality(a: &Dim, b: &Dim) -> Dim {
    let exceeds = |a: &Dim, b: &Dim| (&(a - b) - &Dim::from(1i64)).is_non_negative();
    if a.surely_equals(b) {
        1i64.into()
    } else if exceeds(a, b) || exceeds(b, a) {
        0i64.into()
    } else {
        Dim::UNKNOWN
    }
}

impl Signature for SumReduceLike {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(FLOATS)?;
        self.0.layout(&inputs[0], &inputs[1])?;
        outputs.set(0, inputs[0].dtype(), inputs[1].shape());
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        inputs[0].len() as u64
    }
}
