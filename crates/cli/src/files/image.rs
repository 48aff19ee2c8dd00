//! Pictures to and from tensors.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use doppio::onnx::{Size, ValueType};
use doppio::prelude::*;
use doppio_file::write_atomically;
use doppio_picture::{check_whole, decode_upright, gray};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbaImage};

/// How pictures become tensors. A picture that is written goes the same way back.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Pictures")]
pub(crate) struct ImageOptions {
    /// Resize to this width and height
    #[arg(long, value_name = "WxH", value_parser = parse_size)]
    size: Option<(u32, u32)>,
    /// Reach --size by cutting off the edges, and not by stretching
    #[arg(long, requires = "size")]
    crop: bool,
    /// The order of the channels. Without it, an ONNX model takes rgb [default: bgr]
    #[arg(long)]
    channels: Option<Channels>,
    /// The order of the axes [default: that of the model's input]
    #[arg(long)]
    layout: Option<Layout>,
    /// The type of the elements [default: float32]
    #[arg(long, value_name = "TYPE")]
    pixels: Option<Pixels>,
    /// Subtract this from the values 0 to 255: one number, or one for each channel
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "M,...")]
    mean: Vec<f32>,
    /// Then multiply by this: one number, or one for each channel. Fractions such as 1/255 work
    #[arg(long, value_delimiter = ',', value_parser = parse_scale, value_name = "S,...")]
    scale: Vec<f32>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Channels {
    Bgr,
    Rgb,
    Bgra,
    Rgba,
    Gray,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Layout {
    Nchw,
    Nhwc,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Pixels {
    Float32,
    Uint8,
}

const MAX_SIDE: u32 = 1 << 14;

fn parse_size(text: &str) -> Result<(u32, u32)> {
    let (width, height) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
    let side = |text: &str| text.trim().parse().ok().filter(|side| (1..=MAX_SIDE).contains(side));
    side(width)
        .zip(side(height))
        .with_context(|| format!("expected a size like 224 or 640x480, up to {MAX_SIDE} a side"))
}

fn parse_scale(text: &str) -> Result<f32> {
    let (numerator, denominator) = text.split_once('/').unwrap_or((text, "1"));
    let scale = numerator.trim().parse::<f32>()? / denominator.trim().parse::<f32>()?;
    ensure!(scale.is_normal(), "expected a finite number other than 0");
    Ok(scale)
}

impl Channels {
    /// Where each channel is in an RGBA pixel.
    fn sources(self) -> &'static [usize] {
        match self {
            Self::Bgr => &[2, 1, 0],
            Self::Rgb => &[0, 1, 2],
            Self::Bgra => &[2, 1, 0, 3],
            Self::Rgba => &[0, 1, 2, 3],
            Self::Gray => &[0],
        }
    }

    /// The same order of colours, with this many channels.
    fn with_count(self, count: usize) -> Option<Self> {
        let red_first = matches!(self, Self::Rgb | Self::Rgba);
        match count {
            1 => Some(Self::Gray),
            3 => Some(if red_first { Self::Rgb } else { Self::Bgr }),
            4 => Some(if red_first { Self::Rgba } else { Self::Bgra }),
            _ => None,
        }
    }
}

impl Layout {
    fn index(self, pixel: usize, pixels: usize, channel: usize, channels: usize) -> usize {
        match self {
            Self::Nchw => channel * pixels + pixel,
            Self::Nhwc => pixel * channels + channel,
        }
    }
}

impl ImageOptions {
    /// Fills in what was not asked for from the operator that reads the picture.
    pub(crate) fn for_reader(&self, reader: Option<&OperatorDef>) -> Self {
        let mut options = self.clone();
        let Some(reader) = reader else { return options };
        let takes_packed_bytes = reader.r#type().starts_with("PackedInt8BGRANHWC");
        if takes_packed_bytes {
            options.channels.get_or_insert(Channels::Bgra);
            options.pixels.get_or_insert(Pixels::Uint8);
        }
        let says_nhwc =
            reader.find_arg("order").is_some_and(|order| order.s().eq_ignore_ascii_case(b"NHWC"));
        if takes_packed_bytes || reader.r#type() == "NHWC2NCHW" || says_nhwc {
            options.layout.get_or_insert(Layout::Nhwc);
        }
        options
    }

    /// Fills in what was not asked for from the type of an ONNX model's input.
    pub(crate) fn for_declared(&self, declared: &ValueType) -> Self {
        let mut options = self.clone();
        let (dtype, sizes) = match declared {
            ValueType::Tensor(dtype, Some(sizes)) => (*dtype, &sizes[..]),
            _ => (DType::F32, &[][..]),
        };
        if dtype == DType::U8 {
            options.pixels.get_or_insert(Pixels::Uint8);
        }
        let channels = |size: &Size| Channels::Rgb.with_count(size.fixed()?);
        if let [_, first, second, last] = sizes {
            let is_last = channels(first).is_none() && channels(last).is_some();
            let likely = if is_last { Layout::Nhwc } else { Layout::Nchw };
            let [count, height, width] = match options.layout.get_or_insert(likely) {
                Layout::Nchw => [first, second, last],
                Layout::Nhwc => [last, first, second],
            };
            let side = |size: &Size| {
                u32::try_from(size.fixed()?).ok().filter(|side| (1..=MAX_SIDE).contains(side))
            };
            options.size = options.size.or(side(width).zip(side(height)));
            options.channels = options.channels.or(channels(count));
        }
        options.channels.get_or_insert(Channels::Rgb);
        options
    }

    /// The mean and the scale of each channel.
    fn normalization(&self, channels: usize) -> Result<Vec<(f32, f32)>> {
        let each = |option: &str, values: &[f32], default| match values {
            [] => Ok(vec![default; channels]),
            [all] => Ok(vec![*all; channels]),
            _ if values.len() == channels => Ok(values.to_vec()),
            _ => bail!(
                "{option} has {} numbers, and the picture has {channels} channels",
                values.len()
            ),
        };
        Ok(each("--mean", &self.mean, 0.0)?
            .into_iter()
            .zip(each("--scale", &self.scale, 1.0)?)
            .collect())
    }

    /// A batch of one picture.
    pub(crate) fn read(&self, bytes: &[u8]) -> Result<Tensor> {
        let channels = self.channels.unwrap_or(Channels::Bgr);
        let layout = self.layout.unwrap_or(Layout::Nchw);
        let mut picture = decode(bytes)?;
        if let Some((width, height)) = self.size {
            if self.crop {
                picture = cropped(&picture, f64::from(width) / f64::from(height));
            }
            picture = picture.resize_exact(width, height, FilterType::Triangle);
        }
        let mut picture = picture.into_rgba8();
        if channels == Channels::Gray {
            picture.pixels_mut().for_each(|pixel| pixel[0] = gray([pixel[0], pixel[1], pixel[2]]));
        }

        let sources = channels.sources();
        let width = picture.width() as usize;
        let height = picture.height() as usize;
        let count = sources.len();
        let normalization = self.normalization(count)?;
        let mut values = vec![0.0; width * height * count];
        for (position, pixel) in picture.pixels().enumerate() {
            for (channel, (&source, (mean, scale))) in
                sources.iter().zip(&normalization).enumerate()
            {
                let index = layout.index(position, width * height, channel, count);
                values[index] = (f32::from(pixel[source]) - mean) * scale;
            }
        }
        let shape = match layout {
            Layout::Nchw => [1, count, height, width],
            Layout::Nhwc => [1, height, width, count],
        };
        match self.pixels {
            Some(Pixels::Uint8) => {
                Tensor::from_slice(&shape, &values.into_iter().map(to_byte).collect::<Vec<_>>())
            }
            _ => Tensor::from_slice(&shape, &values),
        }
    }

    pub(crate) fn write(&self, path: &Path, tensor: &Tensor) -> Result<()> {
        let picture = DynamicImage::from(self.to_picture(tensor)?);
        write_atomically(path, |file| Ok(picture.write_to(file, ImageFormat::Png)?))
    }

    fn to_picture(&self, tensor: &Tensor) -> Result<RgbaImage> {
        let (layout, channels, width, height) = self
            .geometry(tensor.shape())
            .with_context(|| format!("{tensor} is not one picture with 1, 3 or 4 channels"))?;
        let values: Vec<f32> = match tensor.data::<u8>() {
            Ok(bytes) => bytes.iter().copied().map(f32::from).collect(),
            Err(_) => tensor.data()?.to_vec(),
        };
        let sources = channels.sources();
        let normalization = self.normalization(sources.len())?;
        let mut picture =
            RgbaImage::from_pixel(width.try_into()?, height.try_into()?, [255; 4].into());
        for (position, pixel) in picture.pixels_mut().enumerate() {
            for (channel, (&target, (mean, scale))) in
                sources.iter().zip(&normalization).enumerate()
            {
                let value = values[layout.index(position, width * height, channel, sources.len())];
                pixel[target] = to_byte(value / scale + mean);
            }
            if channels == Channels::Gray {
                pixel[1] = pixel[0];
                pixel[2] = pixel[0];
            }
        }
        Ok(picture)
    }

    /// The layout, channels, width and height that a shape has as a picture.
    fn geometry(&self, shape: &[usize]) -> Option<(Layout, Channels, usize, usize)> {
        let [a, b, c] = match *shape {
            [1, a, b, c] | [a, b, c] => [a, b, c],
            [height, width] => return Some((Layout::Nchw, Channels::Gray, width, height)),
            _ => return None,
        };
        let order = self.channels.unwrap_or(Channels::Bgr);
        let planar = order.with_count(a).map(|channels| (Layout::Nchw, channels, c, b));
        let packed = order.with_count(c).map(|channels| (Layout::Nhwc, channels, b, a));
        if self.layout == Some(Layout::Nhwc) { packed.or(planar) } else { planar.or(packed) }
    }
}

fn to_byte(value: f32) -> u8 {
    value.round() as u8
}

fn decode(bytes: &[u8]) -> Result<DynamicImage> {
    check_whole(bytes)?;
    let decoder = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()?;
    let (width, height) = decoder.dimensions();
    ensure!(
        width.max(height) <= MAX_SIDE,
        "at {width}x{height}, it is past the limit of {MAX_SIDE} a side"
    );
    Ok(decode_upright(decoder)?)
}

/// The largest centred part whose width is `aspect` times its height.
fn cropped(picture: &DynamicImage, aspect: f64) -> DynamicImage {
    let width = picture.width();
    let height = picture.height();
    let fit = |wanted: f64, most: u32| (wanted.round() as u32).min(most).max(1);
    let kept_width = fit(f64::from(height) * aspect, width);
    let kept_height = fit(f64::from(width) / aspect, height);
    picture.crop_imm((width - kept_width) / 2, (height - kept_height) / 2, kept_width, kept_height)
}
