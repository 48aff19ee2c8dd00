//! Floats of eight bits and fewer.
//!
//! All but one have a sign, an exponent and a fraction, with subnormal numbers, as in IEEE 754. They
//! differ in which codes they set aside for infinity and NaN. The codes of a format's magnitudes rise
//! with their values, so rounding up carries into the exponent by itself.

use doppio_tensor::DType;

/// What a format does with the codes that are no finite numbers.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    None,
    /// The largest magnitude is NaN.
    Nan,
    /// Negative zero is NaN.
    UnsignedZero,
    /// The largest exponent is for infinity and NaN.
    Ieee,
}

#[derive(Clone, Copy)]
pub(crate) struct Minifloat {
    exponent_bits: i32,
    fraction_bits: i32,
    specials: Specials,
}

impl Minifloat {
    pub(crate) fn of(dtype: DType) -> Option<Self> {
        let (exponent_bits, fraction_bits, specials) = match dtype {
            DType::F8E4M3Fn => (4, 3, Specials::Nan),
            DType::F8E4M3Fnuz => (4, 3, Specials::UnsignedZero),
            DType::F8E5M2 => (5, 2, Specials::Ieee),
            DType::F8E5M2Fnuz => (5, 2, Specials::UnsignedZero),
            DType::F6E2M3 => (2, 3, Specials::None),
            DType::F6E3M2 => (3, 2, Specials::None),
            DType::F4E2M1 => (2, 1, Specials::None),
            _ => return None,
        };
        Some(Self { exponent_bits, fraction_bits, specials })
    }

    fn sign_bit(self) -> u8 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The exponent of the smallest normal number.
    fn min_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1)) - i32::from(self.specials == Specials::UnsignedZero)
    }

    /// The code of the largest finite number.
    fn largest(self) -> u8 {
        let set_aside = match self.specials {
            Specials::None | Specials::UnsignedZero => 0,
            Specials::Nan => 1,
            Specials::Ieee => 1 << self.fraction_bits,
        };
        self.sign_bit() - 1 - set_aside
    }

    pub(crate) fn decode(self, code: u8) -> f64 {
        let magnitude = code & (self.sign_bit() - 1);
        let value = if self.specials == Specials::UnsignedZero && code == self.sign_bit() {
            f64::NAN
        } else if magnitude > self.largest() {
            let is_infinite = self.specials == Specials::Ieee && magnitude == self.largest() + 1;
            if is_infinite { f64::INFINITY } else { f64::NAN }
        } else {
            let doublings = (i32::from(magnitude >> self.fraction_bits) - 1).max(0);
            let steps = i32::from(magnitude) - (doublings << self.fraction_bits);
            libm::ldexp(steps.into(), self.min_exponent() + doublings - self.fraction_bits)
        };
        if code & self.sign_bit() == 0 { value } else { -value }
    }

    /// Rounds to the nearest, and a tie to even. What is too large becomes the largest number if it
    /// is to `saturate`, and otherwise infinity or NaN, where the format has one.
    pub(crate) fn encode(self, value: f64, saturate: bool) -> u8 {
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let nan = match self.specials {
            Specials::None | Specials::UnsignedZero => self.sign_bit(),
            Specials::Nan | Specials::Ieee => sign | (self.sign_bit() - 1),
        };
        if value.is_nan() {
            return nan;
        }
        let magnitude = value.abs().min(f32::MAX.into());
        let exponent = libm::ilogb(magnitude).max(self.min_exponent());
        let steps = libm::ldexp(magnitude, self.fraction_bits - exponent).round_ties_even() as i32;
        let code = ((exponent - self.min_exponent()) << self.fraction_bits) + steps;
        match self.specials {
            Specials::UnsignedZero if code == 0 => 0,
            _ if code <= self.largest().into() => sign | code as u8,
            Specials::Ieee if !saturate => sign | (self.largest() + 1),
            Specials::Nan | Specials::UnsignedZero if !saturate => nan,
            _ => sign | self.largest(),
        }
    }
}

/// Which power of two a number between two of them becomes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PowerRounding {
    Up,
    Down,
    /// A tie goes up.
    Nearest,
}

/// The format that is only an exponent has this bias, and one code for NaN.
const POWER_BIAS: i32 = 127;
const POWER_NAN: u8 = 0xFF;

pub(crate) fn decode_power(code: u8) -> f64 {
    if code == POWER_NAN { f64::NAN } else { libm::ldexp(1.0, i32::from(code) - POWER_BIAS) }
}

/// The sign is dropped. What is out of range becomes NaN, unless it is to `saturate`.
pub(crate) fn encode_power(value: f64, rounding: PowerRounding, saturate: bool) -> u8 {
    let (fraction, exponent) = libm::frexp(value.abs().clamp(f64::MIN_POSITIVE, f64::MAX));
    let goes_up = match rounding {
        PowerRounding::Up => fraction > 0.5,
        PowerRounding::Down => false,
        PowerRounding::Nearest => fraction >= 0.75,
    };
    let code = exponent - 1 + i32::from(goes_up) + POWER_BIAS;
    let limited = code.clamp(0, i32::from(POWER_NAN) - 1);
    if value.is_nan() || (code != limited && !saturate) { POWER_NAN } else { limited as u8 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_comes_back_and_every_tie_goes_to_the_even_code() {
        let largest = [
            (DType::F8E4M3Fn, 448.0),
            (DType::F8E4M3Fnuz, 240.0),
            (DType::F8E5M2, 57344.0),
            (DType::F8E5M2Fnuz, 57344.0),
            (DType::F6E2M3, 7.5),
            (DType::F6E3M2, 28.0),
            (DType::F4E2M1, 6.0),
        ];
        for (dtype, largest) in largest {
            let format = Minifloat::of(dtype).unwrap();
            assert_eq!(format.decode(format.encode(f64::NEG_INFINITY, true)), -largest, "{dtype}");
            for code in 0..format.largest() {
                let [low, high] = [code, code + 1].map(|code| format.decode(code));
                assert_eq!(format.encode(low, false), code, "{dtype}");
                assert_eq!(format.encode(low.midpoint(high), false), code.next_multiple_of(2));
            }
        }
    }
}
