//! Sums, means, extremes and norms.

use anyhow::{Result, anyhow};
use doppio_function_registry::{BoundFunction, BufferArg};
use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::{calls, from_input};
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::{DType, Shape, Tensor};
use smallvec::SmallVec;

use crate::shape::integers;
use crate::{FunctionOp, config_from_args};

const AXES: [(&str, &str); 2] = [
    ("axes", "The axes to reduce. Default: all."),
    ("keepdims", "Reduced axes stay, with size 1. Default: 1."),
];
const COUNT: [(&str, &str); 1] = [("num_reduce_dim", "How many axes to reduce. Default: 1.")];
const AVERAGE: [(&str, &str); 1] = [("average", "Divides by the number of elements. Default: 0.")];

register_operator! {
    /// Reduces some axes to their sum, mean, maximum, minimum, sum of magnitudes (L1) or Euclidean
    /// norm (L2).
    ReduceSum | ReduceMean | ReduceMax | ReduceMin | ReduceL1 | ReduceL2 = FunctionOp::new,
        pure: true, gradient: calls([OutputGrad(0), Input(0), Output(0)], [0]), args: AXES;
    /// `dy, x, y → dx` of the operator that it is named after.
    ReduceSumGradient | ReduceMeanGradient | ReduceMaxGradient | ReduceMinGradient
        | ReduceL1Gradient | ReduceL2Gradient = FunctionOp::new, inputs: 3, pure: true;
    /// `x, lengths? → y`: the sum or mean over the first or last axes.
    ///
    /// With `lengths`, each result takes only that many elements from the start of one axis.
    ReduceFrontSum | ReduceFrontMean | ReduceBackSum | ReduceBackMean = FunctionOp::new,
        inputs: 1..=2, pure: true, gradient: calls([OutputGrad(0), Input(0), Input(1)], [0]), args: COUNT;
    /// `dy, x, lengths? → dx` of the operator that it is named after. `x` may be just its shape.
    ReduceFrontSumGradient | ReduceFrontMeanGradient | ReduceBackSumGradient | ReduceBackMeanGradient
        = gradient_from_tensor_or_shape, inputs: 2..=3, pure: true;
    /// `x, lengths? → y`: the maximum over the first or last axes, or 0 where they are empty.
    ///
    /// With `lengths`, each result takes only that many elements from the start of one axis.
    ReduceFrontMax | ReduceBackMax = FunctionOp::new, inputs: 1..=2, pure: true,
        gradient: calls([OutputGrad(0), Input(0), Output(0), Input(1)], [0]), args: COUNT;
    /// `dy, x, y, lengths? → dx` of the operator that it is named after.
    ReduceFrontMaxGradient | ReduceBackMaxGradient = FunctionOp::new, inputs: 3..=4, pure: true;
    /// The sum over all axes but the first.
    ReduceTailSum = FunctionOp::new, pure: true;
    /// The sum of all elements, as a scalar.
    SumElements = FunctionOp::new, pure: true, gradient: from_input, args: AVERAGE;
    /// The sum of all elements of an integer tensor, as a scalar.
    SumElementsInt = |cx| FunctionOp::named(cx, "SumElements"), pure: true;
    /// The sum of the squares of all elements, as a scalar.
    SumSqrElements = FunctionOp::new, pure: true, args: AVERAGE;
    /// The sum of `|x|` to the power `p`, with no root taken, as a vector of one.
    LpNorm = FunctionOp::new, pure: true, gradient: from_input,
        args: [("p", "1 or 2. Default: 2.")], args: AVERAGE;
    /// `x, dy → dx` of the operator that it is named after.
    SumElementsGradient | LpNormGradient = FunctionOp::new, inputs: 2, pure: true;
}

/// Nets saved by early versions of Caffe2 pass the shape of `x`, as an `int64` vector.
fn gradient_from_tensor_or_shape(cx: &OpContext) -> Result<impl Operator + use<>> {
    let config = config_from_args(cx.def())?;
    let mut function = BoundFunction::new(cx.def().r#type(), cx.device(), &config)?;
    let mut stand_in = Tensor::default();
    Ok(move |io: &mut Io| {
        let [dy, x] = io.inputs()?;
        let mut arguments = SmallVec::<[BufferArg; 3]>::new();
        for index in 0..io.input_count() {
            arguments.push(BufferArg::from(io.input(index)?.tensor()).named(io.input_name(index)));
        }
        if x.rank() == 1 && x.dtype() == DType::I64 && dy.dtype() != DType::I64 {
            let shape = integers(x)?.into_iter().map(usize::try_from).collect::<Result<Shape, _>>();
            let shape = shape.map_err(|_| x.error(anyhow!("a size is negative")))?;
            stand_in.resize_on(io.device(), DType::U8, &shape)?;
            arguments[1] = BufferArg::from(&stand_in).named(x.name());
        }
        function.calc_into(&arguments, &mut [io.output_blob(0).tensor_mut()])
    })
}
