//! Pictures in memory, and decoding them.

use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};
use doppio_picture::{brightness, decode_upright, gray};
use doppio_tensor::element_count;
use image::{
    DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, ImageResult, Limits,
};

/// The most bytes that one picture may decode to.
const MAX_DECODED_BYTES: u64 = 512 << 20;

pub(super) fn luma([blue, green, red]: [f32; 3]) -> f32 {
    brightness([red, green, blue])
}

/// A picture as a record holds it.
pub(super) enum Stored {
    Encoded(Vec<u8>),
    Raw(Picture),
}

/// Rows of BGR or grey pixels. It has at least one.
pub(super) struct Picture {
    pub(super) height: usize,
    pub(super) width: usize,
    pub(super) channels: usize,
    pub(super) pixels: Vec<u8>,
}

/// A rectangle of pixels.
#[derive(Clone, Copy, Debug)]
pub(super) struct Region {
    pub(super) top: usize,
    pub(super) left: usize,
    pub(super) height: usize,
    pub(super) width: usize,
}

impl Region {
    /// The region `top, left, height, width`, unless it is empty or has a negative number.
    pub(super) fn from_corner_and_size(numbers: [i32; 4]) -> Option<Self> {
        let [top, left, height, width] = numbers.map(|number| usize::try_from(number).ok());
        let region = Self { top: top?, left: left?, height: height?, width: width? };
        (region.height > 0 && region.width > 0).then_some(region)
    }
}

impl Stored {
    /// The picture with this many channels, or `None` if it is damaged.
    pub(super) fn decode(self, channels: usize) -> Result<Option<Picture>> {
        let bytes = match self {
            Self::Raw(picture) => return Ok(Some(picture.with_channels(channels))),
            Self::Encoded(bytes) => bytes,
        };
        let Ok(format) = image::guess_format(&bytes) else { return Ok(None) };
        if !matches!(format, ImageFormat::Jpeg | ImageFormat::Png) {
            bail!("the picture is {}, and not JPEG or PNG", format.to_mime_type());
        }
        match decode_within_limit(&bytes, format) {
            Ok(decoded) => Ok(Picture::of(decoded).ok().map(|bgr| bgr.with_channels(channels))),
            Err(error @ ImageError::Limits(_)) => Err(error).context("the picture is too large"),
            Err(_) => Ok(None),
        }
    }
}

fn decode_within_limit(bytes: &[u8], format: ImageFormat) -> ImageResult<DynamicImage> {
    let decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    limits.reserve(decoder.total_bytes())?;
    decode_upright(decoder)
}

impl Picture {
    /// From interleaved channels.
    pub(super) fn new(shape: [usize; 3], pixels: Vec<u8>) -> Result<Self> {
        let [height, width, channels] = shape;
        ensure!(matches!(channels, 1 | 3), "a picture needs 1 or 3 channels, found {channels}");
        ensure!(height > 0 && width > 0, "the picture is empty");
        ensure!(
            element_count(&shape)? == pixels.len(),
            "a picture of shape {shape:?} cannot have {} bytes",
            pixels.len()
        );
        Ok(Self { height, width, channels, pixels })
    }

    /// From one plane for each channel.
    pub(super) fn from_planes(shape: [usize; 3], planes: Vec<u8>) -> Result<Self> {
        let mut picture = Self::new(shape, planes)?;
        if picture.channels == 3 {
            let area = picture.height * picture.width;
            let (blue, rest) = picture.pixels.split_at(area);
            let (green, red) = rest.split_at(area);
            let pixels = blue.iter().zip(green).zip(red).map(|((&b, &g), &r)| [b, g, r]);
            picture.pixels = pixels.collect::<Vec<_>>().into_flattened();
        }
        Ok(picture)
    }

    /// What stands in for a damaged picture.
    pub(super) fn black(channels: usize) -> Self {
        Self { height: 1, width: 1, channels, pixels: vec![0; channels] }
    }

    fn of(decoded: DynamicImage) -> Result<Self> {
        let height = decoded.height() as usize;
        let width = decoded.width() as usize;
        if !decoded.color().has_color() {
            return Self::new([height, width, 1], decoded.into_luma8().into_raw());
        }
        let mut pixels = decoded.into_rgb8().into_raw();
        pixels.as_chunks_mut::<3>().0.iter_mut().for_each(|pixel| pixel.swap(0, 2));
        Self::new([height, width, 3], pixels)
    }

    fn with_channels(self, channels: usize) -> Self {
        let grey = |&[blue, green, red]: &[u8; 3]| gray([red, green, blue]);
        let pixels = match (self.channels, channels) {
            (3, 1) => self.pixels.as_chunks().0.iter().map(grey).collect(),
            (1, 3) => self.pixels.iter().flat_map(|&grey| [grey; 3]).collect(),
            _ => self.pixels,
        };
        Self { channels, pixels, ..self }
    }
}
