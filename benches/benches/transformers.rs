//! The kernels of transformers and of quantised models. An element of throughput is one arithmetic
//! operation, to compare with `machine/peak` of the `kernels` benchmark.

mod common;

use std::ops::Range;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use doppio_kernels::attention::{Attention, Guard, Strides, Visibility};
use doppio_kernels::block_quantized::BlockMatrix;
use doppio_kernels::conv::Conv2d;
use doppio_kernels::elementwise::rotate_halves;
use doppio_kernels::integer::{Codes, Destination, FilterForm, Rounding, Scaling, Word, convolve};
use doppio_kernels::normalization::RowNorm;

use self::common::{operations, square, values};

/// Each query sees so many keys.
struct Unmasked(usize);

impl Visibility for Unmasked {
    fn keys_of(&self, _: usize, _: Range<usize>) -> Range<usize> {
        0..self.0
    }

    fn is_plain(&self) -> bool {
        true
    }

    fn varies_by_head(&self) -> bool {
        false
    }

    fn biases(&self, _: [usize; 3], _: Range<usize>, biases: &mut [f32]) {
        biases.fill(0.0);
    }
}

fn attention(c: &mut Criterion) {
    const HEADS: usize = 6;
    const WIDTH: usize = 64;
    let mut group = c.benchmark_group("attention");
    for (name, queries, keys) in [("short", 128, 128), ("long", 1500, 1500), ("decoding", 1, 2048)]
    {
        let vectors = values(keys * HEADS * WIDTH);
        let strides = Strides { sample: 0, head: WIDTH, position: HEADS * WIDTH, group: 1 };
        let attention = Attention {
            sizes: [1, HEADS, queries],
            width: WIDTH,
            value_width: WIDTH,
            operands: [(&vectors, strides); 3],
            scale: 0.125,
            softcap: 0.0,
            sinks: None,
            guard: Guard::None,
            visibility: &Unmasked(keys),
        };
        let mut y = values(queries * HEADS * WIDTH);
        group.throughput(operations(2 * HEADS * queries * keys * WIDTH));
        group.bench_function(name, |b| b.iter(|| attention.compute(&mut y, true)));
    }
}

fn rows(c: &mut Criterion) {
    const ROWS: usize = 128;
    const COLUMNS: usize = 768;
    let x = values(ROWS * COLUMNS);
    let mut y = x.clone();
    let mut group = c.benchmark_group("rows");
    group.throughput(Throughput::Bytes(size_of_val(&x[..]) as u64));
    let norm = RowNorm {
        columns: COLUMNS,
        centers: true,
        epsilon: 1e-5,
        scale: Some(&x[..COLUMNS]),
        bias: None,
    };
    let [mut means, mut deviations] = [ROWS; 2].map(values);
    group.bench_function("layer norm", |b| {
        b.iter(|| norm.apply(&x, &mut y, [&mut means, &mut deviations]));
    });
    group.bench_function("rotary", |b| b.iter(|| rotate_halves(&x, [&x, &x], 64, &mut y)));
}

fn byte_convolutions(c: &mut Criterion) {
    let mut group = c.benchmark_group("int8");
    for (name, [size, in_channels, out_channels, groups, kernel]) in [
        ("1x1", [28, 512, 128, 1, 1]),
        ("1x1 shallow", [56, 64, 256, 1, 1]),
        ("3x3", [14, 256, 256, 1, 3]),
        ("depthwise", [56, 144, 144, 144, 3]),
    ] {
        let window = square(kernel, 1);
        let conv = Conv2d { batch: 1, input: [size; 2], in_channels, out_channels, groups, window };
        let form = FilterForm { shape: conv.filter(), word: Word::fastest(true) };
        let mut packed = vec![0; form.packed_len()];
        form.pack(&|_, tap, weights| weights.fill(tap as i16 - 3), &mut packed);
        let x =
            Codes { bytes: &vec![7; size * size * in_channels], is_signed: false, zero_point: 3 };
        let scaling =
            Scaling { integer_biases: &[0], scales: &[0.01], biases: &[0.0], factor: 1.0 };
        let rounding = Rounding { zero_point: 0, limits: [0.0, 255.0] };
        let mut y = vec![0; size * size * out_channels];
        group.throughput(operations(y.len() * kernel * kernel * in_channels / groups));
        group.bench_function(name, |b| {
            b.iter(|| {
                let y = Destination::Codes(&mut y, rounding, None);
                convolve(&conv, x, (form.word, &packed), scaling, y);
            });
        });
    }
}

fn four_bit_products(c: &mut Criterion) {
    let matrix = BlockMatrix { k: 576, n: 1536, bits: 4, block_len: 32, has_zero_points: false };
    let BlockMatrix { k, n, .. } = matrix;
    let mut packed = vec![0; matrix.packed_len()];
    matrix.pack(&vec![0x5A; k * n / 2], &values(n * matrix.blocks()), &[], &mut packed);
    let mut group = c.benchmark_group("4-bit");
    for (name, m) in [("step", 1), ("prompt", 128)] {
        let a = values(m * k);
        let mut y = values(m * n);
        group.throughput(operations(m * k * n));
        group.bench_function(name, |b| b.iter(|| matrix.multiply(&a, &packed, &mut y)));
    }
}

criterion_group!(benches, attention, rows, byte_convolutions, four_bit_products);
criterion_main!(benches);
