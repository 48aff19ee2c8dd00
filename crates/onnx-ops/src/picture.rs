//! Decoding JPEG and PNG files.

use doppio_picture::{check_whole, gray};

use crate::prelude::*;
use crate::support::choice::choice;

register_operator! {
    ImageDecoder = image_decoder;
}

fn image_decoder(node: &mut Node) -> Result<Value> {
    use ImageDecoder::*;
    node.apply(choice(node, "pixel_format", &[("RGB", Rgb), ("BGR", Bgr), ("Grayscale", Gray)])?)
}

/// `bytes → [height, width, channels]`
#[derive(Clone, Copy, Debug, PartialEq)]
enum ImageDecoder {
    Rgb,
    Bgr,
    Gray,
}

impl ImageDecoder {
    fn channels(self) -> usize {
        if self == Self::Gray { 1 } else { 3 }
    }
}

impl Routine for ImageDecoder {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::new(DType::U8, [Dim::UNKNOWN, Dim::UNKNOWN, self.channels().into()])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let bytes = inputs.tensor(0)?.data()?;
        check_whole(bytes)?;
        let picture = image::load_from_memory(bytes);
        let picture = picture.context("expected a JPEG or PNG file")?.into_rgb8();
        let shape = [picture.height() as usize, picture.width() as usize, self.channels()];
        let y = outputs[0].tensor_mut().resized::<u8>(&shape)?;
        for (target, pixel) in y.chunks_exact_mut(self.channels()).zip(picture.pixels()) {
            let [red, green, blue] = pixel.0;
            match self {
                Self::Rgb => target.copy_from_slice(&[red, green, blue]),
                Self::Bgr => target.copy_from_slice(&[blue, green, red]),
                Self::Gray => target[0] = gray(pixel.0),
            }
        }
        Ok(())
    }
}
