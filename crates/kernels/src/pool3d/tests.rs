use doppio_gemm::testing::{Cases, assert_close, for_each_isa, window_maximum};

use super::*;

const UNIT: Axis = Axis { input: 1, output: 1, kernel: 1, stride: 1, start: 0 };

fn random_axes(cases: &mut Cases) -> [Axis; 3] {
    let kind = cases.size(0..=3);
    let rank = cases.pick(&[1, 2, 2, 2, 3]);
    [2, 1, 0].map(|from_end| {
        let input = cases.size(2..=if rank == 3 { 6 } else { 21 });
        let kernel = cases.size(1..=4);
        let stride = cases.size(1..=3);
        let start = cases.pick(&[-2, -1, 0, 0, 1]);
        match kind {
            _ if from_end >= rank => UNIT,
            0 => Axis { input, kernel: input, ..UNIT },
            1 => Axis { input, output: input / 2, kernel: 2, stride: 2, start: 0 },
            _ => Axis { input, output: input.div_ceil(stride), kernel, stride, start },
        }
    })
}

/// The inputs under each output.
fn windows(pool: &Pool3d) -> Vec<Vec<usize>> {
    let [inputs, outputs] = pool.pixels();
    let channels = pool.channels;
    let window = |output: usize| {
        let (pixel, first, step) = match pool.layout {
            Layout::Nchw => (output % outputs, output / outputs * inputs, 1),
            Layout::Nhwc => {
                let image = output / channels / outputs;
                (
                    output / channels % outputs,
                    image * inputs * channels + output % channels,
                    channels,
                )
            }
        };
        let mut pixels = vec![0];
        let mut inner = outputs;
        for axis in pool.axes {
            inner /= axis.output;
            let origin = pixel / inner % axis.output * axis.stride;
            let taps = (origin..origin + axis.kernel)
                .filter_map(|tap| tap.checked_add_signed(axis.start).filter(|&at| at < axis.input));
            let extend = |outer: usize| taps.clone().map(move |at| outer * axis.input + at);
            pixels = pixels.into_iter().flat_map(extend).collect();
        }
        pixels.iter().map(|pixel| first + pixel * step).collect()
    };
    (0..pool.batch * channels * outputs).map(window).collect()
}

#[test]
fn pooling_and_its_gradient_match_the_reference() {
    crate::set_num_threads(3);
    let mut cases = Cases::new(1);
    for _ in 0..300 {
        let count_padding = cases.flip();
        let pool = Pool3d {
            layout: cases.pick(&[Layout::Nchw, Layout::Nhwc]),
            batch: cases.pick(&[0, 1, 2, 3, 3]),
            channels: cases.pick(&[1, 3, 8, 19, 70]),
            axes: random_axes(&mut cases),
            reduction: cases.pick(&[Reduction::Max, Reduction::Average { count_padding }]),
        };
        // Few distinct values make many ties.
        let x = cases.values(pool.batch * pool.channels * pool.pixels()[0]);
        let mut x: Vec<_> = x.iter().map(|value| (value * 8.0).round()).collect();
        match cases.size(0..=3) {
            0 => cases.sprinkle(&mut x, 10),
            1 => x.fill(f32::NEG_INFINITY),
            _ => {}
        }
        let windows = windows(&pool);
        let dy = cases.values(windows.len());
        let mut y = Vec::new();
        let mut dx = vec![0.0; x.len()];
        for (window, dy) in windows.iter().zip(&dy) {
            let values = window.iter().map(|&input| x[input]);
            let kernel = volume(&pool.axes.map(|axis| axis.kernel));
            let divisor = if count_padding { kernel } else { window.len().max(1) } as f32;
            let is_max = pool.reduction == Reduction::Max;
            let result =
                if is_max { window_maximum(values) } else { values.sum::<f32>() / divisor };
            for &input in window {
                dx[input] += if is_max { dy * f32::from(x[input] == result) } else { dy / divisor };
            }
            y.push(result);
        }
        for_each_isa(|| {
            let mut found_y = vec![f32::NAN; y.len()];
            let mut found_dx = vec![f32::NAN; x.len()];
            pool.forward(&x, &mut found_y);
            assert_close(&found_y, &y, 1e-5, pool);
            pool.backward(&x, &y, &dy, &mut found_dx);
            assert_close(&found_dx, &dx, 1e-5, pool);
        });
    }
}
