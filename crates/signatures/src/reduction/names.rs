//! The members of the family, and their keys.

use anyhow::{Result, bail};
use doppio_function_registry::{FuncConfig, register_signature};

use super::Reducer::{Euclidean, Magnitudes, Max, Min, Squares, Sum};
use super::{Over, Reduce, ReduceGradient, Reducer};

const AXES: [(&str, &str); 2] = [
    ("axes", "The axes to reduce. Default: all."),
    ("keepdims", "Reduced axes stay, with size 1. Default: true."),
];
const COUNT: [(&str, &str); 1] = [("num_reduce_dim", "How many axes to reduce. Default: 1.")];
const AVERAGE: [(&str, &str); 1] =
    [("average", "Divides by the number of elements. Default: false.")];
const POWER: [(&str, &str); 1] = [("p", "1 for magnitudes, or 2 (the default) for squares.")];

macro_rules! over_axes {
    ($($name:ident, $gradient:ident: $reducer:expr, $mean:expr, $what:literal;)*) => {$(
        register_signature! {
            #[doc = concat!(" `x → y`: the ", $what, " over some axes.")]
            $name = |config| axes(config, $reducer, $mean), keys: AXES;
            #[doc = concat!(" `dy, x, y → dx` of `", stringify!($name), "`.")]
            $gradient = |config| axes(config, $reducer, $mean).map(from_dy_x_y), inputs: 3, keys: AXES;
        }
    )*};
}

over_axes! {
    ReduceSum, ReduceSumGradient: Sum, false, "sum";
    ReduceMean, ReduceMeanGradient: Sum, true, "mean";
    ReduceMax, ReduceMaxGradient: Max, false, "maximum";
    ReduceMin, ReduceMinGradient: Min, false, "minimum";
    ReduceL1, ReduceL1Gradient: Magnitudes, false, "sum of magnitudes";
    ReduceL2, ReduceL2Gradient: Euclidean, false, "Euclidean norm";
}

macro_rules! over_ends {
    ($($name:ident, $gradient:ident: $end:expr, $reducer:expr, $mean:expr, $what:literal;)*) => {$(
        register_signature! {
            #[doc = concat!(" `x, lengths? → y`: the ", $what, " axes.")]
            ///
            /// With `lengths`, each result takes only that many elements from the start of one
            /// axis. A maximum of no elements is 0.
            $name = |config| end(config, $end, $reducer, $mean), inputs: 1..=2, keys: COUNT;
            #[doc = concat!(" `dy, x, lengths? → dx` of `", stringify!($name), "`.")]
            /// A maximum's also takes `y`, after `x`.
            $gradient = |config| {
                let forward = end(config, $end, $reducer, $mean)?;
                Ok(ReduceGradient { y: (forward.reducer == Max).then_some(2), ..from_dy_x_y(forward) })
            }, inputs: if matches!($reducer, Max) { 3..=4 } else { 2..=3 }, keys: COUNT;
        }
    )*};
}

over_ends! {
    ReduceFrontSum, ReduceFrontSumGradient: Over::Front, Sum, false, "sum over the first";
    ReduceFrontMean, ReduceFrontMeanGradient: Over::Front, Sum, true, "mean over the first";
    ReduceFrontMax, ReduceFrontMaxGradient: Over::Front, Max, false, "maximum over the first";
    ReduceBackSum, ReduceBackSumGradient: Over::Back, Sum, false, "sum over the last";
    ReduceBackMean, ReduceBackMeanGradient: Over::Back, Sum, true, "mean over the last";
    ReduceBackMax, ReduceBackMaxGradient: Over::Back, Max, false, "maximum over the last";
}

register_signature! {
    /// `x → y`: the sum of all elements, as a scalar.
    SumElements = |config| all(config, Sum, 0), keys: AVERAGE;
    /// `x, dy → dx` of `SumElements`.
    SumElementsGradient = |config| all(config, Sum, 0).map(from_x_dy), inputs: 2, keys: AVERAGE;
    /// `x → y`: the sum of the squares of all elements, as a scalar.
    SumSqrElements = |config| all(config, Squares, 0), keys: AVERAGE;
    /// `x → y`: the sum of `|x|` to the power `p`, with no root taken, as a vector of one.
    LpNorm = lp_norm, keys: POWER, keys: AVERAGE;
    /// `x, dy → dx` of `LpNorm`.
    LpNormGradient = |config| lp_norm(config).map(from_x_dy), inputs: 2, keys: POWER, keys: AVERAGE;
    /// `x → y`: the sum over all axes but the first.
    ReduceTailSum = |_| Ok(sum(Over::Tail));
    /// `dy → dx` of `Tile`.
    TileGradient = |config| Ok(sum(Over::Tiles { tiles: config.get("tiles")?, axis: config.get("axis")? })),
        keys: [("tiles", "The number of copies."), ("axis", "The axis.")];
    /// `dy, x → dx` of `Expand`.
    ExpandGradient = |_| Ok(sum(Over::Broadcast)), inputs: 2;
}

fn sum(over: Over) -> Reduce {
    Reduce { reducer: Sum, mean: false, over }
}

fn axes(config: &FuncConfig, reducer: Reducer, mean: bool) -> Result<Reduce> {
    let axes = config.get_or("axes", Vec::new())?;
    let keep = config.get_or("keepdims", true)?;
    Ok(Reduce { reducer, mean, over: Over::Axes { axes, keep } })
}

fn end(
    config: &FuncConfig,
    end: fn(usize) -> Over,
    reducer: Reducer,
    mean: bool,
) -> Result<Reduce> {
    Ok(Reduce { reducer, mean, over: end(config.get_or("num_reduce_dim", 1)?) })
}

fn all(config: &FuncConfig, reducer: Reducer, rank: usize) -> Result<Reduce> {
    Ok(Reduce { reducer, mean: config.get_or("average", false)?, over: Over::All { rank } })
}

fn lp_norm(config: &FuncConfig) -> Result<Reduce> {
    match config.get_or("p", 2)? {
        1 => all(config, Magnitudes, 1),
        2 => all(config, Squares, 1),
        other => bail!("`p`: expected 1 or 2, found {other}"),
    }
}

fn from_dy_x_y(forward: Reduce) -> ReduceGradient {
    ReduceGradient { forward, dy: 0, x: 1, y: Some(2) }
}

fn from_x_dy(forward: Reduce) -> ReduceGradient {
    ReduceGradient { forward, x: 0, dy: 1, y: None }
}
