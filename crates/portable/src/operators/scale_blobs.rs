//! Scaling many tensors in one call.

use super::prelude::*;

register_signature! {
    /// `xs... → ys...`: multiplies each tensor by one factor.
    ScaleBlobs = scale_blobs, inputs: 1.., outputs: 1.., in_place_if: |input, output| input == output,
        keys: [("scale", "The factor. Default: 1.")];
}

declare_operator! {
    ScaleBlobs;
}

fn scale_blobs(keys: &FuncConfig) -> Result<Plain> {
    let scale: f32 = keys.get_or("scale", 1.0)?;
    Ok(Plain::new(
        |inputs, outputs| {
            ensure!(outputs.count() == inputs.len(), "expected an output for each input");
            inputs.iter().enumerate().for_each(|(index, x)| outputs.set_like(index, x));
            expect_floats(inputs)
        },
        move |inputs, outputs| {
            for (y, x) in outputs.iter_mut().zip(inputs) {
                let pairs = y.data_mut::<f32>()?.iter_mut().zip(x.data::<f32>()?);
                pairs.for_each(|(y, x)| *y = scale * x);
            }
            Ok(())
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let xs = [cases::floats([1.0, 2.0]), cases::floats([-3.0])];
    vec![cases::known("ScaleBlobs", &xs, [&[2.0, 4.0], &[-6.0]]).key("scale", 2)]
});
