use std::collections::HashSet;

use doppio_gemm::testing::{Cases, assert_close, for_each_isa};
use doppio_gemm::{Bias, Epilogue};

use super::input::Method;
use super::sizes::Sizes;
use super::*;
use crate::conv::tests::{random_window, tapped};
use crate::conv::{Conv2d, Layout, Window};
use crate::conv_planar;

const SAME_3X3: Window = Window { kernel: [3, 3], stride: [1, 1], dilation: [1, 1], pads: [1; 4] };

/// The operands of a convolution and what it gives, all in one layout.
struct Example {
    sizes: Sizes,
    x: Vec<f32>,
    filter: Vec<f32>,
    dy: Vec<f32>,
    /// One for each channel of the input, or else of the output.
    biases: [Vec<f32>; 2],
    y: Vec<f32>,
    dx: Vec<f32>,
    dw: Vec<f32>,
    db: Vec<f32>,
}

impl Example {
    fn new(cases: &mut Cases, conv: &Conv2d, layout: Layout, density: f32) -> Self {
        let sizes = Sizes::new(conv, layout);
        let Sizes { in_pixels, out_pixels, taps, group_inputs, group_outputs, .. } = sizes;
        let index = |pixel: usize, pixels: usize, channel: usize, channels: usize| match layout {
            Layout::Nhwc => pixel * channels + channel,
            Layout::Nchw => (pixel / pixels * channels + channel) * pixels + pixel % pixels,
        };
        let x = cases.values(conv.batch * conv.in_channels * in_pixels);
        let filter = cases.values(sizes.filter_len());
        let mut dy = cases.values(conv.batch * conv.out_channels * out_pixels);
        dy.iter_mut().for_each(|dy| *dy = if dy.abs() <= density { *dy / density } else { 0.0 });
        let biases = [cases.values(conv.in_channels), cases.values(conv.out_channels)];

        let [mut y, mut dx, mut dw, mut db] =
            [dy.len(), x.len(), filter.len(), conv.out_channels].map(|len| vec![0.0f64; len]);
        for (pixel, channel) in (0..x.len()).map(|i| (i / conv.in_channels, i % conv.in_channels)) {
            dx[index(pixel, in_pixels, channel, conv.in_channels)] = biases[0][channel].into();
        }
        for pixel in 0..conv.batch * out_pixels {
            let inside = tapped(&conv.window, conv.input, pixel);
            for (out, db) in db.iter_mut().enumerate() {
                let output = index(pixel, out_pixels, out, conv.out_channels);
                y[output] = biases[1][out].into();
                *db += f64::from(dy[output]);
                for &(tap, under) in &inside {
                    for within in 0..group_inputs {
                        let channel = out / group_outputs * group_inputs + within;
                        let input = index(under, in_pixels, channel, conv.in_channels);
                        let weight = index(out * taps + tap, taps, within, group_inputs);
                        y[output] += f64::from(x[input] * filter[weight]);
                        dx[input] += f64::from(dy[output] * filter[weight]);
                        dw[weight] += f64::from(dy[output] * x[input]);
                    }
                }
            }
        }
        let [y, dx, dw, db] = [y, dx, dw, db].map(|sums| sums.iter().map(|&v| v as f32).collect());
        Self { sizes, x, filter, dy, biases, y, dx, dw, db }
    }

    /// The gradients of the input, the filter and the bias, and how the first was computed.
    fn gradients(&self) -> ([Vec<f32>; 3], Method) {
        let Sizes { ref conv, layout, out_pixels, .. } = self.sizes;
        let plan = InputGradient::new(conv, layout, &self.dy);
        let [mut prepared, mut dx, mut dw, mut db] =
            [plan.filter_len(), self.dx.len(), self.dw.len(), self.db.len()]
                .map(|len| vec![f32::NAN; len]);
        plan.prepare(&self.filter, &mut prepared);
        plan.compute(&self.dy, &prepared, Some(&self.biases[0]), &mut dx);
        filter_gradient(conv, layout, &self.x, &self.dy, &mut dw);
        sum_channels(layout, out_pixels, &self.dy, &mut db);
        ([dx, dw, db], plan.method)
    }

    fn check(&self, methods: &mut HashSet<Method>) {
        let Sizes { ref conv, layout, .. } = self.sizes;
        let compare = |found: &[f32], expected: &[f32], what| {
            let scale = expected.iter().fold(1.0, |scale, value| value.abs().max(scale));
            assert_close(found, expected, 3e-5 * scale, (what, conv, layout));
        };
        for_each_isa(|| {
            let ([dx, dw, db], method) = self.gradients();
            methods.insert(method);
            compare(&dx, &self.dx, "dx");
            compare(&dw, &self.dw, "dw");
            compare(&db, &self.db, "db");
            if layout == Layout::Nchw && conv_planar::suits(conv) {
                let mut y = vec![f32::NAN; self.y.len()];
                let epilogue =
                    Epilogue { bias: Bias::Columns(&self.biases[1]), ..Epilogue::ASSIGN };
                conv_planar::convolve(conv, &self.x, &self.filter, &mut y, &epilogue);
                compare(&y, &self.y, "y");
            }
        });
    }
}

#[test]
fn gradients_of_any_shape_match_the_reference() {
    crate::set_num_threads(3);
    let mut cases = Cases::new(1);
    let mut methods = HashSet::new();
    for _ in 0..400 {
        let groups = cases.pick(&[1, 1, 1, 2, 11]);
        let choices: &[usize] = if groups > 2 { &[1, 1, 1, 2] } else { &[0, 1, 1, 2, 3, 9, 20] };
        let conv = Conv2d {
            batch: cases.pick(&[0, 1, 1, 2, 3]),
            input: [(); 2].map(|()| cases.pick(&[0, 1, 4, 7, 13, 18])),
            in_channels: groups * cases.pick(choices),
            out_channels: groups * cases.pick(choices),
            groups,
            window: random_window(&mut cases),
        };
        let layout = cases.pick(&[Layout::Nchw, Layout::Nhwc]);
        let density = cases.pick(&[1.0, 0.1]);
        Example::new(&mut cases, &conv, layout, density).check(&mut methods);
    }
    let expected =
        [Method::Dense, Method::Sparse, Method::Planar, Method::Depthwise, Method::Forward(None)];
    assert!(expected.iter().all(|method| methods.contains(method)), "{methods:?}");
}

/// Large enough to be cut into tasks, parts and blocks.
fn large_layers() -> [(Conv2d, f32); 9] {
    let layer = |batch, input, [in_channels, out_channels, groups]: [usize; 3], window| Conv2d {
        batch,
        input,
        in_channels,
        out_channels,
        groups,
        window,
    };
    let strided = Window { stride: [2, 2], ..SAME_3X3 };
    let pointwise = Window { kernel: [1, 1], pads: [0; 4], ..SAME_3X3 };
    let valid = Window { kernel: [5, 5], ..pointwise };
    [
        (layer(2, [15, 17], [24, 33, 1], Window { pads: [0, 1, 2, 1], ..SAME_3X3 }), 1.0),
        (layer(1, [101, 45], [6, 10, 1], strided), 1.0),
        (layer(2, [63, 41], [35, 35, 35], strided), 1.0),
        (layer(19, [12, 12], [11, 7, 1], valid), 0.2),
        (layer(1, [7, 7], [12, 210, 1], valid), 0.2),
        (layer(3, [70, 33], [1, 7, 1], valid), 1.0),
        (layer(4, [13, 11], [9, 21, 1], pointwise), 1.0),
        (layer(5, [19, 17], [15, 39, 3], pointwise), 0.3),
        (layer(3, [30, 41], [10, 6, 2], Window { stride: [2, 3], ..pointwise }), 1.0),
    ]
}

#[test]
fn gradients_of_large_layers_match_the_reference_on_any_number_of_threads() {
    crate::set_num_threads(3);
    let mut cases = Cases::new(2);
    let mut methods = HashSet::new();
    for (conv, density) in large_layers() {
        for layout in [Layout::Nchw, Layout::Nhwc] {
            let example = Example::new(&mut cases, &conv, layout, density);
            example.check(&mut methods);
            // A loop within a task runs on that task's thread alone.
            let shared = example.gradients();
            doppio_threads::parallel_for(2, |_| assert!(example.gradients() == shared, "{conv:?}"));
        }
    }
    assert!(methods.iter().any(|method| matches!(method, Method::Forward(Some(_)))), "{methods:?}");
}

#[test]
fn a_gradient_of_zero_times_an_infinity_is_nan() {
    let window = Window { kernel: [5, 5], pads: [0; 4], ..SAME_3X3 };
    let conv =
        Conv2d { batch: 2, input: [12, 12], in_channels: 11, out_channels: 7, groups: 1, window };
    let mut cases = Cases::new(3);
    for layout in [Layout::Nchw, Layout::Nhwc] {
        let mut example = Example::new(&mut cases, &conv, layout, 0.1);
        example.dy.fill(0.0);
        example.x[0] = f32::INFINITY;
        example.filter[0] = f32::INFINITY;
        for_each_isa(|| {
            let ([dx, dw, _], method) = example.gradients();
            let count_nan = |values: &[f32]| values.iter().filter(|value| value.is_nan()).count();
            assert_eq!(method, Method::Sparse);
            // The first weight meets one input for each output pixel, and the first input one
            // weight for each output channel.
            assert_eq!([count_nan(&dx), count_nan(&dw)], [2 * 8 * 8, 7]);
        });
    }
}
