//! Windows, and the filters of the mel scale.

use std::f64::consts::TAU;

use super::required_points;
use crate::prelude::*;
use crate::support::buffers::{collect, resized};
use crate::support::numbers::{floats, store_floats};

register_operator! {
    HannWindow = |node| cosine_window(node, [0.5, 0.5, 0.0]);
    BlackmanWindow = |node| cosine_window(node, [0.42, 0.5, 0.08]);
    HammingWindow = |node| cosine_window(node, [25.0 / 46.0, 21.0 / 46.0, 0.0]), until: 28;
    HammingWindow = hamming_window, since: 29;
    MelWeightMatrix = |node| node.apply(MelWeightMatrix(output_type(node)?)), inputs: 5;
}

fn output_type(node: &Node) -> Result<DType> {
    node.attr_or("output_datatype", DType::F32)
}

fn hamming_window(node: &mut Node) -> Result<Value> {
    let alpha = node.attr_or("alpha", 0.54f32)?;
    let beta = node.attr_or("beta", 0.46f32)?;
    cosine_window(node, [alpha.into(), beta.into(), 0.0])
}

fn cosine_window(node: &mut Node, terms: [f64; 3]) -> Result<Value> {
    let is_periodic = node.attr_or("periodic", true)?;
    node.apply(CosineWindow { terms, is_periodic, dtype: output_type(node)? })
}

/// `len → a - b cos(θ) + c cos(2θ)`, for angles over one turn.
#[derive(Debug)]
struct CosineWindow {
    terms: [f64; 3],
    is_periodic: bool,
    dtype: DType,
}

impl Routine for CosineWindow {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::new(self.dtype, [Dim::UNKNOWN])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let len = required_points(inputs, 0, "the size")?;
        let period = len as f64 - if self.is_periodic { 0.0 } else { 1.0 };
        let [a, b, c] = self.terms;
        let angles = (0..len).map(|index| TAU * index as f64 / period);
        let window = collect(angles.map(|angle| a - b * angle.cos() + c * (2.0 * angle).cos()))?;
        store_floats(&window, resized(&mut outputs[0], self.dtype, &[len])?)
    }
}

/// `bands, len, rate, lowest, highest → weights`: a triangle over the bins for each band.
#[derive(Debug)]
struct MelWeightMatrix(DType);

impl Routine for MelWeightMatrix {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::new(self.0, [Dim::UNKNOWN, Dim::UNKNOWN])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let bands = required_points(inputs, 0, "the count of bands")?;
        let len = required_points(inputs, 1, "the transform's length")?;
        let rate = required_points(inputs, 2, "the sample rate")?;
        let bins = len / 2 + 1;
        let bin_of = |hertz: f64| ((len + 1) as f64 * hertz / rate as f64).floor();
        // The mel scale, but for a factor that cancels.
        let mel = |index: usize| match floats(inputs.tensor(index)?)?[..] {
            [hertz] if (0.0..=bins as f64).contains(&bin_of(hertz)) => Ok((hertz / 700.0).ln_1p()),
            _ => bail!("input {index}: expected one frequency, up to half of the sample rate"),
        };
        let lowest = mel(3)?;
        let step = (mel(4)? - lowest) / (bands + 2) as f64;
        let edge = |index: usize| bin_of(700.0 * (lowest + index as f64 * step).exp_m1());

        let y = resized(&mut outputs[0], self.0, &[bins, bands])?;
        let edges = collect((0..bands + 2).map(edge))?;
        let weight = |position: usize| {
            let bin = (position / bands) as f64;
            let [start, peak, end] = [0, 1, 2].map(|edge| edges[position % bands + edge]);
            match () {
                () if bin == peak => 1.0,
                () if start < bin && bin < peak => (bin - start) / (peak - start),
                () if peak < bin && bin < end => (end - bin) / (end - peak),
                () => 0.0,
            }
        };
        store_floats(&collect((0..y.len()).map(weight))?, y)
    }
}
