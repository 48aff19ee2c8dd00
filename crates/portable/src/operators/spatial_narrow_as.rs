//! Cropping images to the size of others, as Detectron does to the targets of its anchors.

use std::ops::Range;

use super::prelude::*;

register_signature! {
    /// `x, like → y`: the top left corner of NCHW images, with the height and width of `like`, which
    /// may lack the axis of channels.
    SpatialNarrowAs = |_| Ok(Forward), inputs: 2;
    /// `x, like, dy → dx` of `SpatialNarrowAs`.
    SpatialNarrowAsGradient = |_| Ok(Backward), inputs: 3, keeps_shape: true;
}

register_function!(Forward, Cpu, forward);
register_function!(Backward, Cpu, backward);

declare_operator! {
    SpatialNarrowAs, gradient: &[Input(0), Input(1), OutputGrad(0)] => [0];
    SpatialNarrowAsGradient;
}

fn narrowed(x: &BufferArg, like: &BufferArg) -> Result<[usize; 4]> {
    x.expect_dtype(&[DType::F32, DType::I32])?;
    let [images, channels, height, width] = x.dims()?;
    match *like.shape() {
        [ref leading @ .., rows, columns]
            if (leading == [images] || leading == [images, channels])
                && rows <= height
                && columns <= width =>
        {
            Ok([images, channels, rows, columns])
        }
        _ => Err(like.mismatch(format_args!(
            "{images} images of {channels} channels, and of at most {height} by {width} pixels"
        ))),
    }
}

/// For each row of the `narrow` images, where its bytes are among the `wide` ones and its own.
fn rows(wide: &BufferArg, narrow: [usize; 4]) -> impl Iterator<Item = [Range<usize>; 2]> + use<> {
    const ELEMENT: usize = size_of::<f32>();
    let [images, channels, rows, columns] = narrow;
    let height = wide.shape()[2];
    let width = wide.shape()[3];
    let count = if columns == 0 { 0 } else { images * channels * rows };
    (0..count).map(move |row| {
        let starts = [(row / rows * height + row % rows) * width, row * columns];
        starts.map(|start| start * ELEMENT..(start + columns) * ELEMENT)
    })
}

struct Forward;

impl Signature for Forward {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        outputs.set(0, inputs[0].dtype(), &narrowed(&inputs[0], &inputs[1])?);
        Ok(())
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let size = inputs[1].ranked()?.last_chunk::<2>()?.clone();
        Some(Fact::new(inputs[0].dtype, inputs[0].leading(2)?.into_iter().chain(size)))
    }
}

fn forward(_: &Forward, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let x = inputs[0].bytes()?;
    let narrow = outputs[0].dims()?;
    let y = outputs[0].bytes_mut()?;
    rows(&inputs[0], narrow).for_each(|[wide, narrow]| y[narrow].copy_from_slice(&x[wide]));
    Ok(())
}

struct Backward;

impl Signature for Backward {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[2].expect_shape(&narrowed(&inputs[0], &inputs[1])?)?;
        inputs[2].expect_dtype(&[inputs[0].dtype()])?;
        outputs.set_like(0, &inputs[0]);
        Ok(())
    }
}

fn backward(_: &Backward, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let dy = inputs[2].bytes()?;
    let dx = outputs[0].bytes_mut()?;
    dx.fill(0);
    for [wide, narrow] in rows(&inputs[0], inputs[2].dims()?) {
        dx[wide].copy_from_slice(&dy[narrow]);
    }
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::ArrayD;
    let case = |(dtype, like): (DType, &[usize])| {
        let x = cases::converted(&cases::distinct(&[2, 2, 3, 4]), dtype, |x| x * 16.0);
        cases::case("SpatialNarrowAs", &[x, cases::uniform(like)], |inputs| {
            ArrayD::from_shape_fn(vec![2, 2, 2, 3], |at| inputs[0][at])
        })
    };
    [(DType::F32, &[2, 2, 2, 3][..]), (DType::I32, &[2, 2, 3])].map(case).into()
});
