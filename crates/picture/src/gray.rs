//! The gray of ITU-R BT.601, which Pillow and OpenCV use.

/// How much red, green and blue add to the brightness.
const WEIGHTS: [f32; 3] = [0.299, 0.587, 0.114];

/// The brightness of a colour, which is not rounded.
#[inline]
pub fn brightness(rgb: [f32; 3]) -> f32 {
    rgb.iter().zip(WEIGHTS).map(|(value, weight)| value * weight).sum()
}

/// The gray of a pixel. It is computed in fixed point, and so rounds exactly as Pillow's does.
#[inline]
pub fn gray(rgb: [u8; 3]) -> u8 {
    const ONE: u32 = 1 << 16;
    let fixed = WEIGHTS.map(|weight| (weight * ONE as f32 + 0.5) as u32);
    let sum: u32 = rgb.iter().zip(fixed).map(|(&value, weight)| u32::from(value) * weight).sum();
    ((sum + ONE / 2) / ONE) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gray_is_what_pillow_gives() {
        let colours = [[255, 0, 0], [0, 255, 0], [0, 0, 255], [0, 0, 250], [255; 3], [7; 3]];
        assert_eq!(colours.map(gray), [76, 150, 29, 28, 255, 7]);
    }
}
