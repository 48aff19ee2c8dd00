//! An optimizer's step, which lets moments start as integer zeros.
//!
//! Scripts such as DLRM's feed `np.full(shape, 0)` as a moment, and that is `int64`. Caffe2 reads
//! it as `float32` zeros. Any other integers would be a mistake, and are refused.

use std::ops::RangeInclusive;

use anyhow::Result;
use doppio_net::{Input, Io, OpContext, Operator};
use doppio_tensor::{DType, Tensor};

use crate::FunctionOp;
use crate::host::readable;

pub(super) struct Step {
    function: FunctionOp,
    /// The inputs that are moments.
    moments: RangeInclusive<usize>,
}

impl Step {
    pub(super) fn with_one_moment(cx: &OpContext) -> Result<Self> {
        Ok(Self { function: FunctionOp::new(cx)?, moments: 1..=1 })
    }

    pub(super) fn with_two_moments(cx: &OpContext) -> Result<Self> {
        Ok(Self { function: FunctionOp::new(cx)?, moments: 1..=2 })
    }
}

impl Operator for Step {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let mut stand_ins = Vec::new();
        for input in self.moments.clone() {
            let moment = io.peek(input)?;
            if !holds_integers(moment.dtype()) {
                continue;
            }
            let zeros = as_float_zeros(moment)?;
            match io.held_by(input) {
                Some(output) => *io.output_blob(output).tensor_mut() = zeros,
                None => stand_ins.push((input, zeros)),
            }
        }
        self.function.call_with(io, 0..io.input_count(), io.output_count(), &stand_ins)
    }
}

fn holds_integers(dtype: DType) -> bool {
    !dtype.is_float() && !matches!(dtype, DType::Bool | DType::String)
}

#[cold]
fn as_float_zeros(moment: Input) -> Result<Tensor> {
    let host = readable(&moment)?;
    if host.bytes().is_none_or(|bytes| bytes.iter().any(|&byte| byte != 0)) {
        return Err(moment.mismatch("a moment of float32, or of integers that are all zero"));
    }
    Tensor::zeros(DType::F32, moment.shape())?.to_device(moment.device())
}
