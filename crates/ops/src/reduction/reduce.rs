//! Sums, means, extremes and norms.

use anyhow::{Result, anyhow};
use doppio_function_registry::{BoundFunction, BufferArg};
use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::{calls, from_input};
use doppio_net::{Io, OpContext, Operator};
use doppio_tensor::{DType, Shape, Tensor};
use smallvec::SmallVec;

use crate::function_op::argument;
use crate::shape::integers;
use crate::{config_from_args, register_function_operator};

register_function_operator! {
    ReduceSum | ReduceMean | ReduceMax | ReduceMin | ReduceL1 | ReduceL2,
        gradient: calls([OutputGrad(0), Input(0), Output(0)], [0]);
    ReduceSumGradient | ReduceMeanGradient | ReduceMaxGradient | ReduceMinGradient
        | ReduceL1Gradient | ReduceL2Gradient;

    ReduceFrontSum | ReduceFrontMean | ReduceBackSum | ReduceBackMean,
        gradient: calls([OutputGrad(0), Input(0), Input(1)], [0]);
    /// `dy, x, lengths? → dx` of the operator that it is named after. `x` may be just its shape.
    ReduceFrontSumGradient | ReduceFrontMeanGradient | ReduceBackSumGradient
        | ReduceBackMeanGradient, create: gradient_from_tensor_or_shape;

    ReduceFrontMax | ReduceBackMax,
        gradient: calls([OutputGrad(0), Input(0), Output(0), Input(1)], [0]);
    ReduceFrontMaxGradient | ReduceBackMaxGradient;

    SumElements | LpNorm, gradient: from_input;
    SumElementsGradient | LpNormGradient;

    SumElementsInt = SumElements;
    ReduceTailSum | SumSqrElements;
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
            arguments.push(argument(io.input(index)?));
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
