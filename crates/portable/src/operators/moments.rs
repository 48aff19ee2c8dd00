//! The mean and variance over some axes.

use doppio_tensor::ndarray::ArrayD;

use super::prelude::*;

const KEYS: [(&str, &str); 2] = [
    ("axes", "The axes to reduce. Default: all."),
    ("keepdims", "Reduced axes stay, with size 1. Default: true."),
];

register_signature! {
    /// `x → mean, variance`: over some axes, dividing by the number of elements.
    Moments = Moments::new, outputs: 2, keys: KEYS;
    /// `dmean, dvariance, x, mean → dx` of `Moments`.
    MomentsGradient = |keys| Moments::new(keys).map(MomentsGradient), inputs: 4, keys: KEYS;
}

register_function!(Moments, Cpu, forward);
register_function!(MomentsGradient, Cpu, backward);

declare_operator! {
    Moments, gradient: &[OutputGrad(0), OutputGrad(1), Input(0), Output(0)] => [0];
    MomentsGradient;
}

struct Moments {
    axes: Vec<i64>,
    keeps_axes: bool,
}

struct MomentsGradient(Moments);

impl Moments {
    fn new(keys: &FuncConfig) -> Result<Self> {
        let axes = keys.get_or("axes", Vec::new())?;
        Ok(Self { axes, keeps_axes: keys.get_or("keepdims", true)? })
    }

    fn shape(&self, x: &BufferArg, keeps_axes: bool) -> Result<Shape> {
        let axes = self.axes.iter().map(|&axis| x.axis(axis)).collect::<Result<Shape>>()?;
        let sizes = x.shape().iter().enumerate().filter_map(|(axis, &size)| {
            let is_reduced = axes.is_empty() || axes.contains(&axis);
            if is_reduced { keeps_axes.then_some(1) } else { Some(size) }
        });
        Ok(sizes.collect())
    }

    /// Calls `visit` with the position of each element of `x`, and that of its moments.
    fn for_each(&self, x: &BufferArg, mut visit: impl FnMut(usize, usize)) -> Result<()> {
        let kept = self.shape(x, true)?;
        let groups = ArrayD::from_shape_vec(&*kept, (0..kept.iter().product()).collect())?;
        let each = groups.broadcast(x.shape()).context("the tensor is too large")?;
        each.iter().enumerate().for_each(|(at, &group)| visit(at, group));
        Ok(())
    }
}

impl Signature for Moments {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let shape = self.shape(&inputs[0], self.keeps_axes)?;
        (0..2).for_each(|output| outputs.set(output, DType::F32, &shape));
        Ok(())
    }
}

impl Signature for MomentsGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let groups = self.0.shape(&inputs[2], true)?.iter().product();
        [0, 1, 3].into_iter().try_for_each(|input| inputs[input].expect_len(groups))?;
        outputs.set_like(0, &inputs[2]);
        Ok(())
    }
}

fn forward(moments: &Moments, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [x] = floats(inputs)?;
    let [mean, variance] = floats_mut(outputs)?;
    let count = (x.len() / mean.len().max(1)).max(1) as f64;
    let average = |term: &dyn Fn(usize, usize) -> f32, to: &mut [f32]| {
        let mut sums = vec![0.0; to.len()];
        moments.for_each(&inputs[0], |at, group| sums[group] += f64::from(term(at, group)))?;
        to.iter_mut().zip(sums).for_each(|(to, sum)| *to = (sum / count) as f32);
        Ok(())
    };
    average(&|at, _| x[at], mean)?;
    average(&|at, group| (x[at] - mean[group]).powi(2), variance)
}

fn backward(
    MomentsGradient(moments): &MomentsGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let [dmean, dvariance, x, mean] = floats(inputs)?;
    let [dx] = floats_mut(outputs)?;
    let count = (x.len() / mean.len().max(1)) as f32;
    moments.for_each(&inputs[2], |at, group| {
        dx[at] = (dmean[group] + 2.0 * dvariance[group] * (x[at] - mean[group])) / count;
    })
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::Axis;
    let x = [cases::uniform(&[2, 3, 4])];
    let middle = cases::several("Moments", &x, |x| {
        [x[0].sum_axis(Axis(1)) / 3.0, x[0].var_axis(Axis(1), 0.0)]
    });
    let all = cases::several("Moments", &x, |x| {
        [x[0].sum() / 24.0, x[0].var(0.0)].map(|moment| ArrayD::from_elem(vec![1; 3], moment))
    });
    vec![middle.key("axes", [-2]).key("keepdims", false), all]
});
