//! Calibrating predictions by functions that are linear between bounds.

use super::prelude::*;

const NAMES: [&str; 3] = ["bounds", "slopes", "intercepts"];

register_signature! {
    /// `x, (bounds, slopes, intercepts)? → y`: applies a piecewise linear function to each column
    /// of a matrix. It is constant beyond its bounds. The pieces are either inputs or keys.
    PiecewiseLinearTransform = Transform::new, inputs: 1..=4, keeps_shape: true, keys: [
        ("bounds", "For each column, the ascending ends of its pieces."),
        ("slopes, intercepts", "For each column, the line of each piece."),
        ("binary", "Transforms the last of one or two columns, and gives the other the rest of 1. Default: no."),
    ];
}

register_function!(Transform, Cpu, transform);

declare_operator! {
    PiecewiseLinearTransform;
}

struct Transform {
    /// Those of [`NAMES`].
    lists: [Vec<f32>; 3],
    is_binary: bool,
}

impl Transform {
    fn new(keys: &FuncConfig) -> Result<Self> {
        let [bounds, slopes, intercepts] = NAMES.map(|name| keys.get_or(name, Vec::new()));
        Ok(Self {
            lists: [bounds?, slopes?, intercepts?],
            is_binary: keys.get_or("binary", false)?,
        })
    }

    /// The number of columns, and of functions.
    fn sizes(&self, x: &BufferArg) -> Result<[usize; 2]> {
        match (x.shape(), self.is_binary) {
            (&[_, columns], false) => Ok([columns, columns]),
            (&[_], true) => Ok([1, 1]),
            (&[_, columns @ (1 | 2)], true) => Ok([columns, 1]),
            (_, true) => Err(x.mismatch("one or two columns")),
            (_, false) => Err(x.mismatch("2 dimensions")),
        }
    }
}

impl Signature for Transform {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let [_, functions] = self.sizes(&inputs[0])?;
        let [bounds, slopes, intercepts] = match (inputs, self.lists.each_ref().map(Vec::len)) {
            ([_], lens) => lens,
            ([_, bounds, slopes, intercepts], [0, 0, 0]) => {
                [bounds.len(), slopes.len(), intercepts.len()]
            }
            _ => bail!("give all of {NAMES:?} as inputs, or all as keys"),
        };
        ensure!(
            slopes > 0
                && slopes == intercepts
                && slopes.is_multiple_of(functions)
                && bounds == slopes + functions,
            "{bounds} bounds, {slopes} slopes and {intercepts} intercepts do not make {functions} functions"
        );
        each_float_to(DType::F32)(inputs, outputs)
    }
}

fn transform(how: &Transform, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [columns, functions] = how.sizes(&inputs[0])?;
    let [x] = floats(inputs)?;
    let [bounds, slopes, intercepts] = match inputs {
        [_] => how.lists.each_ref().map(Vec::as_slice),
        _ => floats(&inputs[1..])?,
    };
    let [y] = floats_mut(outputs)?;
    let pieces = slopes.len() / functions;
    for (function, bounds) in bounds.chunks(pieces + 1).enumerate() {
        ensure!(bounds.is_sorted(), "the bounds of function {function} must be ascending");
        for at in (function + columns - functions..x.len()).step_by(columns) {
            let within = bounds[1..pieces].partition_point(|&bound| bound < x[at]);
            let piece = function * pieces + within;
            y[at] = slopes[piece] * x[at].clamp(bounds[0], bounds[pieces]) + intercepts[piece];
            if functions < columns {
                y[at - 1] = 1.0 - y[at];
            }
        }
    }
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{floats, known, matrix};
    let name = "PiecewiseLinearTransform";
    let x = matrix([[-1.0f32, 0.5], [9.0, 1.5]]);
    let inputs = [x, floats([0.0, 2.0, 0.0, 1.0]), floats([1.0, 2.0]), floats([3.0, 0.0])];
    let binary = known(name, &inputs[..1], [&[0.5, 0.5, -2.0, 3.0]]).key("binary", true);
    vec![
        known(name, &inputs, [&[3.0, 1.0, 5.0, 2.0]]),
        binary.key("bounds", [0, 1, 2]).key("slopes", [1, 4]).key("intercepts", [0, -3]),
    ]
});
