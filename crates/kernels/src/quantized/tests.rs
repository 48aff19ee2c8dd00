use doppio_gemm::testing::{Cases, for_each_isa};
use doppio_simd::instruction_set;

use super::{Bytes, Convolution, Encoding, Target, dequantize, pool, quantize, sum};
use crate::conv::{Conv2d, Window};
use crate::pool::{Pool2d, Reduction};

struct Random(Vec<u8>, Encoding);

impl Random {
    fn new(cases: &mut Cases, len: usize) -> Self {
        let data = (0..len).map(|_| cases.size(0..=255) as u8).collect();
        let scale = cases.pick(&[0.01, 0.023]);
        let zero_point = cases.pick(&[0, 97, 128, 255]);
        Self(data, Encoding { scale, zero_point })
    }

    fn bytes(&self) -> Bytes<'_> {
        Bytes { data: &self.0, encoding: self.1 }
    }

    fn at(&self, index: usize) -> f64 {
        self.1.decode(self.0[index]).into()
    }
}

/// Fits the target to the real results, and asserts that `compute` gives the nearest bytes.
///
/// Fixed-point scaling first rounds to a grid, which is less than twice the `step` of a sum.
fn check(
    exact: &[f64],
    step: f64,
    relu: bool,
    case: impl std::fmt::Debug,
    compute: impl Fn(Target, &mut [u8]),
) {
    let scale = exact.iter().fold(0.1, |largest, value| value.abs().max(largest)) / 140.0;
    let target = Target { encoding: Encoding { scale: scale as f32, zero_point: 120 }, relu };
    for_each_isa(|| {
        let mut found = vec![7; exact.len()];
        compute(target, &mut found);
        for (index, (&found, exact)) in found.iter().zip(exact).enumerate() {
            let level = (exact / scale + 120.0).clamp(target.lowest().into(), 255.0);
            assert!(
                (f64::from(found) - level).abs() < 0.501 + step / scale,
                "element {index} is {found}, not {level}, on {} in {case:?}",
                instruction_set()
            );
        }
    });
}

fn random_window(cases: &mut Cases, dilation: usize) -> Window {
    let mut pair = |most| [cases.size(1..=most), cases.size(1..=most)];
    let kernel = pair(3);
    let stride = pair(2);
    let dilation = pair(dilation);
    Window {
        kernel,
        stride,
        dilation,
        pads: [0, 1, 0, 1].map(|axis| cases.size(0..=kernel[axis] - 1)),
    }
}

/// Each (output pixel, tap, input pixel) that lies inside the images.
fn taps(batch: usize, [height, width]: [usize; 2], window: &Window) -> Vec<[usize; 3]> {
    let [rows, columns] = window.output([height, width]);
    let [tall, wide] = window.kernel;
    let each =
        (0..batch * rows * columns).flat_map(|to| (0..tall * wide).map(move |tap| (to, tap)));
    each.filter_map(|(to, tap)| {
        let y = window.pixel(0, to / columns % rows, tap / wide);
        let x = window.pixel(1, to % columns, tap % wide);
        (y < height && x < width).then(|| [to, tap, (to / columns / rows * height + y) * width + x])
    })
    .collect()
}

fn convolve(conv: Convolution, x: Bytes, filter: Bytes, target: Target, y: &mut [u8]) {
    let mut packed = vec![-1; conv.packed_len()];
    conv.pack(filter.data, &[filter.encoding], &mut packed);
    conv.run(x, (&packed, &[filter.encoding]), &|channel| 300 * channel as i32, target, y);
}

#[test]
fn convolutions_give_the_nearest_bytes() {
    let mut cases = Cases::new(1);
    for round in 0..90 {
        let [groups, inputs, outputs] = match round % 3 {
            0 => [cases.size(1..=70), 1, 1],
            1 => [1, cases.size(0..=20), cases.size(1..=40)],
            _ => [cases.size(2..=3), cases.size(1..=5), cases.size(1..=18)],
        };
        let pointwise = Window { kernel: [1; 2], stride: [1; 2], dilation: [1; 2], pads: [0; 4] };
        let window = if round % 5 == 0 { pointwise } else { random_window(&mut cases, 2) };
        let batch = cases.size(1..=2);
        let input = [cases.size(5..=8), cases.size(5..=9)];
        let in_channels = groups * inputs;
        let out_channels = groups * outputs;
        let conv = Conv2d { batch, input, in_channels, out_channels, groups, window };
        let transposed = round % 4 == 3;
        let kernel = window.kernel[0] * window.kernel[1];
        let mut sides = [(input, in_channels), (conv.output(), out_channels)];
        sides.rotate_left(usize::from(transposed));
        let [x_len, y_len] = sides.map(|([h, w], channels)| batch * h * w * channels);
        let x = Random::new(&mut cases, x_len);
        let filter = Random::new(&mut cases, out_channels * kernel * inputs);
        let step = f64::from(x.1.scale * filter.1.scale);
        let mut exact =
            Vec::from_iter((0..y_len).map(|at| (300 * (at % sides[1].1)) as f64 * step));
        for [to, tap, from] in taps(batch, input, &window) {
            for (m, c) in (0..out_channels).flat_map(|m| (0..inputs).map(move |c| (m, c))) {
                let mut ends =
                    [from * in_channels + m / outputs * inputs + c, to * out_channels + m];
                ends.rotate_left(usize::from(transposed));
                exact[ends[1]] += x.at(ends[0]) * filter.at((m * kernel + tap) * inputs + c);
            }
        }
        let conv = Convolution { conv, transposed };
        check(&exact, step, cases.flip(), conv, |target, y| {
            convolve(conv, x.bytes(), filter.bytes(), target, y);
        });
    }
}

#[test]
fn the_largest_products_neither_saturate_nor_wrap() {
    let window = Window { kernel: [1; 2], stride: [1; 2], dilation: [1; 2], pads: [0; 4] };
    for k in [2, 70_001] {
        let conv =
            Conv2d { batch: 7, input: [1; 2], in_channels: k, out_channels: 1, groups: 1, window };
        let data = vec![255; 7 * k];
        let encoding = Encoding { scale: 1.0, zero_point: 0 };
        let x = Bytes { data: &data, encoding };
        for_each_isa(|| {
            let scale = 255.0 * 255.0 * k as f32 / 200.0;
            let target = Target { encoding: Encoding { scale, zero_point: 0 }, relu: false };
            let mut y = [0; 7];
            convolve(Convolution { conv, transposed: false }, x, x, target, &mut y);
            assert_eq!(y, [200; 7]);
        });
    }
}

/// 5/16 is nearest to 0, but 5/8 rounds to 1, whose half rounds away from zero.
#[test]
fn sums_are_rounded_twice() {
    let window = Window { kernel: [1; 2], stride: [1; 2], dilation: [1; 2], pads: [0; 4] };
    let conv =
        Conv2d { batch: 4, input: [1; 2], in_channels: 1, out_channels: 1, groups: 1, window };
    let encoding = Encoding { scale: 1.0, zero_point: 100 };
    for (scale, expected) in [(5.0 / 16.0, [102, 101, 99, 132]), (3.0, [121, 103, 97, 255])] {
        let x = Bytes { data: &[107, 101, 99, 200], encoding };
        let filter = Bytes { data: &[1], encoding: Encoding { scale, zero_point: 0 } };
        for_each_isa(|| {
            let mut y = [0; 4];
            let target = Target { encoding, relu: false };
            convolve(Convolution { conv, transposed: false }, x, filter, target, &mut y);
            assert_eq!(y, expected);
        });
    }
}

#[test]
fn pools_give_the_nearest_bytes() {
    let mut cases = Cases::new(2);
    for round in 0..30 {
        let window = random_window(&mut cases, 1);
        let channels = cases.size(1..=40);
        let shape = Pool2d { batch: 2, input: [4, 5], channels, window };
        let x = Random::new(&mut cases, 40 * channels);
        let [rows, columns] = window.output(shape.input);
        let mut windows = vec![Vec::new(); 2 * rows * columns * channels];
        for [to, _, from] in taps(2, shape.input, &window) {
            (0..channels).for_each(|c| windows[to * channels + c].push(x.at(from * channels + c)));
        }
        let count_padding = round % 3 == 1;
        let reduction =
            if round % 3 == 0 { Reduction::Max } else { Reduction::Average { count_padding } };
        let reduce = |values: &Vec<f64>| match round % 3 {
            0 => values.iter().copied().fold(f64::MIN, f64::max),
            1 => values.iter().sum::<f64>() / (window.kernel[0] * window.kernel[1]) as f64,
            _ => values.iter().sum::<f64>() / values.len() as f64,
        };
        check(
            &Vec::from_iter(windows.iter().map(reduce)),
            0.0,
            cases.flip(),
            window,
            |target, y| {
                pool(&shape, reduction, x.bytes(), target, y);
            },
        );
    }
}

#[test]
fn sums_and_conversions_give_the_nearest_bytes() {
    let mut cases = Cases::new(3);
    for len in [0, 1, 9, 32, 75] {
        let terms = [(); 3].map(|()| Random::new(&mut cases, len));
        let exact = Vec::from_iter((0..len).map(|i| terms.iter().map(|term| term.at(i)).sum()));
        check(&exact, 0.0, cases.flip(), len, |target, y| {
            sum(&terms.each_ref().map(Random::bytes), target, y);
        });
        check(&Vec::from_iter((0..len).map(|i| terms[0].at(i))), 0.0, false, len, |target, y| {
            let mut floats = vec![0.0; len];
            dequantize(terms[0].bytes(), &mut floats);
            quantize(&floats, target, y);
        });
    }
}
