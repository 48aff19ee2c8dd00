//! Quantised and pruned tables, which are for inference only.

use anyhow::{Result, ensure};
use doppio_function_registry::{BoundFunction, BufferArg, FuncConfig, find_function};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_proto::OperatorDef;
use doppio_tensor::{DType, Device, Tensor};

use crate::lengths::{Lengths, write_counts};
use crate::rows::{self, positions};
use crate::{FunctionCall, config_from_args, register_function_operator};

register_function_operator! {
    FloatToFused8BitRowwiseQuantized | Fused8BitRowwiseQuantizedToFloat
        | HalfFloatToFused8BitRowwiseQuantized | Fused8BitRowwiseQuantizedToHalfFloat
        | FloatToFused8BitRowwiseQuantizedHalfScaleBias
        | Fused8BitRowwiseQuantizedHalfScaleBiasToFloat
        | HalfFloatToFused8BitRowwiseQuantizedHalfScaleBias
        | Fused8BitRowwiseQuantizedHalfScaleBiasToHalfFloat
        | Fused4BitRowwiseQuantizedToFloat | Fused4BitRowwiseQuantizedToHalf
        | Fused2BitRowwiseQuantizedToFloat | Fused2BitRowwiseQuantizedToHalf, gradient: none;

    FloatToFused4BitRowwiseQuantized | FloatToFused4BitFakeRowwiseQuantized
        | HalfToFused4BitRowwiseQuantized | HalfToFused4BitFakeRowwiseQuantized
        | FloatToFused2BitRowwiseQuantized | FloatToFused2BitFakeRowwiseQuantized
        | HalfToFused2BitRowwiseQuantized | HalfToFused2BitFakeRowwiseQuantized,
        call: greedy_by_engine, gradient: none,
        args: [("greedy", "Clips outliers where that lowers the error. Default: for the engine `GREEDY`.")];

    SparseLengthsSumFused8BitRowwise | SparseLengthsSum8BitRowwiseSparse
        | SparseLengthsSumFused4BitRowwise | SparseLengthsSum4BitRowwiseSparse
        | SparseLengthsSumFused2BitRowwise | SparseLengthsSum2BitRowwiseSparse
        | SparseLengthsMeanFused8BitRowwise | SparseLengthsMean8BitRowwiseSparse
        | SparseLengthsMeanFused4BitRowwise | SparseLengthsMean4BitRowwiseSparse
        | SparseLengthsMeanFused2BitRowwise | SparseLengthsMean2BitRowwiseSparse
        | SparseLengthsWeightedSumFused8BitRowwise | SparseLengthsWeightedSum8BitRowwiseSparse
        | SparseLengthsWeightedSumFused4BitRowwise | SparseLengthsWeightedSum4BitRowwiseSparse
        | SparseLengthsWeightedSumFused2BitRowwise | SparseLengthsWeightedSum2BitRowwiseSparse
        | SparseLengthsSum8BitsRowwise | SparseLengthsWeightedSum8BitsRowwise
        | SparseLengthsMean8BitsRowwise | SparseLengthsWeightedMean8BitsRowwise, gradient: none;
}

register_operator! {
    /// `table, indices → y`: rows of a table from `FloatToFused8BitRowwiseQuantized`, as `float32`.
    GatherFused8BitRowwise = |_| gather(), inputs: 2, pure: true, gradient: none;
    /// `indices, lengths, map, weights? → indices, lengths, weights?`: the lookups of a pruned
    /// table. Each index goes through `map`, and is dropped where that gives -1.
    SparseLengthsSumSparseLookup = prune, inputs: 3..=4, outputs: 2..=3, pure: true, gradient: none;
}

fn greedy_by_engine(def: &OperatorDef) -> Result<Option<FunctionCall>> {
    let mut keys = config_from_args(def)?;
    if def.engine() == "GREEDY" && !keys.contains("greedy") {
        keys.set("greedy", true)?;
    }
    Ok(Some((find_function(def.r#type())?.name(), keys)))
}

fn gather() -> Result<impl Operator> {
    let name = "Fused8BitRowwiseQuantizedToFloat";
    let mut decode = BoundFunction::new(name, Device::Cpu, &FuncConfig::new())?;
    let mut picked = Tensor::default();
    Ok(move |io: &mut Io| {
        let [table, indices] = io.inputs()?;
        let [len, _] = table.dims()?;
        indices.dims::<1>()?;
        rows::pick(&mut picked, &table, positions(indices, len)?)?;
        decode.calc_into(&[BufferArg::from(&picked).named(table.name())], &mut [io.output(0)])
    })
}

fn prune(cx: &OpContext) -> Result<impl Operator + use<>> {
    ensure!(cx.outputs().len() + 1 == cx.inputs().len(), "`weights` needs an input and an output");
    Ok(|io: &mut Io| {
        let [indices, lengths, map] = io.inputs()?;
        let [len] = indices.dims()?;
        let lengths = Lengths::splitting(lengths, indices)?;
        let map = map.data::<i32>()?;
        let targets = positions(indices, map.len())?.map(|index| map[index]);
        let mut is_kept = targets.clone().map(|target| target != -1);
        if let Some(weights) = io.optional_input(3)? {
            weights.expect_shape(&[len])?;
            let pairs = weights.data::<f32>()?.iter().zip(is_kept.clone());
            rows::collect(io.output(2), pairs.filter(|pair| pair.1).map(|pair| *pair.0))?;
        }
        let counts = lengths.iter().map(|len| is_kept.by_ref().take(len).map(usize::from).sum());
        write_counts(io.output(1), &[lengths.count()], counts)?;
        let kept = targets.filter(|&target| target != -1);
        match indices.dtype() {
            DType::I32 => rows::collect(io.output(0), kept),
            _ => rows::collect(io.output(0), kept.map(i64::from)),
        }
    })
}
