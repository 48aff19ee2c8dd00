//! Layers to test with, and what they compute, one product at a time.

use anyhow::Result;
use doppio_function_registry::testing::{Case, uniform};
use doppio_tensor::Tensor;

/// The sizes of a convolution. Lists have an entry for each spatial axis.
#[derive(Clone, Copy)]
pub(crate) struct Layer {
    pub(crate) channels_last: bool,
    pub(crate) batch: usize,
    /// In and out.
    pub(crate) channels: [usize; 2],
    pub(crate) groups: usize,
    pub(crate) size: &'static [usize],
    pub(crate) kernel: &'static [usize],
    pub(crate) stride: &'static [usize],
    pub(crate) dilation: &'static [usize],
    /// All leading ones, then all trailing ones.
    pub(crate) pads: &'static [usize],
}

pub(crate) const PLAIN: Layer = Layer {
    channels_last: false,
    batch: 2,
    channels: [3, 5],
    groups: 1,
    size: &[6, 7],
    kernel: &[3, 2],
    stride: &[1, 1],
    dilation: &[1, 1],
    pads: &[0, 0, 0, 0],
};

/// Layers of every rank and kind, in both orders.
pub(crate) fn layers() -> impl Iterator<Item = Layer> {
    let strided = Layer { stride: &[2, 3], pads: &[2, 0, 1, 1], ..PLAIN };
    let line =
        Layer { size: &[11], kernel: &[3], stride: &[2], dilation: &[1], pads: &[1, 0], ..PLAIN };
    let volume = Layer {
        channels: [4, 2],
        groups: 2,
        size: &[5, 3, 4],
        kernel: &[3, 2, 2],
        stride: &[2, 1, 2],
        dilation: &[1, 1, 1],
        pads: &[1, 0, 1, 2, 1, 0],
        ..PLAIN
    };
    let layers = [
        PLAIN,
        strided,
        line,
        volume,
        Layer { batch: 0, ..PLAIN },
        Layer { kernel: &[1, 1], ..PLAIN },
        Layer { channels: [1, 3], size: &[4, 10], ..PLAIN },
        Layer { channels: [4, 6], groups: 2, dilation: &[2, 3], ..strided },
        Layer { channels: [3, 3], groups: 3, ..strided },
    ];
    layers.into_iter().flat_map(|layer| [layer, Layer { channels_last: true, ..layer }])
}

impl Layer {
    pub(crate) fn shape(&self, first: usize, channels: usize, spatial: &[usize]) -> Vec<usize> {
        if self.channels_last {
            [&[first], spatial, &[channels]].concat()
        } else {
            [&[first, channels], spatial].concat()
        }
    }

    pub(crate) fn input(&self) -> Tensor {
        uniform(&self.shape(self.batch, self.channels[0], self.size))
    }

    pub(crate) fn filter(&self) -> Tensor {
        uniform(&self.shape(self.channels[1], self.channels[0] / self.groups, self.kernel))
    }

    pub(crate) fn output(&self) -> Tensor {
        uniform(&self.shape(self.batch, self.channels[1], &self.output_size()))
    }

    /// What is left of an axis after the first window.
    pub(crate) fn slack(&self, axis: usize) -> usize {
        let padded = self.size[axis] + self.pads[axis] + self.pads[axis + self.size.len()];
        padded - (self.kernel[axis] - 1) * self.dilation[axis] - 1
    }

    pub(crate) fn output_size(&self) -> Vec<usize> {
        (0..self.size.len()).map(|axis| self.slack(axis) / self.stride[axis] + 1).collect()
    }

    pub(crate) fn with_keys(&self, case: Case) -> Case {
        case.key("order", if self.channels_last { "NHWC" } else { "NCHW" })
            .key("group", self.groups)
            .key("kernels", self.kernel)
            .key("strides", self.stride)
            .key("dilations", self.dilation)
            .key("pads", self.pads)
    }

    /// The input pixel under a tap of an output pixel, unless that is padding.
    fn under(&self, output_size: &[usize], mut pixel: usize, mut tap: usize) -> Option<usize> {
        let mut under = 0;
        let mut step = 1;
        for axis in (0..self.size.len()).rev() {
            let padded = pixel % output_size[axis] * self.stride[axis]
                + tap % self.kernel[axis] * self.dilation[axis];
            under +=
                step * padded.checked_sub(self.pads[axis]).filter(|&at| at < self.size[axis])?;
            (pixel, tap) = (pixel / output_size[axis], tap / self.kernel[axis]);
            step *= self.size[axis];
        }
        Some(under)
    }

    /// Calls `visit` with the indices, in the input, the filter and the output, of every product.
    pub(crate) fn for_each_product(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let output_size = self.output_size();
        let [inputs, taps, outputs] =
            [self.size, self.kernel, &output_size].map(|sizes| sizes.iter().product::<usize>());
        let [in_group, out_group] = self.channels.map(|channels| channels / self.groups);
        let index = |first, (channel, channels), (pixel, pixels)| match self.channels_last {
            true => (first * pixels + pixel) * channels + channel,
            false => (first * channels + channel) * pixels + pixel,
        };
        for (pixel, tap) in (0..outputs * taps).map(|pair| (pair / taps, pair % taps)) {
            let Some(under) = self.under(&output_size, pixel, tap) else { continue };
            for (image, out) in (0..self.batch * self.channels[1])
                .map(|pair| (pair / self.channels[1], pair % self.channels[1]))
            {
                for within in 0..in_group {
                    let channel = out / out_group * in_group + within;
                    visit(
                        index(image, (channel, self.channels[0]), (under, inputs)),
                        index(out, (within, in_group), (tap, taps)),
                        index(image, (out, self.channels[1]), (pixel, outputs)),
                    );
                }
            }
        }
    }

    pub(crate) fn convolve(
        &self,
        x: &Tensor,
        filter: &Tensor,
        bias: Option<&Tensor>,
        y: &mut Tensor,
    ) -> Result<()> {
        let shape = self.shape(self.batch, self.channels[1], &self.output_size());
        *y = self.filled_with(bias, &shape)?;
        let x = x.data::<f32>()?;
        let filter = filter.data::<f32>()?;
        let y = y.data_mut::<f32>()?;
        self.for_each_product(|input, weight, output| y[output] += x[input] * filter[weight]);
        Ok(())
    }

    /// The transpose of [`convolve`](Self::convolve), from `y` to `x`.
    pub(crate) fn spread(
        &self,
        y: &Tensor,
        filter: &Tensor,
        bias: Option<&Tensor>,
        x: &mut Tensor,
    ) -> Result<()> {
        *x = self.filled_with(bias, &self.shape(self.batch, self.channels[0], self.size))?;
        let x = x.data_mut::<f32>()?;
        let filter = filter.data::<f32>()?;
        let y = y.data::<f32>()?;
        self.for_each_product(|input, weight, output| x[input] += y[output] * filter[weight]);
        Ok(())
    }

    /// Images that hold the bias of each channel.
    fn filled_with(&self, bias: Option<&Tensor>, shape: &[usize]) -> Result<Tensor> {
        let bias = bias.map_or(Ok(&[0.0f32][..]), Tensor::data)?;
        let repeats = if self.channels_last { 1 } else { shape[2..].iter().product() };
        let values =
            (0..shape.iter().product()).map(|index: usize| bias[index / repeats % bias.len()]);
        Tensor::from_slice(shape, &Vec::from_iter(values))
    }
}
