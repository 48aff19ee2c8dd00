//! The names of a classifier's classes, one a line.

use anyhow::{Result, bail};
use doppio::proto::__private::decode_text;
use doppio_file::foreign_format;

/// Blank lines before the first name and after the last are dropped.
pub(crate) fn parse(bytes: &[u8]) -> Result<Vec<String>> {
    if let Some(what) = foreign_format(bytes) {
        bail!("it is {what}");
    }
    let text = String::from_utf8_lossy(&decode_text(bytes)).replace("\r\n", "\n").replace('\0', "");
    Ok(text.trim().split(['\n', '\r']).map(|line| line.trim().to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ends_and_marks_are_not_part_of_a_name() {
        for text in ["cat\nsea lion", "\u{feff}cat\r\nsea lion\r\n\r\n", "\ncat\0 \rsea lion\r"] {
            assert_eq!(parse(text.as_bytes()).unwrap(), ["cat", "sea lion"]);
        }
    }
}
