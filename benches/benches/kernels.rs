//! The kernels on shapes from real nets. An element of throughput is one floating-point operation of
//! the direct method, so `peak` gives the figure that one thread can reach without Winograd.

mod common;

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use doppio_kernels::conv::{Conv2d, Filter, Layout, conv2d_nchw, conv2d_nhwc};
use doppio_kernels::gemm::{
    Epilogue, Finiteness, Matrix, gemm_batched, gemm_packed, pack, packed_len,
};
use doppio_kernels::pool::{Pool2d, Reduction, pool2d_nhwc};
use doppio_kernels::threads::parallel_for;
use doppio_kernels::transpose::transpose;
use doppio_kernels::{num_threads, peak_loop};

use self::common::{operations, square, values};

/// Ordinary values that start at a cache line, as those of a tensor do.
struct Buffer {
    data: Vec<f32>,
    start: usize,
}

impl Buffer {
    fn new(len: usize) -> Self {
        let mut data = values(len + 16);
        let start = data.as_ptr().align_offset(64);
        data.truncate(start + len);
        Self { data, start }
    }

    fn get(&mut self) -> &mut [f32] {
        &mut self.data[self.start..]
    }
}

fn machine(c: &mut Criterion) {
    let mut group = c.benchmark_group("machine");
    group.bench_function("parallel loop", |b| {
        b.iter(|| parallel_for(num_threads(), |task| _ = black_box(task)))
    });
    group.throughput(operations(peak_loop())).bench_function("peak", |b| b.iter(peak_loop));
}

fn products(c: &mut Criterion) {
    let mut group = c.benchmark_group("gemm");
    for (name, [batch, m, k, n], [transpose_a, transpose_b]) in [
        ("square", [1, 1024, 1024, 1024], [false, false]),
        ("forward", [1, 64, 784, 512], [false, true]),
        ("input gradient", [1, 64, 512, 784], [false, false]),
        ("weight gradient", [1, 512, 64, 784], [true, false]),
        ("one row", [1, 1, 2048, 1000], [false, true]),
        ("one column", [1, 128, 256, 1], [false, true]),
        ("tiny batch", [128, 9, 64, 9], [false, true]),
    ] {
        let [mut a, mut b, mut out] = [m * k, k * n, m * n].map(|len| Buffer::new(batch * len));
        let (a, b, out) = (&*a.get(), &*b.get(), out.get());
        let view = |data, rows, columns, transposed| {
            if transposed {
                Matrix::new(data, columns, rows).t()
            } else {
                Matrix::new(data, rows, columns)
            }
        };
        let operands = |i: usize| {
            (view(&a[i * m * k..], m, k, transpose_a), view(&b[i * k * n..], k, n, transpose_b))
        };
        group.throughput(operations(batch * m * k * n));
        group.bench_function(name, |bench| {
            bench.iter(|| gemm_batched(batch, operands, out, &Epilogue::ASSIGN))
        });
        if batch == 1 && transpose_b {
            let ((a, b), mut packed) = (operands(0), Buffer::new(packed_len(k, n)));
            pack(b, packed.get());
            group.bench_function(format!("{name}, packed"), |bench| {
                bench.iter(|| {
                    gemm_packed(a, packed.get(), Finiteness::Finite, n, out, n, &Epilogue::ASSIGN)
                });
            });
        }
    }
}

fn convolutions(c: &mut Criterion) {
    let mut group = c.benchmark_group("conv");
    for (name, [size, in_channels, out_channels, groups], window) in [
        ("first layer", [224, 3, 64, 1], square(7, 2)),
        ("1x1", [28, 512, 128, 1], square(1, 1)),
        ("1x1 shallow", [112, 16, 96, 1], square(1, 1)),
        ("3x3", [56, 64, 64, 1], square(3, 1)),
        ("3x3 small map", [14, 256, 256, 1], square(3, 1)),
        ("3x3 strided", [56, 128, 128, 1], square(3, 2)),
        ("depthwise", [56, 144, 144, 144], square(3, 1)),
        ("grouped", [28, 240, 240, 3], square(1, 1)),
        ("groups of 4", [56, 128, 128, 32], square(3, 1)),
    ] {
        let conv = Conv2d { batch: 1, input: [size; 2], in_channels, out_channels, groups, window };
        let (shape, pixels) = (conv.filter(), conv.output()[0].pow(2));
        let weights = window.kernel[0].pow(2) * in_channels / groups * out_channels;
        let [mut x, mut y, mut raw, mut packed] =
            [size * size * in_channels, pixels * out_channels, weights, shape.packed_len()]
                .map(Buffer::new);
        let (x, y, packed) = (&*x.get(), y.get(), packed.get());
        shape.pack(raw.get(), Layout::Nchw, packed);
        group.throughput(operations(pixels * weights));
        group.bench_function(format!("{name}, NCHW"), |b| {
            b.iter(|| {
                conv2d_nchw(
                    &conv,
                    x,
                    Filter::Packed(packed, Finiteness::Finite),
                    y,
                    &Epilogue::ASSIGN,
                )
            });
        });
        let mut time = |name: String, filter| {
            group.bench_function(name, |b| {
                b.iter(|| conv2d_nhwc(&conv, x, filter, y, out_channels, &Epilogue::ASSIGN))
            });
        };
        let mut transformed =
            Buffer::new(conv.winograd().map_or(0, |form| form.filter_len(&shape)));
        time(name.into(), Filter::Packed(packed, Finiteness::Finite));
        if let Some(form) = conv.winograd() {
            form.transform_filter(&shape, packed, transformed.get());
            time(format!("{name}, {form:?}"), Filter::Winograd(form, transformed.get()));
        }
    }
}

fn movement(c: &mut Criterion) {
    let pool = Pool2d { batch: 1, input: [112; 2], channels: 64, window: square(3, 2) };
    let [mut x, mut y] = [112 * 112 * 64; 2].map(Buffer::new);
    let (x, y) = (&*x.get(), y.get());
    let mut group = c.benchmark_group("movement");
    group.throughput(Throughput::Bytes(size_of_val(x) as u64));
    group.bench_function("max pool", |b| b.iter(|| pool2d_nhwc(&pool, Reduction::Max, x, y, 64)));
    group.bench_function("to NHWC", |b| b.iter(|| transpose(x, 64, 112 * 112, y)));
    group.bench_function("to NCHW", |b| b.iter(|| transpose(x, 112 * 112, 64, y)));
    let (picture, pixels) = (&x[..3 * 224 * 224], 224 * 224);
    group.throughput(Throughput::Bytes(size_of_val(picture) as u64));
    group.bench_function("picture to NHWC", |b| b.iter(|| transpose(picture, 3, pixels, y)));
}

criterion_group!(benches, machine, products, convolutions, movement);
criterion_main!(benches);
