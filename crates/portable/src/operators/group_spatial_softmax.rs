//! A softmax over the classes of each anchor, at each pixel.

use super::prelude::*;
use crate::class_maps::ClassMaps;
use crate::keys::count;

const KEYS: [(&str, &str); 1] = [("num_classes", "The channels of a group. Default: 81.")];

register_signature! {
    /// `x → y`: the softmax over each group of neighbouring channels of NCHW images.
    GroupSpatialSoftmax = |keys| count(keys, "num_classes", 81).map(Forward), keys: KEYS,
        keeps_shape: true;
    /// `y, dy → dx` of `GroupSpatialSoftmax`.
    GroupSpatialSoftmaxGradient = |keys| count(keys, "num_classes", 81).map(Backward), inputs: 2,
        keys: KEYS, keeps_shape: true;
}

register_function!(Forward, Cpu, forward);
register_function!(Backward, Cpu, backward);

declare_operator! {
    GroupSpatialSoftmax, gradient: &[Output(0), OutputGrad(0)] => [0];
    GroupSpatialSoftmaxGradient;
}

struct Forward(usize);

impl Signature for Forward {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        ClassMaps::of(&inputs[0], self.0)?;
        outputs.set_like(0, &inputs[0]);
        Ok(())
    }
}

fn forward(&Forward(classes): &Forward, inputs: &[BufferArg], y: &mut [BufferMut]) -> Result<()> {
    ClassMaps::of(&inputs[0], classes)?.softmax(inputs[0].data()?, y[0].data_mut()?);
    Ok(())
}

struct Backward(usize);

impl Signature for Backward {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[1].expect_like(&inputs[0])?;
        Forward(self.0).infer(inputs, outputs)
    }
}

fn backward(
    &Backward(classes): &Backward,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let maps = ClassMaps::of(&inputs[0], classes)?;
    let y = inputs[0].data::<f32>()?;
    let dy = inputs[1].data::<f32>()?;
    let dx = outputs[0].data_mut::<f32>()?;
    for site in 0..maps.sites {
        let mean: f32 = maps.positions(site).map(|at| y[at] * dy[at]).sum();
        maps.positions(site).for_each(|at| dx[at] = y[at] * (dy[at] - mean));
    }
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let case = |shape: [usize; 4]| {
        let x = [cases::uniform(&shape)];
        cases::case("GroupSpatialSoftmax", &x, |inputs| cases::grouped_softmax(&inputs[0], 3))
            .key("num_classes", 3)
    };
    [[2, 6, 2, 3], [0, 3, 2, 2]].map(case).into()
});
