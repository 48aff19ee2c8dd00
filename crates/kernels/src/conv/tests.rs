use doppio_gemm::testing::{Cases, Terms, assert_close, for_each_isa};
use doppio_gemm::{Bias, Epilogue, Finiteness, extent};

use super::direct::Zeros;
use super::*;

const SAME_3X3: Window = Window { kernel: [3, 3], stride: [1, 1], dilation: [1, 1], pads: [1; 4] };

pub(crate) fn random_window(cases: &mut Cases) -> Window {
    let padded = cases.size(0..=3) > 0;
    Window {
        kernel: [(); 2].map(|()| cases.pick(&[1, 1, 2, 3, 3, 5])),
        stride: [(); 2].map(|()| cases.pick(&[1, 1, 2, 3])),
        dilation: [(); 2].map(|()| cases.pick(&[1, 1, 1, 2])),
        pads: [(); 4].map(|()| if padded { cases.size(0..=3) } else { 0 }),
    }
}

/// The taps of the window at output pixel `pixel` of a batch that fall inside the image, each with
/// the index of the input pixel under it.
pub(crate) fn tapped(window: &Window, input: [usize; 2], pixel: usize) -> Vec<(usize, usize)> {
    let [height, width] = window.output(input);
    let image = pixel / (height * width);
    let position = [pixel / width % height, pixel % width];
    let under = |tap: usize| {
        let tap = [tap / window.kernel[1], tap % window.kernel[1]];
        let [y, x] = [0, 1].map(|axis| {
            let padded = position[axis] * window.stride[axis] + tap[axis] * window.dilation[axis];
            padded.checked_sub(window.pads[axis]).filter(|&index| index < input[axis])
        });
        Some((image * input[0] + y?) * input[1] + x?)
    };
    (0..volume(&window.kernel)).filter_map(|tap| Some((tap, under(tap)?))).collect()
}

/// Everything is in NHWC order.
fn reference(conv: &Conv2d, x: &[f32], raw: &[f32]) -> Vec<f32> {
    let inputs = conv.in_channels / conv.groups;
    let outputs = conv.out_channels / conv.groups;
    let mut y = Vec::new();
    for pixel in 0..conv.batch * volume(&conv.output()) {
        let taps = tapped(&conv.window, conv.input, pixel);
        y.extend((0..conv.out_channels).map(|channel| {
            let products = taps.iter().flat_map(|&(tap, under)| {
                let x = &x[under * conv.in_channels + channel / outputs * inputs..][..inputs];
                x.iter().zip(&raw[(channel * volume(&conv.window.kernel) + tap) * inputs..])
            });
            products.map(|(&x, &weight)| f64::from(x) * f64::from(weight)).sum::<f64>() as f32
        }));
    }
    y
}

/// Moves the last axis of each matrix of `rows` by `columns` to the front.
fn channels_first(data: &[f32], rows: usize, columns: usize) -> Vec<f32> {
    let len = rows * columns;
    (0..data.len()).map(|i| data[i / len * len + i % rows * columns + i % len / rows]).collect()
}

fn with_filter(
    conv: &Conv2d,
    raw: &[f32],
    layout: Layout,
    form: Option<Winograd>,
    work: impl FnOnce(Filter),
) {
    let shape = conv.filter();
    let mut packed = vec![f32::NAN; shape.packed_len()];
    shape.pack(raw, layout, &mut packed);
    let Some(form) = form else { return work(Filter::Packed(&packed, Finiteness::of(raw))) };
    let mut transformed = vec![f32::NAN; form.filter_len(&shape)];
    form.transform_filter(&shape, &packed, &mut transformed);
    work(Filter::Winograd(form, &transformed));
}

fn check(cases: &mut Cases, conv: &Conv2d, form: Option<Winograd>) {
    let pixels = volume(&conv.output());
    let channels = conv.out_channels;
    let [k, _] = conv.filter().group_matrix();
    let x = cases.values(conv.batch * conv.image_len());
    let raw = cases.values(channels * k);
    let shape = [conv.batch * pixels, channels];
    let stride = channels + cases.pick(&[0, 3]);
    let product = reference(conv, &x, &raw);
    let terms = Terms::new(cases, shape, false);
    let tolerance = if form.is_some() { 1e-6 } else { 3e-7 } * (k + 8) as f32;

    let old = cases.values(extent(shape, [stride, 1]));
    let expected = terms.apply(&product, &old, stride);
    for_each_isa(|| {
        with_filter(conv, &raw, Layout::Nhwc, form, |filter| {
            let mut y = old.clone();
            conv2d_nhwc(conv, &x, filter, &mut y, stride, &terms.epilogue());
            assert_close(&y, &expected, tolerance, ("NHWC", conv, form));
        });
    });

    let old = cases.values(product.len());
    let first = |data: &[f32]| channels_first(data, pixels, channels);
    let raw = channels_first(&raw, volume(&conv.window.kernel), conv.in_channels / conv.groups);
    let x = channels_first(&x, volume(&conv.input), conv.in_channels);
    let residual = terms.epilogue().residual.map(first);
    with_filter(conv, &raw, Layout::Nchw, form, |filter| {
        let mut y = first(&old);
        conv2d_nchw(
            conv,
            &x,
            filter,
            &mut y,
            &Epilogue { residual: residual.as_deref(), ..terms.epilogue() },
        );
        assert_close(
            &y,
            &first(&terms.apply(&product, &old, channels)),
            tolerance,
            ("NCHW", conv, form),
        );
    });
}

fn plain(
    batch: usize,
    input: [usize; 2],
    [in_channels, out_channels]: [usize; 2],
    window: Window,
) -> Conv2d {
    Conv2d { batch, input, in_channels, out_channels, groups: 1, window }
}

#[test]
fn general_and_grouped_convolutions_match_the_reference() {
    let mut cases = Cases::new(1);
    for _ in 0..400 {
        let groups = cases.pick(&[1, 1, 2, 3]);
        let input = [cases.size(0..=9), cases.size(1..=11)];
        let channels = [cases.size(0..=9), cases.pick(&[0, 1, 2, 7, 16, 24, 50, 67])]
            .map(|count| count * groups);
        let conv = plain(cases.pick(&[0, 1, 1, 2, 3]), input, channels, random_window(&mut cases));
        check(&mut cases, &Conv2d { groups, ..conv }, None);
    }
}

#[test]
fn depthwise_convolutions_match_the_reference() {
    let mut cases = Cases::new(2);
    for _ in 0..600 {
        let groups = cases.size(2..=70);
        let input = [cases.size(1..=9), cases.pick(&[1, 2, 7, 13, 22, 61])];
        let window = if cases.flip() {
            random_window(&mut cases)
        } else {
            Window { kernel: [3, 3], ..random_window(&mut cases) }
        };
        let conv = plain(cases.size(1..=2), input, [groups; 2], window);
        check(&mut cases, &Conv2d { groups, ..conv }, None);
    }
}

#[test]
fn groups_of_four_match_the_reference() {
    let mut cases = Cases::new(11);
    for _ in 0..100 {
        let groups = cases.size(2..=11);
        let input = [cases.size(1..=6), cases.pick(&[1, 7, 16])];
        let conv = plain(cases.size(1..=2), input, [4 * groups; 2], random_window(&mut cases));
        check(&mut cases, &Conv2d { groups, ..conv }, None);
    }
}

fn line_window(taps: usize, stride: usize, dilation: usize, [left, right]: [usize; 2]) -> Window {
    Window {
        kernel: [1, taps],
        stride: [1, stride],
        dilation: [1, dilation],
        pads: [0, left, 0, right],
    }
}

#[test]
fn winograd_along_a_line_matches_the_reference() {
    let mut cases = Cases::new(12);
    for _ in 0..100 {
        let pads = [(); 2].map(|()| cases.pick(&[0, 2, 19]));
        let window = line_window(cases.size(1..=11), 1, cases.pick(&[1, 1, 2, 5]), pads);
        let input = [cases.size(1..=2), cases.pick(&[1, 9, 40, 130])];
        let conv =
            plain(cases.size(1..=2), input, [cases.size(1..=20), cases.pick(&[1, 16, 70])], window);
        check(&mut cases, &conv, Some(Winograd::Line));
    }
}

#[test]
fn long_signals_match_the_reference() {
    let mut cases = Cases::new(13);
    for (window, form) in [
        (line_window(3, 2, 1, [1, 2]), None),
        (line_window(2, 1, 9000, [9000, 30]), None),
        (line_window(7, 1, 3, [9, 9]), Some(Winograd::Line)),
    ] {
        check(&mut cases, &plain(1, [1, 7001], [10, 2], window), form);
    }
}

#[test]
fn winograd_matches_the_reference() {
    let mut cases = Cases::new(3);
    for form in [Winograd::F2, Winograd::F4].repeat(80) {
        let input = [(); 2].map(|()| cases.size(1..=14));
        let channels = [cases.size(1..=35), cases.size(1..=70)];
        let conv = plain(
            cases.size(1..=2),
            input,
            channels,
            Window { pads: random_window(&mut cases).pads, ..SAME_3X3 },
        );
        check(&mut cases, &conv, Some(form));
    }
}

#[test]
fn convolutions_cut_into_blocks_and_parts_match_the_reference() {
    crate::set_num_threads(3);
    let mut cases = Cases::new(4);
    let pointwise = Window { kernel: [1, 1], pads: [0; 4], ..SAME_3X3 };
    let large = plain(2, [45, 83], [24, 9], SAME_3X3);
    let deep = plain(1, [5, 6], [1030, 70], SAME_3X3);
    for (conv, form) in [
        (large, None),
        (large, Some(Winograd::F2)),
        (large, Some(Winograd::F4)),
        (deep, None),
        (deep, Some(Winograd::F2)),
        (deep, Some(Winograd::F4)),
        (Conv2d { groups: 24, out_channels: 24, ..large }, None),
        (Conv2d { groups: 4, ..plain(2, [28, 29], [68, 136], pointwise) }, None),
        (plain(13, [9, 7], [70, 130], pointwise), None),
        (plain(1, [13, 13], [300, 270], Window { stride: [2, 2], ..pointwise }), None),
        (
            plain(
                3,
                [61, 59],
                [3, 20],
                Window { kernel: [7, 7], stride: [2, 2], pads: [3; 4], ..SAME_3X3 },
            ),
            None,
        ),
    ] {
        check(&mut cases, &conv, form);
    }
}

#[test]
fn convolutions_that_skip_zeros_match_the_reference_on_any_number_of_threads() {
    crate::set_num_threads(3);
    let mut cases = Cases::new(8);
    for _ in 0..12 {
        let window = random_window(&mut cases);
        let channels = [cases.pick(&[33, 64, 75]), 192];
        let input =
            [0, 1].map(|axis| window.span(axis) + window.stride[axis] * cases.size(18..=20));
        let conv = plain(cases.size(1..=2), input, channels, window);
        let x = cases.rectified(conv.batch * conv.image_len());
        let [k, columns] = conv.filter().group_matrix();
        let raw = cases.values(columns * k);
        let product = reference(&conv, &x, &raw);
        let terms = Terms::new(&mut cases, [product.len() / columns, columns], false);
        let old = cases.values(product.len());
        with_filter(&conv, &raw, Layout::Nhwc, None, |filter| {
            let run = || {
                let mut y = old.clone();
                conv2d_nhwc(&conv, &x, filter, &mut y, columns, &terms.epilogue());
                y
            };
            let skips = doppio_gemm::tile_shape().lanes >= 8;
            let zeros = Zeros::for_images(&conv, &x, Finiteness::Finite);
            assert_eq!(zeros != Zeros::Multiply, skips, "{conv:?}");
            let shared = run();
            let tolerance = 3e-7 * (k + 8) as f32;
            assert_close(&shared, &terms.apply(&product, &old, columns), tolerance, conv);
            doppio_threads::parallel_for(2, |_| assert!(run() == shared, "{conv:?}"));
        });
    }
}

#[test]
fn zero_times_an_infinite_weight_is_nan_where_zeros_are_skipped() {
    let mut cases = Cases::new(9);
    for kernel in [[1, 1], [3, 2]] {
        let conv = plain(1, [19, 20], [64, 128], Window { kernel, pads: [0; 4], ..SAME_3X3 });
        let x = cases.rectified(conv.image_len());
        let mut raw = cases.values(volume(&conv.filter().group_matrix()));
        cases.sprinkle(&mut raw, 1000);
        let expected = reference(&conv, &x, &raw);
        for_each_isa(|| {
            with_filter(&conv, &raw, Layout::Nhwc, None, |filter| {
                let mut y = vec![0.0; expected.len()];
                conv2d_nhwc(&conv, &x, filter, &mut y, 128, &Epilogue::ASSIGN);
                assert_close(&y, &expected, 1e-4, conv);
            });
        });
    }
}

/// The special values come in through the bias, which every method adds exactly.
#[test]
fn every_method_clamps_nan_and_infinities_as_clip_does() {
    use crate::elementwise::{Operand, clip};
    const INFINITY: f32 = f32::INFINITY;
    let dense = plain(1, [9, 10], [64, 64], SAME_3X3);
    let depthwise = Conv2d { groups: 67, ..plain(1, [9, 10], [67, 67], SAME_3X3) };
    let methods = [
        (dense, None),
        (dense, Some(Winograd::F2)),
        (dense, Some(Winograd::F4)),
        (Conv2d { out_channels: 67, ..dense }, None),
        (Conv2d { window: Window { kernel: [1, 1], pads: [0; 4], ..SAME_3X3 }, ..dense }, None),
        (depthwise, None),
        (Conv2d { window: Window { kernel: [5, 5], ..SAME_3X3 }, ..depthwise }, None),
    ];
    let limits = [[-INFINITY, INFINITY], [0.0, INFINITY], [0.0, 6.0], [f32::MIN, f32::MAX]];
    let mut cases = Cases::new(10);
    for (conv, form) in methods {
        let channels = conv.out_channels;
        let x = cases.rectified(conv.image_len());
        let raw = cases.values(channels * conv.filter().group_matrix()[0]);
        let mut bias = cases.values(channels);
        cases.sprinkle(&mut bias, 2);
        let mut sums = reference(&conv, &x, &raw);
        sums.iter_mut().zip(bias.iter().cycle()).for_each(|(sum, bias)| *sum += bias);
        for_each_isa(|| {
            with_filter(&conv, &raw, Layout::Nhwc, form, |filter| {
                for [min, max] in limits {
                    let mut expected = sums.clone();
                    clip(&[Operand::Output], &mut expected, min, max);
                    let epilogue =
                        Epilogue { bias: Bias::Columns(&bias), min, max, ..Epilogue::ASSIGN };
                    let mut y = vec![0.0; expected.len()];
                    conv2d_nhwc(&conv, &x, filter, &mut y, channels, &epilogue);
                    assert_close(&y, &expected, 1e-3, (conv, form, min, max));
                }
            });
        });
    }
}

#[test]
fn huge_strides_dilations_and_pads_take_little_memory() {
    let mut cases = Cases::new(5);
    let huge = 1 << 30;
    for window in [
        Window { dilation: [huge; 2], pads: [huge; 4], ..SAME_3X3 },
        Window { stride: [huge; 2], pads: [huge; 4], ..SAME_3X3 },
        Window { stride: [usize::MAX; 2], ..SAME_3X3 },
    ] {
        for groups in [1, 2, 6] {
            check(&mut cases, &Conv2d { groups, ..plain(2, [5, 4], [6, 6], window) }, None);
        }
    }
}

/// The bounds are those that `docs/kernels.md` states.
#[test]
fn rounding_stays_within_the_stated_bounds() {
    let mut cases = Cases::new(6);
    let norm = |values: &mut dyn Iterator<Item = f32>| {
        values.map(|value| value * value).sum::<f32>().sqrt()
    };
    for inputs in [16, 512] {
        let conv = plain(1, [12, 12], [inputs, 32], SAME_3X3);
        let x = cases.values(conv.image_len());
        let raw = cases.values(32 * 9 * inputs);
        let expected = reference(&conv, &x, &raw);
        for (form, bound) in [(None, 2e-6), (Some(Winograd::F2), 2e-6), (Some(Winograd::F4), 5e-6)]
        {
            with_filter(&conv, &raw, Layout::Nhwc, form, |filter| {
                let mut y = vec![0.0; expected.len()];
                conv2d_nhwc(&conv, &x, filter, &mut y, 32, &Epilogue::ASSIGN);
                let error = norm(&mut y.iter().zip(&expected).map(|(a, b)| a - b))
                    / norm(&mut expected.iter().copied());
                assert!(error < bound, "{form:?} with {inputs} channels is off by {error}");
            });
        }
    }
}

#[test]
fn results_do_not_depend_on_the_threads() {
    crate::set_num_threads(3);
    let mut cases = Cases::new(7);
    let wide = plain(1, [15, 14], [300, 90], SAME_3X3);
    let pointwise = Window { kernel: [1, 1], pads: [0; 4], ..SAME_3X3 };
    for (conv, form) in [
        (wide, None),
        (wide, Some(Winograd::F2)),
        (wide, Some(Winograd::F4)),
        (Conv2d { window: pointwise, ..wide }, None),
        (plain(1, [5, 13], [500, 64], Window { stride: [2, 1], ..pointwise }), None),
        (plain(1, [3, 13], [900, 32], pointwise), None),
    ] {
        let channels = conv.out_channels;
        let [k, _] = conv.filter().group_matrix();
        let x: Vec<_> = cases.values(conv.image_len()).iter().map(|value| value.max(0.0)).collect();
        let raw = cases.values(channels * k);
        let bias = cases.values(channels);
        let epilogue = Epilogue { bias: Bias::Columns(&bias), ..Epilogue::ASSIGN };
        with_filter(&conv, &raw, Layout::Nhwc, form, |filter| {
            let run = || {
                let mut y = vec![0.0; volume(&conv.output()) * channels];
                conv2d_nhwc(&conv, &x, filter, &mut y, channels, &epilogue);
                y
            };
            let shared = run();
            // Inside a task, a kernel runs on one thread.
            doppio_threads::parallel_for(2, |_| assert!(run() == shared, "{conv:?}, {form:?}"));
        });
    }
}

#[test]
fn the_cost_model_takes_winograd_only_where_it_pays() {
    assert_eq!(plain(1, [56, 56], [64, 64], SAME_3X3).winograd(), Some(Winograd::F4));
    assert_eq!(plain(1, [224, 224], [3, 64], SAME_3X3).winograd(), None);
    assert_eq!(plain(1, [1, 1], [512, 512], SAME_3X3).winograd(), None);
    assert_eq!(
        plain(1, [56, 56], [64, 64], Window { stride: [2, 2], ..SAME_3X3 }).winograd(),
        None
    );
}
