//! A convolution whose filters differ from one output pixel to the next.
//!
//! Each window is copied into a patch in the order of a filter, so that the products run over
//! neighbouring elements. The operator library registers these beside `Conv`, whose gradient rule
//! they share.

use doppio_signatures::convolution::{Geometry, Window};
use doppio_tensor::ndarray::aview1;
use doppio_threads::with_scratch;

use super::prelude::*;
use crate::formulas::add_scaled;
use crate::keys::count;
use crate::layout::Layout;
use crate::windows::taps;

const GROUP: (&str, &str) = ("group", "Splits the channels into so many groups. Default: 1.");

register_signature! {
    /// `x, filters, bias? → y`: `Conv` with a filter and a bias for each output pixel. Their shapes
    /// are those of `Conv`, after the output's spatial dimensions.
    LC = forward, inputs: 2..=3, keys: Window::KEYS, keys: [GROUP];
    /// `x, filters, dy → dfilters, dbias?, dx?` of `LC`.
    LCGradient = backward, inputs: 3, outputs: 1..=3, keys: Window::KEYS,
        keys: [GROUP, ("no_bias", "Whether there is no output `dbias`. Default: 0.")];
}

#[derive(Clone, Copy)]
struct Layer {
    window: Window,
    groups: usize,
}

impl Layer {
    fn new(keys: &FuncConfig) -> Result<Self> {
        Ok(Self { window: Window::new(keys)?, groups: count(keys, GROUP.0, 1)? })
    }

    /// Checks the images and the filters.
    fn geometry(self, inputs: &[BufferArg]) -> Result<Geometry> {
        expect_floats(inputs)?;
        let filters = &inputs[1];
        let sliding = self.window.slide(&inputs[0])?;
        let Some(&out_channels) = filters.shape().get(sliding.rank) else {
            return Err(filters.mismatch(format_args!("{} dimensions", 2 * sliding.rank + 2)));
        };
        let groups = self.groups;
        ensure!(
            sliding.in_channels.is_multiple_of(groups) && out_channels.is_multiple_of(groups),
            "the channels of the input and the output must divide into {groups} groups"
        );
        let geometry = Geometry { out_channels, groups, ..sliding };
        let pixels = geometry.axes[3 - geometry.rank..].iter().map(|axis| axis.output);
        filters.expect_shape(&Shape::from_iter(pixels.chain(geometry.filter_shape())))?;
        Ok(geometry)
    }
}

fn bias_shape<'a>(geometry: &Geometry, filters: &BufferArg<'a>) -> &'a [usize] {
    &filters.shape()[..=geometry.rank]
}

/// One window of one group of channels.
struct Patch<'a> {
    geometry: &'a Geometry,
    image: usize,
    pixel: usize,
    group: usize,
}

impl Patch<'_> {
    /// Calls `visit` with the position of each element in the patch, and in the images.
    fn for_each_input(&self, mut visit: impl FnMut(usize, usize)) {
        let images = Layout::of_input(self.geometry);
        let patch = Layout::of_window(self.geometry);
        for (tap, source) in taps(self.geometry, self.pixel) {
            for channel in 0..patch.channels {
                let whole = self.group * patch.channels + channel;
                visit(patch.at(0, channel, tap), images.at(self.image, whole, source));
            }
        }
    }

    /// The number of each filter that reads the patch, and the position of its result.
    fn outputs(&self) -> impl Iterator<Item = (usize, usize)> {
        let y = Layout::of_output(self.geometry);
        let each = y.channels / self.geometry.groups;
        (self.group * each..(self.group + 1) * each).map(move |channel| {
            (self.pixel * y.channels + channel, y.at(self.image, channel, self.pixel))
        })
    }
}

/// Calls `visit` with each patch of `x` and a copy of its elements, which it may overwrite.
fn for_each_patch(geometry: &Geometry, x: &[f32], mut visit: impl FnMut(&Patch, &mut [f32])) {
    if geometry.batch == 0 || geometry.out_channels == 0 {
        return;
    }
    with_scratch(Layout::of_window(geometry).image_len(), |values: &mut [f32]| {
        for pixel in 0..Layout::of_output(geometry).pixels {
            for group in 0..geometry.groups {
                for image in 0..geometry.batch {
                    let patch = Patch { geometry, image, pixel, group };
                    values.fill(0.0);
                    patch.for_each_input(|to, from| values[to] = x[from]);
                    visit(&patch, values);
                }
            }
        }
    });
}

fn forward(keys: &FuncConfig) -> Result<Plain> {
    let layer = Layer::new(keys)?;
    Ok(Plain::new(
        move |inputs, outputs| {
            let geometry = layer.geometry(inputs)?;
            if let Some(bias) = inputs.get(2) {
                bias.expect_shape(bias_shape(&geometry, &inputs[1]))?;
            }
            outputs.set(0, DType::F32, &geometry.output_shape());
            Ok(())
        },
        move |inputs, outputs| {
            let [x, filters, bias] = floats(inputs)?;
            let [y] = floats_mut(outputs)?;
            for_each_patch(&layer.geometry(inputs)?, x, |patch, values| {
                for (filter, at) in patch.outputs() {
                    let weights = aview1(&filters[filter * values.len()..][..values.len()]);
                    y[at] = weights.dot(&aview1(values)) + bias.get(filter).unwrap_or(&0.0);
                }
            });
            Ok(())
        },
    ))
}

fn backward(keys: &FuncConfig) -> Result<Plain> {
    let layer = Layer::new(keys)?;
    let has_bias = !keys.get_or("no_bias", false)?;
    Ok(Plain::new(
        move |inputs, outputs| {
            let geometry = layer.geometry(inputs)?;
            inputs[2].expect_shape(&geometry.output_shape())?;
            ensure!(has_bias || outputs.count() < 3, "with `no_bias` there are at most 2 outputs");
            outputs.set_like(0, &inputs[1]);
            outputs.set(1, DType::F32, bias_shape(&geometry, &inputs[1]));
            outputs.set_like(1 + usize::from(has_bias), &inputs[0]);
            Ok(())
        },
        move |inputs, outputs| {
            let [x, filters, dy] = floats(inputs)?;
            let mut gradients = floats_mut::<3>(outputs)?;
            gradients.iter_mut().for_each(|gradient| gradient.fill(0.0));
            if !has_bias {
                gradients.swap(1, 2);
            }
            let [dfilters, dbias, dx] = gradients;
            for_each_patch(&layer.geometry(inputs)?, x, |patch, values| {
                let len = values.len();
                for (filter, at) in patch.outputs() {
                    add_scaled(&mut dfilters[filter * len..], dy[at], values);
                    dbias.get_mut(filter).into_iter().for_each(|sum| *sum += dy[at]);
                }
                if !dx.is_empty() {
                    values.fill(0.0);
                    for (filter, at) in patch.outputs() {
                        add_scaled(values, dy[at], &filters[filter * len..]);
                    }
                    patch.for_each_input(|from, to| dx[to] += values[from]);
                }
            });
            Ok(())
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::ArrayD;
    let roles = [Input(0), Input(1), OutputGrad(0)];
    let inputs = [&[2, 4, 3, 4][..], &[2, 3, 6, 2, 2, 2], &[2, 3, 6]].map(cases::uniform);
    let grouped = cases::case("LC", &inputs, |x| {
        ArrayD::from_shape_fn(vec![2, 6, 2, 3], |at| {
            let [image, channel, row, column] = [0, 1, 2, 3].map(|axis| at[axis]);
            let first = channel / 3 * 2;
            let window = cases::window(&x[0], &[image, first, row, column], &[1, 2, 2, 2]);
            let filter =
                cases::window(&x[1], &[row, column, channel, 0, 0, 0], &[1, 1, 1, 2, 2, 2]);
            (&window * &filter).sum() + x[2][[row, column, channel]]
        })
    });
    let inputs = [&[2, 4, 3][..], &[2, 5, 2, 3]].map(cases::uniform);
    let strided = cases::case("LC", &inputs, |x| {
        ArrayD::from_shape_fn(vec![2, 2, 5], |at| {
            let window = cases::window(&x[0], &[at[0], 2 * at[1], 0], &[1, 2, 3]);
            (&window * &cases::window(&x[1], &[at[1], at[2], 0, 0], &[1, 1, 2, 3])).sum()
        })
    });
    let strided = strided.key("stride", 2).key("order", "NHWC").key("no_bias", true);
    vec![
        grouped.key("kernel", 2).key("group", 2).backward("LCGradient", &roles, &[1, 2, 0]),
        strided.key("kernel", 2).backward("LCGradient", &roles, &[1, 0]),
    ]
});
