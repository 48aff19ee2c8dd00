//! `ImageInput`: batches of decoded and augmented pictures.
//!
//! A record becomes one row of the batch in four stages:
//!
//! 1. [`record`] takes it apart into a stored picture, a label and further tensors.
//! 2. [`picture`] decodes the picture into 8-bit BGR or grey pixels.
//! 3. [`geometry`] chooses a part of it, a size for that part, and a square crop. Then [`resize`]
//!    computes only the pixels of the crop.
//! 4. [`colors`] jitters and normalises them.
//!
//! Each picture has a random generator of its own, seeded in the order of the records. So a seeded
//! operator gives the same batches with any number of threads.

mod batcher;
mod colors;
mod geometry;
mod picture;
mod record;
mod resize;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use doppio_blob::BlobHandle;
use doppio_net::gradient::none;
use doppio_net::{OpContext, register_operator};
use doppio_storage::__private::Location;
use doppio_storage::DbReader;
use doppio_tensor::DType;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::batcher::ImageBatcher;
use self::colors::Colors;
use self::geometry::Geometry;
use self::record::RecordFormat;
use super::input::DbInput;
use super::location;
use crate::fill::{dtype_arg, generator};

register_operator! {
    /// `[reader] → images, labels, ...`: decodes, scales, crops and normalises a batch of pictures,
    /// as NHWC in BGR order. A record is a `TensorProtos` of the picture (JPEG, PNG or `H×W[×C]`
    /// bytes), the label, its weights if it has any, a tensor for each further output, and perhaps
    /// a box of `ymin, xmin, height, width`. Threads prepare the next batch meanwhile.
    ImageInput = image_input, inputs: 0..=1, outputs: 2.., gradient: none,
        args: [
            ("batch_size", "Pictures in a batch."),
            ("is_test", "Crop the centre, and do not mirror or jitter."),
            ("decode_threads", "Default: 4."),
            ("max_decode_error_ratio", "A damaged picture is black. Fail if a greater share of a batch is. Default: 1."),
            ("use_gpu_transform", "Give NCHW."),
            ("output_type", "`FLOAT`, the default, or `FLOAT16`."),
            ("db", "The database's path, if there is no reader."),
            location::ARGS[0],
        ],
        args: record::ARGS, args: geometry::ARGS, args: colors::ARGS;
}

#[derive(Clone)]
struct Options {
    batch_size: usize,
    threads: usize,
    max_damaged_share: f32,
    channels_first: bool,
    dtype: DType,
    format: RecordFormat,
    geometry: Geometry,
    colors: Colors,
}

impl Options {
    fn new(cx: &OpContext) -> Result<Self> {
        let is_training = !cx.arg_or("is_test", false)?;
        let options = Self {
            batch_size: cx.required_arg("batch_size")?,
            threads: cx.arg_or("decode_threads", 4)?,
            max_damaged_share: cx.arg_or("max_decode_error_ratio", 1.0)?,
            channels_first: cx.arg_or("use_gpu_transform", false)?,
            dtype: dtype_arg(cx.def(), "output_type")?.unwrap_or(DType::F32),
            format: RecordFormat::new(cx)?,
            geometry: Geometry::new(cx, is_training)?,
            colors: Colors::new(cx, is_training)?,
        };
        ensure!(options.batch_size > 0, "`batch_size` must be positive");
        ensure!(options.threads > 0, "`decode_threads` must be positive");
        ensure!(
            matches!(options.dtype, DType::F32 | DType::F16),
            "`output_type` must be FLOAT or FLOAT16, found {}",
            options.dtype
        );
        Ok(options)
    }
}

fn image_input(cx: &OpContext) -> Result<DbInput> {
    let options = Options::new(cx)?;
    let reader = cx.inputs().first().cloned().map_or_else(|| own_reader(cx), Ok)?;
    let mut seeds = generator(cx);
    Ok(DbInput::new(cx, reader, move |reader| {
        Box::new(ImageBatcher::new(reader, options.clone(), SmallRng::from_rng(&mut seeds)))
    }))
}

/// A reader of the database that the arguments name, in a blob outside the workspace.
fn own_reader(cx: &OpContext) -> Result<BlobHandle> {
    let name: String = cx.required_arg("db")?;
    let location = Location::as_given(&cx.arg_or("db_type", String::new())?)?;
    let (path, db_type) = location.resolve(&name, cx.workspace())?;
    let blob = BlobHandle::default();
    blob.write().set(DbReader::open(path, db_type)?);
    Ok(blob)
}
