//! Times each convolution of a well-known net, and compares it with the processor's peak.
//!
//! The layers run in order, each with its own weights, so the caches are as cold as in the real net.
//!
//!     cargo run --release -p doppio-benches --example layers -- resnet50 [BATCH]

use std::time::{Duration, Instant};

use doppio_kernels::conv::{Conv2d, Filter, Layout, Window, Winograd, conv2d_nhwc};
use doppio_kernels::gemm::{Bias, Epilogue, Finiteness};
use doppio_kernels::{num_threads, peak_loop, simd};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Input size, input channels, output channels, kernel, stride and groups.
type Shape = [usize; 6];

fn resnet50() -> Vec<Shape> {
    let (mut net, mut size, mut channels) = (vec![[224, 3, 64, 7, 2, 1]], 56, 64);
    for (width, blocks, first_stride) in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)] {
        for block in 0..blocks {
            let stride = if block == 0 { first_stride } else { 1 };
            net.extend((block == 0).then_some([size, channels, 4 * width, 1, stride, 1]));
            net.extend([[size, channels, width, 1, 1, 1], [size, width, width, 3, stride, 1]]);
            (size, channels) = (size / stride, 4 * width);
            net.push([size, width, channels, 1, 1, 1]);
        }
    }
    net
}

fn squeezenet() -> Vec<Shape> {
    let (mut net, mut channels) = (vec![[224, 3, 64, 3, 2, 1]], 64);
    for (size, width) in
        [(55, 16), (27, 32), (13, 48), (13, 64)].into_iter().flat_map(|fire| [fire; 2])
    {
        net.push([size, channels, width, 1, 1, 1]);
        net.extend([1, 3].map(|kernel| [size, width, 4 * width, kernel, 1, 1]));
        channels = 8 * width;
    }
    net.push([13, channels, 1000, 1, 1, 1]);
    net
}

fn mobilenet_v2() -> Vec<Shape> {
    let mut net = vec![[224, 3, 32, 3, 2, 1], [112, 32, 32, 3, 1, 32], [112, 32, 16, 1, 1, 1]];
    let (mut size, mut channels) = (112, 16);
    for (width, blocks, first_stride) in
        [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    {
        for block in 0..blocks {
            let (stride, wide) = (if block == 0 { first_stride } else { 1 }, 6 * channels);
            net.extend([[size, channels, wide, 1, 1, 1], [size, wide, wide, 3, stride, wide]]);
            (size, channels) = (size / stride, width);
            net.push([size, wide, width, 1, 1, 1]);
        }
    }
    net.push([size, channels, 1280, 1, 1, 1]);
    net
}

/// Layers of VGG, Inception, DenseNet, ShuffleNet and ResNeXt.
fn assorted() -> Vec<Shape> {
    let vgg = [
        [224, 64, 64, 3, 1, 1],
        [56, 256, 256, 3, 1, 1],
        [28, 512, 512, 3, 1, 1],
        [14, 512, 512, 3, 1, 1],
    ];
    let inception = [
        [28, 96, 128, 3, 1, 1],
        [28, 16, 32, 5, 1, 1],
        [14, 112, 224, 3, 1, 1],
        [7, 192, 384, 3, 1, 1],
    ];
    let densenet = [
        [56, 128, 32, 3, 1, 1],
        [14, 608, 128, 1, 1, 1],
        [14, 128, 32, 3, 1, 1],
        [7, 128, 32, 3, 1, 1],
    ];
    let grouped = [
        [28, 58, 58, 1, 1, 1],
        [28, 58, 58, 3, 1, 58],
        [28, 136, 136, 1, 1, 4],
        [56, 128, 128, 3, 1, 32],
    ];
    [vgg, inception, densenet, grouped].concat()
}

/// Elements that start at a cache line, as those of a tensor do.
fn aligned(len: usize) -> &'static mut [f32] {
    let data = (0..len + 16).map(|i| (i % 23) as f32 / 1000.0 - 0.01).collect::<Vec<_>>().leak();
    let start = data.as_ptr().align_offset(64);
    &mut data[start..start + len]
}

/// He's uniform initialisation, after which a rectifier leaves about half of the outputs zero.
fn random_weights(fan_in: usize, outputs: usize) -> Vec<f32> {
    let bound = (6.0 / fan_in as f32).sqrt();
    let mut random = SmallRng::seed_from_u64(0);
    (0..fan_in * outputs).map(|_| random.random_range(-bound..bound)).collect()
}

struct Layer {
    shape: Shape,
    conv: Conv2d,
    form: Option<Winograd>,
    filter: Filter<'static>,
    seconds: Vec<f64>,
}

impl Layer {
    fn new(shape: Shape, batch: usize) -> Self {
        let [size, in_channels, out_channels, kernel, stride, groups] = shape;
        let window = Window {
            kernel: [kernel; 2],
            stride: [stride; 2],
            dilation: [1; 2],
            pads: [kernel / 2; 4],
        };
        let conv = Conv2d { batch, input: [size; 2], in_channels, out_channels, groups, window };
        let (form, packed) = (conv.winograd(), aligned(conv.filter().packed_len()));
        let weights = random_weights(kernel * kernel * in_channels / groups, out_channels);
        conv.filter().pack(&weights, Layout::Nchw, packed);
        let filter = form.map_or(Filter::Packed(packed, Finiteness::Finite), |form| {
            let transformed = aligned(form.filter_len(&conv.filter()));
            form.transform_filter(&conv.filter(), packed, transformed);
            Filter::Winograd(form, transformed)
        });
        Self { shape, conv, form, filter, seconds: Vec::new() }
    }

    fn lens(&self) -> [usize; 2] {
        let Conv2d { batch, input, in_channels, out_channels, .. } = self.conv;
        [batch * input[0].pow(2) * in_channels, batch * self.conv.output()[0].pow(2) * out_channels]
    }

    /// The multiply-adds of the direct method.
    fn products(&self) -> f64 {
        let [_, in_channels, _, kernel, _, groups] = self.shape;
        (self.lens()[1] * kernel * kernel * in_channels / groups) as f64
    }
}

/// The lower quartile, which other programs disturb less than the median.
fn typical(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 4]
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let net = match arguments.next().as_deref() {
        Some("resnet50") => resnet50(),
        Some("squeezenet") => squeezenet(),
        Some("mobilenet_v2") => mobilenet_v2(),
        Some("assorted") => assorted(),
        _ => return eprintln!("usage: layers resnet50|squeezenet|mobilenet_v2|assorted [BATCH]"),
    };
    let batch = arguments.next().map_or(1, |text| text.parse().expect("BATCH is a number"));
    let mut layers: Vec<_> = net.into_iter().map(|shape| Layer::new(shape, batch)).collect();
    let longest = layers.iter().flat_map(Layer::lens).max().unwrap_or(0);
    let (mut x, mut y, bias) = (aligned(longest), aligned(longest), aligned(2048));
    let epilogue = Epilogue { bias: Bias::Columns(bias), min: 0.0, max: 6.0, ..Epilogue::ASSIGN };

    let (start, mut peaks) = (Instant::now(), Vec::new());
    while start.elapsed() < Duration::from_millis(1500) {
        let before = Instant::now();
        let products = (peak_loop() * num_threads()) as f64;
        peaks.push(before.elapsed().as_secs_f64() / products);
        for layer in &mut layers {
            let (before, [x_len, y_len]) = (Instant::now(), layer.lens());
            conv2d_nhwc(
                &layer.conv,
                &x[..x_len],
                layer.filter,
                &mut y[..y_len],
                layer.conv.out_channels,
                &epilogue,
            );
            layer.seconds.push(before.elapsed().as_secs_f64());
            std::mem::swap(&mut x, &mut y);
        }
    }
    report(&layers, typical(&peaks));
}

fn report(layers: &[Layer], seconds_per_product: f64) {
    println!(
        "{}, {} threads, peak {:.1} GFLOP/s",
        simd::instruction_set(),
        num_threads(),
        2e-9 / seconds_per_product
    );
    println!("{:37} count      ms  of peak", "size, in, out, kernel, stride, groups");
    let line = |name: String, layers: Vec<&Layer>| {
        let seconds: f64 = layers.iter().map(|layer| typical(&layer.seconds)).sum();
        let ideal = layers.iter().map(|layer| layer.products()).sum::<f64>() * seconds_per_product;
        println!(
            "{name:37} {:5} {:7.3} {:7.0}%",
            layers.len(),
            seconds * 1e3,
            ideal / seconds * 100.0
        );
    };
    for (index, layer) in layers.iter().enumerate() {
        if layers[..index].iter().all(|earlier| earlier.shape != layer.shape) {
            let form = layer.form.map_or(String::new(), |form| format!("{form:?}"));
            line(
                format!("{:?} {form}", layer.shape),
                layers.iter().filter(|other| other.shape == layer.shape).collect(),
            );
        }
    }
    line("all".into(), layers.iter().collect());
}
