use doppio_function_registry::register_cases;
use doppio_function_registry::testing::Role::{Input, Output, OutputGrad};
use doppio_function_registry::testing::{Case, uniform, uniform_in};
use doppio_tensor::Tensor;

use crate::reference::{fill, sum, values};

const SAMPLES: usize = 2;
const CHANNELS: usize = 4;
const PIXELS: usize = 9;
const LEN: usize = SAMPLES * CHANNELS * PIXELS;
const EPSILON: f64 = 0.01;

register_cases!(|| {
    let mut cases =
        vec![elementwise_linear(), layer_norm(false), layer_norm(true), softmax(), cross_map()];
    cases.extend([normalize(1), normalize(2)]);
    for images in [Images { channels_last: false }, Images { channels_last: true }] {
        cases.extend([images.affine(), images.batch_norm_test(), images.batch_norm_training()]);
        cases.extend([
            images.instance_norm(),
            images.group_norm(),
            images.lrn(3, 0.75),
            images.lrn(4, 0.6),
        ]);
    }
    cases
});

/// The mean and variance of the elements whose index passes a test.
fn moments(x: &[f64], belongs: impl Fn(usize) -> bool) -> (f64, f64) {
    let x: Vec<_> = (0..x.len()).filter(|&at| belongs(at)).map(|at| x[at]).collect();
    let mean = sum(x.len(), |at| x[at]) / x.len() as f64;
    (mean, sum(x.len(), |at| (x[at] - mean).powi(2)) / x.len() as f64)
}

/// Fills `[y, mean, spread]` for groups that `group` numbers, where `channel` picks the scale and
/// bias, and the spread is the deviation to the power `power`.
fn standardize(
    inputs: &[Tensor],
    [y, mean, spread]: [&mut Tensor; 3],
    [group, channel]: [&dyn Fn(usize) -> usize; 2],
    power: f64,
) -> anyhow::Result<()> {
    let [x, scale, bias] = values(inputs);
    let all: Vec<_> = (0..mean.len()).map(|index| moments(&x, |at| group(at) == index)).collect();
    fill(mean, |index| all[index].0)?;
    fill(spread, |index| (all[index].1 + EPSILON).sqrt().powf(power))?;
    fill(y, |at| {
        let standard = (x[at] - all[group(at)].0) / (all[group(at)].1 + EPSILON).sqrt();
        if scale.is_empty() { standard } else { standard * scale[channel(at)] + bias[channel(at)] }
    })
}

#[derive(Clone, Copy)]
struct Images {
    channels_last: bool,
}

impl Images {
    fn channel_step(self) -> usize {
        if self.channels_last { 1 } else { PIXELS }
    }

    fn channel(self, at: usize) -> usize {
        at / self.channel_step() % CHANNELS
    }

    /// A case whose inputs are the images and some positive vectors over the channels.
    fn case(
        self,
        name: &str,
        vectors: usize,
        reference: impl Fn(&[Tensor], &mut [Tensor]) -> anyhow::Result<()> + 'static,
    ) -> Case {
        let (order, shape) = match self.channels_last {
            true => ("NHWC", [SAMPLES, 3, 3, CHANNELS]),
            false => ("NCHW", [SAMPLES, CHANNELS, 3, 3]),
        };
        let mut inputs = vec![uniform(&shape)];
        inputs.extend((0..vectors).map(|_| uniform_in(&[CHANNELS], 0.5, 1.5)));
        Case::new(name, inputs, reference)
            .key("order", order)
            .key("epsilon", EPSILON)
            .in_place(0, 0)
    }

    fn affine(self) -> Case {
        self.case("AffineChannel", 2, move |inputs, outputs| {
            let [x, scale, bias] = values(inputs);
            fill(&mut outputs[0], |at| x[at] * scale[self.channel(at)] + bias[self.channel(at)])
        })
        .backward("AffineChannelGradient", &[OutputGrad(0), Input(1)], &[0])
        .backward(
            "AffineChannelGradient",
            &[OutputGrad(0), Input(0), Input(1)],
            &[0, 1, 2],
        )
    }

    fn batch_norm_test(self) -> Case {
        self.case("SpatialBN", 4, move |inputs, outputs| {
            let [x, scale, bias, mean, variance] = values(inputs);
            fill(&mut outputs[0], |at| {
                let c = self.channel(at);
                (x[at] - mean[c]) / (variance[c] + EPSILON).sqrt() * scale[c] + bias[c]
            })
        })
        .key("is_test", true)
        .backward(
            "SpatialBNGradient",
            &[Input(0), Input(1), OutputGrad(0), Input(3), Input(4)],
            &[0, 1, 2],
        )
    }

    fn batch_norm_training(self) -> Case {
        self.case("SpatialBN", 4, move |inputs, outputs| {
            let [x, _, _, mean, variance] = values(inputs);
            let batch = |c| moments(&x, |at| self.channel(at) == c);
            let count = (SAMPLES * PIXELS) as f64;
            fill(&mut outputs[1], |c| 0.9 * mean[c] + 0.1 * batch(c).0)?;
            fill(&mut outputs[2], |c| {
                0.9 * variance[c] + 0.1 * batch(c).1 * count / (count - 1.0)
            })?;
            standardize(
                inputs,
                outputs.get_disjoint_mut([0, 3, 4])?,
                [&|at| self.channel(at); 2],
                -1.0,
            )
        })
        .outputs(5)
        .in_place(3, 1)
        .in_place(4, 2)
        .backward(
            "SpatialBNGradient",
            &[Input(0), Input(1), OutputGrad(0), Output(3), Output(4)],
            &[0, 1, 2],
        )
    }

    fn grouped(self, name: &str, size: usize) -> Case {
        self.case(name, 2, move |inputs, outputs| {
            let group = |at| (at / (CHANNELS * PIXELS) * CHANNELS + self.channel(at)) / size;
            standardize(
                inputs,
                outputs.get_disjoint_mut([0, 1, 2])?,
                [&group, &|at| self.channel(at)],
                -1.0,
            )
        })
        .outputs(3)
    }

    fn instance_norm(self) -> Case {
        let roles = [Input(0), Input(1), Input(2), OutputGrad(0), Output(1), Output(2)];
        self.grouped("InstanceNorm", 1)
            .backward("InstanceNormGradient", &roles, &[0, 1, 2])
            .backward("InstanceNormGradient", &roles[..4], &[0, 1, 2])
    }

    fn group_norm(self) -> Case {
        let roles = [OutputGrad(0), Input(0), Input(1), Input(2), Output(1), Output(2)];
        self.grouped("GroupNorm", 2).key("group", CHANNELS / 2).backward(
            "GroupNormGradient",
            &roles,
            &[0, 1, 2],
        )
    }

    fn response(self, name: &str, size: usize, [bias, scale, power]: [f64; 3]) -> Case {
        self.case(name, 0, move |inputs, outputs| {
            let [x] = values(inputs);
            let denominator = |at: usize| {
                let own = self.channel(at);
                let step = self.channel_step();
                let window =
                    (0..CHANNELS).filter(|c| (own..own + size).contains(&(c + (size - 1) / 2)));
                bias + scale * window.map(|c| x[at + c * step - own * step].powi(2)).sum::<f64>()
            };
            fill(&mut outputs[0], |at| x[at] / denominator(at).powf(power))?;
            fill(&mut outputs[1], denominator)
        })
        .outputs(2)
        .key("size", size)
    }

    fn lrn(self, size: usize, beta: f64) -> Case {
        self.response("LRN", size, [2.0, 3.0 / size as f64, beta])
            .key("bias", 2.0)
            .key("alpha", 3.0)
            .key("beta", beta)
            .backward("LRNGradient", &[Input(0), Output(0), OutputGrad(0)], &[0])
    }
}

fn cross_map() -> Case {
    Images { channels_last: false }
        .response("CrossMapNormal", 3, [1.0, 1.5, 0.5])
        .key("scale", 1.5)
        .key("pow", 0.5)
        .backward("CrossMapNormalGrad", &[Input(0), Output(0), OutputGrad(0), Output(1)], &[0])
}

fn rows() -> Tensor {
    uniform(&[SAMPLES, CHANNELS, PIXELS])
}

fn elementwise_linear() -> Case {
    Case::new(
        "ElementwiseLinear",
        [rows(), uniform(&[PIXELS]), uniform(&[PIXELS])],
        |inputs, outputs| {
            let [x, scale, bias] = values(inputs);
            fill(&mut outputs[0], |at| x[at] * scale[at % PIXELS] + bias[at % PIXELS])
        },
    )
    .key("axis", 2)
    .backward("ElementwiseLinearGradient", &[OutputGrad(0), Input(0), Input(1)], &[0, 1, 2])
}

fn layer_norm(affine: bool) -> Case {
    let count = if affine { 3 } else { 1 };
    let inputs = &[rows(), uniform(&[PIXELS]), uniform(&[PIXELS])][..count];
    let roles = [OutputGrad(0), Output(0), Output(1), Output(2), Input(0), Input(1)];
    Case::new("LayerNorm", inputs, |inputs, outputs| {
        standardize(
            inputs,
            outputs.get_disjoint_mut([0, 1, 2])?,
            [&|at| at / PIXELS, &|at| at % PIXELS],
            1.0,
        )
    })
    .outputs(3)
    .key("axis", -1)
    .key("epsilon", EPSILON)
    .key("elementwise_affine", affine)
    .backward("LayerNormGradient", &roles[..5 + usize::from(affine)], &[0, 1, 2][..count])
}

fn softmax() -> Case {
    const COLUMNS: usize = LEN / SAMPLES;
    Case::new(
        "Softmax",
        [uniform_in(&[SAMPLES, CHANNELS, PIXELS], -4.0, 4.0)],
        |inputs, outputs| {
            let [x] = values(inputs);
            fill(&mut outputs[0], |at| {
                x[at].exp() / sum(COLUMNS, |j| x[at - at % COLUMNS + j].exp())
            })
        },
    )
    .in_place(0, 0)
    .backward("SoftmaxGradient", &[Output(0), OutputGrad(0)], &[0])
}

fn normalize(axis: usize) -> Case {
    let (len, step) = if axis == 1 { (CHANNELS, PIXELS) } else { (PIXELS, 1) };
    Case::new("Normalize", [rows()], move |inputs, outputs| {
        let [x] = values(inputs);
        let first = |at: usize| at - at / step % len * step;
        fill(&mut outputs[0], |at| x[at] / sum(len, |j| x[first(at) + j * step].powi(2)).sqrt())
    })
    .key("axis", axis)
    .backward("NormalizeGradient", &[Input(0), OutputGrad(0)], &[0])
}
