//! Laying out each window of an image as the channels of one pixel.

use doppio_signatures::convolution::{Geometry, Window};

use super::prelude::*;
use crate::layout::Layout;
use crate::windows::taps;

register_signature! {
    /// `x → columns`: the elements of each window, in a filter's order, as the channels of a pixel.
    Im2Col = im2col, keys: Window::KEYS;
    /// `columns, like → x`: adds each element of `Im2Col` to its place in images shaped as `like`.
    Col2Im = col2im, inputs: 2, keys: Window::KEYS;
}

declare_operator! {
    Im2Col, gradient: DY_X => [0], by: Col2Im;
    Col2Im, gradient: &[OutputGrad(0)] => [0], by: Im2Col;
}

fn geometry(window: &Window, images: &BufferArg) -> Result<Geometry> {
    let geometry = Geometry { groups: 1, ..window.slide(images)? };
    Ok(Geometry { out_channels: Layout::of_window(&geometry).image_len(), ..geometry })
}

/// Calls `visit` with the position in the images, and that in the columns, of all but padding.
fn for_each_pair(geometry: &Geometry, mut visit: impl FnMut(usize, usize)) {
    let images = Layout::of_input(geometry);
    let columns = Layout::of_output(geometry);
    let window = Layout::of_window(geometry);
    for plane in 0..geometry.batch * images.channels {
        let image = plane / images.channels;
        let channel = plane % images.channels;
        for pixel in 0..columns.pixels {
            for (tap, source) in taps(geometry, pixel) {
                let column = columns.at(image, window.at(0, channel, tap), pixel);
                visit(images.at(image, channel, source), column);
            }
        }
    }
}

fn im2col(keys: &FuncConfig) -> Result<Plain> {
    let window = Window::new(keys)?;
    Ok(Plain::new(
        move |inputs, outputs| {
            expect_floats(inputs)?;
            outputs.set(0, DType::F32, &geometry(&window, &inputs[0])?.output_shape());
            Ok(())
        },
        move |inputs, outputs| {
            let [x] = floats(inputs)?;
            let [columns] = floats_mut(outputs)?;
            columns.fill(0.0);
            if !x.is_empty() {
                for_each_pair(&geometry(&window, &inputs[0])?, |from, to| columns[to] = x[from]);
            }
            Ok(())
        },
    ))
}

fn col2im(keys: &FuncConfig) -> Result<Plain> {
    let window = Window::new(keys)?;
    Ok(Plain::new(
        move |inputs, outputs| {
            expect_floats(&inputs[..1])?;
            inputs[0].expect_shape(&geometry(&window, &inputs[1])?.output_shape())?;
            outputs.set(0, DType::F32, inputs[1].shape());
            Ok(())
        },
        move |inputs, outputs| {
            let [columns] = floats(inputs)?;
            let [x] = floats_mut(outputs)?;
            x.fill(0.0);
            if !x.is_empty() {
                for_each_pair(&geometry(&window, &inputs[1])?, |to, from| x[to] += columns[from]);
            }
            Ok(())
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::ArrayD;
    let x = [cases::uniform(&[2, 3, 3, 3])];
    let planar = cases::case("Im2Col", &x, |x| {
        ArrayD::from_shape_fn(vec![2, 12, 2, 2], |at| {
            let row = (2 * at[2] + 2 * (at[1] / 2 % 2)).wrapping_sub(1);
            let column = (2 * at[3] + 2 * (at[1] % 2)).wrapping_sub(1);
            x[0].get([at[0], at[1] / 4, row, column]).copied().unwrap_or(0.0)
        })
    });
    let channels_last = cases::case("Im2Col", &x, |x| {
        ArrayD::from_shape_fn(vec![2, 2, 2, 12], |at| {
            x[0][[at[0], at[1] + at[3] / 6, at[2] + at[3] / 3 % 2, at[3] % 3]]
        })
    });
    vec![
        planar.key("kernel", 2).key("stride", 2).key("dilation", 2).key("pad", 1),
        channels_last.key("kernel", 2).key("order", "NHWC"),
    ]
});
