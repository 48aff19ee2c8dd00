use doppio_gemm::testing::{Cases, for_each_isa};

use super::*;
use crate::conv::tests::{random_window, tapped};
use crate::conv::{Conv2d, Window, volume};

fn bytes(cases: &mut Cases, len: usize) -> Vec<u8> {
    (0..len).map(|_| cases.size(0..=255) as u8).collect()
}

fn value(code: u8, is_signed: bool) -> i32 {
    if is_signed { (code as i8).into() } else { code.into() }
}

fn round(steps: f32, rounding: Rounding) -> f32 {
    steps.clamp(rounding.limits[0], rounding.limits[1]).round_ties_even()
}

/// The weights are in NHWC order.
fn sums(conv: &Conv2d, x: Codes, weights: &[i16]) -> Vec<i32> {
    let depth = conv.in_channels / conv.groups;
    let width = conv.out_channels / conv.groups;
    let centred = |code: u8| value(code, x.is_signed) - value(x.zero_point, x.is_signed);
    let mut sums = Vec::new();
    for pixel in 0..conv.batch * volume(&conv.output()) {
        let taps = tapped(&conv.window, conv.input, pixel);
        sums.extend((0..conv.out_channels).map(|channel| {
            let pairs = taps.iter().flat_map(|&(tap, under)| {
                let codes = &x.bytes[under * conv.in_channels + channel / width * depth..][..depth];
                codes.iter().zip(&weights[(channel * volume(&conv.window.kernel) + tap) * depth..])
            });
            pairs.map(|(&code, &weight)| centred(code) * i32::from(weight)).sum::<i32>()
        }));
    }
    sums
}

/// The factors are powers of two, so that no instruction set rounds differently.
fn check(cases: &mut Cases, conv: &Conv2d) {
    let channels = conv.out_channels;
    let taps = volume(&conv.window.kernel);
    let depth = conv.in_channels / conv.groups;
    let fits_bytes = cases.size(0..=3) > 0;
    let zero_point = if fits_bytes { 128 } else { 3 };
    let weights = bytes(cases, channels * taps * depth).into_iter();
    let weights = Vec::from_iter(weights.map(|code| i16::from(code) - zero_point));
    let images = bytes(cases, conv.batch * conv.image_len() + 1);
    let x = Codes { bytes: &images[1..], is_signed: cases.flip(), zero_point: images[0] };
    let scales = Vec::from_iter((0..channels).map(|_| cases.pick(&[1.0 / 64.0, 1.0 / 512.0])));
    let biases = cases.values(channels);
    let scaling = Scaling { integer_biases: &[-77], scales: &scales, biases: &biases, factor: 0.5 };
    let real = |(at, sum): (usize, i32)| {
        ((sum - 77) as f32 * scales[at % channels] + biases[at % channels]) * 0.5
    };
    let floats = Vec::from_iter(sums(conv, x, &weights).into_iter().enumerate().map(real));

    let rounding = Rounding { zero_point: -5, limits: [-123.0, 132.0] };
    let others = bytes(cases, floats.len());
    let addend = cases.flip().then(|| Addend {
        codes: &others,
        is_signed: cases.flip(),
        zero_point: 9,
        factors: [0.5, 0.25],
        rounding: Rounding { zero_point: 20, limits: [0.0, 235.0] },
    });
    let code = |(&steps, &other): (&f32, &u8)| {
        let steps = round(steps, rounding);
        let (steps, rounding) = addend.map_or((steps, rounding), |addend| {
            let sum = steps * 0.5 + (value(other, addend.is_signed) - 9) as f32 * 0.25;
            (round(sum, addend.rounding), addend.rounding)
        });
        (steps as i32 + rounding.zero_point) as u8
    };
    let codes = Vec::from_iter(floats.iter().zip(&others).map(code));

    for_each_isa(|| {
        let form = FilterForm { shape: conv.filter(), word: Word::fastest(fits_bytes) };
        let mut packed = vec![-1; form.packed_len()];
        let read = |channel: usize, tap: usize, to: &mut [i16]| {
            to.copy_from_slice(&weights[(channel * taps + tap) * depth..][..depth]);
        };
        form.pack(&read, &mut packed);
        let filter = (form.word, &packed[..]);
        let mut found = vec![f32::NAN; floats.len()];
        convolve(conv, x, filter, scaling, Destination::Floats(&mut found));
        assert!(found == floats, "floats of {conv:?} in {form:?}");
        let mut found = vec![0; codes.len()];
        convolve(conv, x, filter, scaling, Destination::Codes(&mut found, rounding, addend));
        assert!(found == codes, "codes of {conv:?} in {form:?}");
    });
}

#[test]
fn convolutions_of_bytes_are_exact() {
    let mut cases = Cases::new(1);
    for _ in 0..200 {
        let [groups, depth, width] = match cases.size(0..=3) {
            0 => [cases.pick(&[2, 32, 45]), 1, 1],
            _ => [
                cases.pick(&[1, 1, 3]),
                cases.pick(&[1, 3, 4, 10, 16]),
                cases.pick(&[1, 7, 32, 70]),
            ],
        };
        let conv = Conv2d {
            batch: cases.size(0..=2),
            input: [cases.pick(&[1, 1, 5, 9]), cases.size(1..=11)],
            in_channels: groups * depth,
            out_channels: groups * width,
            groups,
            window: random_window(&mut cases),
        };
        check(&mut cases, &conv);
    }
}

#[test]
fn layers_cut_into_bands_and_parts_are_exact() {
    let mut cases = Cases::new(2);
    for (input, [in_channels, out_channels], side) in
        [([1, 700], [400, 9], 1), ([1, 5], [900, 300], 1), ([70, 66], [16, 5], 3)]
    {
        let window =
            Window { kernel: [side; 2], stride: [1; 2], dilation: [1; 2], pads: [side / 2; 4] };
        check(
            &mut cases,
            &Conv2d { batch: 1, input, in_channels, out_channels, groups: 1, window },
        );
    }
}

#[test]
fn quantising_rounds_ties_to_even_and_saturates() {
    let rounding = Rounding { zero_point: -3, limits: [-125.0, 130.0] };
    let x = Vec::from_iter((-300..300).map(|step| step as f32).chain([f32::NAN, f32::INFINITY]));
    let expected = x.iter().map(|x| (round((x / 2.0).max(-200.0), rounding) as i32 - 3) as u8);
    let expected = Vec::from_iter(expected);
    for_each_isa(|| {
        let mut y = vec![0; x.len()];
        quantize(&x, 2.0, rounding, &mut y);
        assert_eq!(y, expected);
        assert_eq!(extremes(&x[..601].repeat(200)), [-300.0, 299.0]);
        assert_eq!(extremes(&[2.0, 3.0]), [0.0, 3.0]);
    });
}
