//! The steps of decoding that the `image` crate leaves to its caller.

use anyhow::{Result, ensure};
use image::{DynamicImage, ImageDecoder, ImageResult};

/// Decodes a picture and turns it as its Exif data says. Cameras store it sideways, with that note.
pub fn decode_upright(mut decoder: impl ImageDecoder) -> ImageResult<DynamicImage> {
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// Fails for a JPEG that ends early. The decoder would paint what is missing gray, and say nothing.
pub fn check_whole(bytes: &[u8]) -> Result<()> {
    const START_OF_SCAN: u8 = 0xda;
    let Some(mut rest) = bytes.strip_prefix(b"\xff\xd8") else { return Ok(()) };
    // The segments before the pixels may hold a thumbnail, with an end marker of its own.
    while let [0xff, marker, high, low, ..] = *rest
        && !matches!(marker, START_OF_SCAN | 0xff)
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    ensure!(rest.windows(2).any(|marker| marker == b"\xff\xd9"), "the JPEG is truncated");
    Ok(())
}
