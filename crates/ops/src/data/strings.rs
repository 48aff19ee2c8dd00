//! Cutting, testing and joining strings of bytes.

use std::io::Write;

use anyhow::{Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::{ByteString, Element, with_dtype};

const LENGTH: [(&str, &str); 1] = [("length", "The most bytes to keep. Default: 3.")];

register_operator! {
    /// The first bytes of each string.
    StringPrefix = |cx| cut(cx, |text, length| &text[..length]), pure: true, gradient: none,
        args: LENGTH;
    /// The last bytes of each string.
    StringSuffix = |cx| cut(cx, |text, length| &text[text.len() - length..]), pure: true,
        gradient: none, args: LENGTH;
    /// Whether each string starts with `prefix`.
    StringStartsWith = |cx| test(cx, "prefix", <[u8]>::starts_with), pure: true, gradient: none,
        args: [("prefix", "What to look for.")];
    /// Whether each string ends with `suffix`.
    StringEndsWith = |cx| test(cx, "suffix", <[u8]>::ends_with), pure: true, gradient: none,
        args: [("suffix", "What to look for.")];
    /// Whether each string is `text`.
    StringEquals = |cx| test(cx, "text", <[u8]>::eq), pure: true, gradient: none,
        args: [("text", "What to compare with.")];
    /// A string for each row of a vector or a matrix: its elements, each followed by the delimiter.
    /// Floats get six significant digits, and 8-bit integers stand for bytes.
    StringJoin = join, pure: true, gradient: none, args: [
        ("delimiter", "Default: a comma."),
        ("axis", "1 gives a string for each column instead. Default: 0."),
    ];
}

fn each<T: Element>(map: impl Fn(&[u8]) -> T + Send + 'static) -> impl Operator {
    move |io: &mut Io| {
        let input = io.input(0)?;
        let strings = input.data::<ByteString>()?;
        for (result, text) in io.output(0).resized(input.shape())?.iter_mut().zip(strings) {
            *result = map(text);
        }
        Ok(())
    }
}

fn cut(cx: &OpContext, part: fn(&[u8], usize) -> &[u8]) -> Result<impl Operator + use<>> {
    let length = cx.arg_or("length", 3usize)?;
    Ok(each(move |text| part(text, length.min(text.len())).to_vec()))
}

fn test(
    cx: &OpContext,
    name: &str,
    holds: fn(&[u8], &[u8]) -> bool,
) -> Result<impl Operator + use<>> {
    let pattern = cx.arg_or(name, ByteString::new())?;
    Ok(each(move |text| holds(text, &pattern)))
}

fn join(cx: &OpContext) -> Result<impl Operator + use<>> {
    let delimiter = cx.arg_or("delimiter", ByteString::from(","))?;
    let axis = cx.arg_or("axis", 0usize)?;
    ensure!(axis < 2, "argument `axis`: expected 0 or 1, found {axis}");
    Ok(move |io: &mut Io| {
        let input = io.input(0)?;
        let columns = match *input.shape() {
            [_] if axis == 0 => 1,
            [_, columns] => columns,
            _ => return Err(input.mismatch("a matrix, or with `axis` 0 a vector")),
        };
        let joined = io.output(0).resized::<ByteString>(&[input.shape()[axis]])?;
        joined.iter_mut().for_each(Vec::clear);
        with_dtype!(input.dtype(), T in [f32, f64, i8, u8, i16, u16, i32, i64, bool, ByteString] => {
            for (position, element) in input.data::<T>()?.iter().enumerate() {
                let text = &mut joined[if axis == 0 { position / columns } else { position % columns }];
                element.spell(text)?;
                text.extend(&delimiter);
            }
            Ok(())
        })
    })
}

/// An element that can be written as C++'s streams write it.
trait Spell {
    fn spell(&self, text: &mut ByteString) -> std::io::Result<()>;
}

macro_rules! spell {
    ($($($element:ty),+ => |$value:ident, $text:ident| $body:expr;)+) => {$($(
        impl Spell for $element {
            fn spell(&self, $text: &mut ByteString) -> std::io::Result<()> {
                let $value = self;
                $body
            }
        }
    )+)+};
}

spell! {
    i16, u16, i32, i64 => |value, text| write!(text, "{value}");
    i8, u8 => |value, text| text.write_all(&value.to_le_bytes());
    bool => |value, text| write!(text, "{}", u8::from(*value));
    ByteString => |value, text| text.write_all(value);
    f32 => |value, text| f64::from(*value).spell(text);
    f64 => |value, text| text.write_all(general_format(*value).as_bytes());
}

/// C's `%g`: six significant digits without trailing zeros, and an exponent only far from 1.
fn general_format(value: f64) -> String {
    fn trimmed(digits: &str) -> &str {
        if digits.contains('.') {
            digits.trim_end_matches('0').trim_end_matches('.')
        } else {
            digits
        }
    }
    let scientific = format!("{value:.5e}");
    let parts = scientific.split_once('e');
    match parts.and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        None => scientific.to_lowercase(),
        Some((_, exponent @ -4..6)) => {
            trimmed(&format!("{value:.*}", (5 - exponent) as usize)).to_owned()
        }
        Some((digits, exponent)) => format!("{}e{exponent:+03}", trimmed(digits)),
    }
}
