//! The tokens of the text format.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;

use anyhow::{Error, Result, anyhow};

const HIGH_SURROGATES: Range<u32> = 0xd800..0xdc00;
const LOW_SURROGATES: Range<u32> = 0xdc00..0xe000;

pub(super) struct Scanner<'a> {
    text: &'a [u8],
    position: usize,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'+' | b'-')
}

/// A lone surrogate is no character, but protoc gives it the three bytes that it would have as one.
fn encode_utf8(code: u32, out: &mut Vec<u8>) {
    match char::from_u32(code) {
        Some(character) => out.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        None => out.extend([0xed, 0x80 | (code >> 6) as u8 & 0x3f, 0x80 | code as u8 & 0x3f]),
    }
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self { text, position: 0 }
    }

    /// Where the next token starts.
    pub(super) fn position(&mut self) -> usize {
        self.peek();
        self.position
    }

    /// The first byte of the next token, after any spaces and comments.
    pub(super) fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.position)? {
                b'#' => _ = self.take_while(|byte| byte != b'\n' && byte != b'\r'),
                b' ' | b'\t'..=b'\r' => self.position += 1,
                // Text that was pasted from a web page is indented with no-break spaces.
                0xc2 if self.text.get(self.position + 1) == Some(&0xa0) => self.position += 2,
                byte => return Some(byte),
            }
        }
    }

    /// Takes the next token if it is `symbol`.
    pub(super) fn eat(&mut self, symbol: u8) -> bool {
        let found = self.peek() == Some(symbol);
        self.position += usize::from(found);
        found
    }

    /// Takes a name or a number. It is empty if the next token is neither.
    pub(super) fn word(&mut self) -> &'a [u8] {
        self.peek();
        self.take_while(is_word_byte)
    }

    /// Takes a word that is a value. A minus sign is a token of its own, so spaces and comments may
    /// follow it.
    pub(super) fn signed_word(&mut self) -> Cow<'a, [u8]> {
        match self.word() {
            b"-" => [b"-", self.word()].concat().into(),
            word => word.into(),
        }
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.text[self.position..];
        let length = rest.iter().position(|&byte| !wanted(byte)).unwrap_or(rest.len());
        self.position += length;
        &rest[..length]
    }

    pub(super) fn at_string(&mut self) -> bool {
        matches!(self.peek(), Some(b'"' | b'\''))
    }

    /// Appends the value of the adjacent string literals that come next.
    pub(super) fn strings(&mut self, out: &mut Vec<u8>) -> Result<()> {
        while self.at_string() {
            let start = self.position;
            let quote = self.text[start];
            self.position += 1;
            loop {
                out.extend(self.take_while(|byte| ![quote, b'\\', b'\n'].contains(&byte)));
                match self.next_byte() {
                    Some(b'\\') => self.escape(out)?,
                    Some(byte) if byte == quote => break,
                    Some(_) => return Err(self.error(start, "this string is not closed")),
                    None => return Err(self.truncated(start, "this string is closed")),
                }
            }
        }
        Ok(())
    }

    fn next_byte(&mut self) -> Option<u8> {
        let byte = *self.text.get(self.position)?;
        self.position += 1;
        Some(byte)
    }

    fn escape(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let start = self.position - 1;
        let byte = match self.next_byte() {
            Some(b'a') => Some(0x07),
            Some(b'b') => Some(0x08),
            Some(b'f') => Some(0x0c),
            Some(b'n') => Some(b'\n'),
            Some(b'r') => Some(b'\r'),
            Some(b't') => Some(b'\t'),
            Some(b'v') => Some(0x0b),
            Some(byte @ (b'\\' | b'\'' | b'"' | b'?')) => Some(byte),
            Some(b'0'..=b'7') => {
                self.position -= 1;
                // As in protoc, a code above 255 keeps its low byte.
                self.digits(8, 3).map(|code| code as u8)
            }
            Some(b'x' | b'X') => self.digits(16, 2).map(|code| code as u8),
            Some(letter @ (b'u' | b'U')) => {
                if let Some(code) = self.code_point(if letter == b'u' { 4 } else { 8 }) {
                    encode_utf8(code, out);
                    return Ok(());
                }
                None
            }
            Some(_) => None,
            None => return Err(self.truncated(start, "this string is closed")),
        };
        let invalid = || self.error(start, r"invalid escape; a backslash is written `\\`");
        out.push(byte.ok_or_else(invalid)?);
        Ok(())
    }

    /// Takes the digits of a Unicode escape, and the next escape too if they are a surrogate pair.
    fn code_point(&mut self, digits: usize) -> Option<u32> {
        let code = self.digits(16, digits).filter(|&code| code <= char::MAX.into())?;
        let after_first = self.position;
        if HIGH_SURROGATES.contains(&code) && self.text[after_first..].starts_with(br"\u") {
            self.position += 2;
            if let Some(low) = self.digits(16, 4).filter(|low| LOW_SURROGATES.contains(low)) {
                let high_bits = (code - HIGH_SURROGATES.start) << 10;
                return Some(0x1_0000 + high_bits + (low - LOW_SURROGATES.start));
            }
            self.position = after_first;
        }
        Some(code)
    }

    /// Takes between one and `most` digits.
    fn digits(&mut self, radix: u32, most: usize) -> Option<u32> {
        let rest = self.text[self.position..].iter().take(most);
        let digits = rest.map_while(|&byte| char::from(byte).to_digit(radix));
        let (count, value) =
            digits.fold((0, 0), |(n, value), digit| (n + 1, value * radix + digit));
        self.position += count;
        (count > 0).then_some(value)
    }

    /// An error about the token at `position`.
    pub(super) fn expected(&self, position: usize, expected: impl Display) -> Error {
        let rest = &self.text[position..];
        let word_length = rest.iter().take_while(|&&byte| is_word_byte(byte)).count();
        if word_length == rest.len() {
            return self.truncated(position, expected);
        }
        let start = String::from_utf8_lossy(&rest[..rest.len().min(40)]);
        let found = match start.chars().next() {
            Some('"' | '\'') => "a string".to_owned(),
            Some('\x1b') => "a terminal's colour code; save the text without colours".to_owned(),
            _ => format!("`{}`", start.chars().take(word_length.max(1)).collect::<String>()),
        };
        self.error(position, format_args!("expected {expected}, found {found}"))
    }

    pub(super) fn truncated(&self, position: usize, awaited: impl Display) -> Error {
        self.error(position, format_args!("the text ends before {awaited}; is it truncated?"))
    }

    pub(super) fn error(&self, position: usize, message: impl Display) -> Error {
        let before = &self.text[..position];
        let newline = if before.contains(&b'\n') { b'\n' } else { b'\r' };
        let line = 1 + before.iter().filter(|&&byte| byte == newline).count();
        let start_of_line = before.rsplit(|&byte| byte == newline).next().unwrap_or_default();
        let is_continuation = |byte: u8| byte & 0xc0 == 0x80;
        let column = 1 + start_of_line.iter().filter(|&&byte| !is_continuation(byte)).count();
        anyhow!("line {line}, column {column}: {message}")
    }
}
