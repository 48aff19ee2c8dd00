//! Cutting NCHW images into a sequence of blocks.

use anyhow::{Context, Result};
use doppio_function_registry::{ArgSpec, BufferArg, OutputSpecs, Signature, register_signature};
use doppio_tensor::{DType, element_count};

use super::paddle::{self, given};
use super::{Geometry, Window};
use crate::floats::expect_floats;

const KEYS: [(&str, &str); 3] =
    [paddle::KEYS[0], paddle::KEYS[1], ("blocks", "The size of a block, as height and width.")];

register_signature! {
    /// `x → y`: lists the blocks of NCHW images as `[N, blocks, C * height * width]`. The last block
    /// along an axis may reach past the padding, and holds zeros there.
    BlockExpand = |config| Window::blocks(config).map(BlockExpand), keys: KEYS;
    /// `dy → dx` of `BlockExpand`. The caller sizes `dx`.
    BlockExpandGrad = |config| Window::blocks(config).map(BlockExpandGrad), keys: KEYS;
}

pub struct BlockExpand(pub Window);

pub struct BlockExpandGrad(pub Window);

fn blocks_shape(window: &Window, images: &ArgSpec) -> Result<[usize; 3]> {
    let Geometry { batch, in_channels, axes: [_, height, width], .. } = window.slide(images)?;
    let block_len = element_count(&[in_channels, height.kernel, width.kernel])?;
    Ok([batch, element_count(&[height.output, width.output])?, block_len])
}

impl Signature for BlockExpand {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        outputs.set(0, DType::F32, &blocks_shape(&self.0, &inputs[0])?);
        Ok(())
    }

    fn flops(&self, _: &[BufferArg], _: &OutputSpecs) -> u64 {
        0
    }
}

impl Signature for BlockExpandGrad {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let images =
            outputs.given_shape(0).context("the output must be given the images' shape")?;
        inputs[0].expect_shape(&blocks_shape(&self.0, &*given(&images)?)?)?;
        outputs.set(0, DType::F32, &images);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        inputs[0].len() as u64
    }
}
