//! Cases on two images of 5 by 6 pixels, with grids of 2 by 3 bins.

use anyhow::Result;
use doppio_function_registry::register_cases;
use doppio_function_registry::testing::Role::{Input, Output, OutputGrad};
use doppio_function_registry::testing::{Case, distinct, uniform};
use doppio_tensor::Tensor;

use crate::reference::{fill, sum, values};

const CHANNELS: usize = 3;

register_cases!(|| {
    let upright = [[1.0, 1.0, 0.6, 9.0, 7.0], [0.0, -5.2, 3.0, 17.0, 13.3]];
    let rotated = [[1.0, 5.0, 4.0, 7.0, 3.0, 30.0], [0.0, 9.0, 1.0, 8.0, 9.0, -100.0]];
    let mut cases = Vec::new();
    for channels_last in [false, true] {
        cases.push(align("RoIAlign", &upright, channels_last));
        cases.push(align("RoIAlign", &upright[..1], channels_last));
        cases.push(align("RoIAlignRotated", &rotated, channels_last));
        cases.push(pool(&upright, channels_last));
    }
    cases
});

fn inputs<const N: usize>(x: fn(&[usize]) -> Tensor, rois: &[[f32; N]], last: bool) -> [Tensor; 2] {
    let rois = Tensor::from_slice(&[rois.len(), N], rois.as_flattened()).expect("cases are small");
    [x(&if last { [2, 5, 6, CHANNELS] } else { [2, CHANNELS, 5, 6] }), rois]
}

fn with_grid(case: Case, channels_last: bool) -> Case {
    let order = if channels_last { "NHWC" } else { "NCHW" };
    case.key("pooled_h", 2).key("pooled_w", 3).key("spatial_scale", 0.5).key("order", order)
}

/// The region, channel and bin of an element of the result.
fn place(index: usize, channels_last: bool) -> [usize; 3] {
    let region = index / (6 * CHANNELS);
    let rest = index % (6 * CHANNELS);
    if channels_last {
        [region, rest % CHANNELS, rest / CHANNELS]
    } else {
        [region, rest / 6, rest % 6]
    }
}

fn element(image: f64, channel: usize, pixel: usize, channels_last: bool) -> usize {
    let within = if channels_last { pixel * CHANNELS + channel } else { channel * 30 + pixel };
    image as usize * 30 * CHANNELS + within
}

/// A pixel's weight in a sample.
fn tent(position: f64, pixel: usize, size: f64) -> f64 {
    let nearness = 1.0 - (position.clamp(0.0, size - 1.0) - pixel as f64).abs();
    if (-1.0..=size).contains(&position) { nearness.max(0.0) } else { 0.0 }
}

fn align<const N: usize>(name: &str, rois: &[[f32; N]], channels_last: bool) -> Case {
    let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
        let [x, rois] = values(inputs);
        fill(&mut outputs[0], |index| {
            let [region, channel, bin] = place(index, channels_last);
            let roi = &rois[region * N..][..N];
            let [a, b, c, d] = [1, 2, 3, 4].map(|at| roi[at] / 2.0);
            let [center_x, center_y, width, height] =
                if N == 6 { [a, b, c, d] } else { [(a + c) / 2.0, (b + d) / 2.0, c - a, d - b] };
            let (sin, cos) = roi.get(5).map_or(0.0, |angle| angle.to_radians()).sin_cos();
            sum(4 * 30, |term| {
                let sample = term / 30;
                let pixel = term % 30;
                let across = width * (((bin % 3 * 2 + sample % 2) as f64 + 0.5) / 6.0 - 0.5);
                let down = height * (((bin / 3 * 2 + sample / 2) as f64 + 0.5) / 4.0 - 0.5);
                tent(center_x + across * cos + down * sin, pixel % 6, 6.0)
                    * tent(center_y + down * cos - across * sin, pixel / 6, 5.0)
                    * x[element(roi[0], channel, pixel, channels_last)]
                    / 4.0
            })
        })
    };
    with_grid(Case::new(name, inputs(uniform, rois, channels_last), reference), channels_last)
        .key("sampling_ratio", 2)
        .backward(&format!("{name}Gradient"), &[Input(0), Input(1), OutputGrad(0)], &[0])
}

fn pool(rois: &[[f32; 5]], channels_last: bool) -> Case {
    let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| -> Result<()> {
        let [x, rois] = values(inputs);
        for index in 0..outputs[0].len() {
            let [region, channel, bin] = place(index, channels_last);
            let roi = &rois[region * 5..];
            let overlaps = |pixel: usize, edge: usize, bin: usize, bins: f64| {
                let [first, last] = [edge, edge + 2].map(|at| (roi[at] / 2.0).round());
                let [start, end] =
                    [bin, bin + 1].map(|at| first + at as f64 * (last - first + 1.0) / bins);
                pixel as f64 + 1.0 > start && (pixel as f64) < end
            };
            let best = (0..30)
                .filter(|at| overlaps(at % 6, 1, bin % 3, 3.0) && overlaps(at / 6, 2, bin / 3, 2.0))
                .map(|at| (x[element(roi[0], channel, at, channels_last)] as f32, at as i32))
                .max_by(|a, b| a.0.total_cmp(&b.0));
            (outputs[0].data_mut()?[index], outputs[1].data_mut()?[index]) =
                best.unwrap_or((0.0, -1));
        }
        Ok(())
    };
    with_grid(Case::new("RoIPool", inputs(distinct, rois, channels_last), reference), channels_last)
        .outputs(2)
        .backward("RoIPoolGradient", &[Input(0), Input(1), Output(1), OutputGrad(0)], &[0])
}
