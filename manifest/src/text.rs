//! Text as editors and spreadsheets save it.

use std::borrow::Cow;

use crate::Error;

/// Reads UTF-8 or UTF-16, with or without a byte-order mark. Bytes that are not valid become U+FFFD.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        Cow::Owned(char::decode_utf16(units).map(|unit| unit.unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
    };
    match bytes {
        [0xEF, 0xBB, 0xBF, rest @ ..] => String::from_utf8_lossy(rest),
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=255, 0, 1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=255, 0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes),
    }
}

/// For files whose text goes into commands and names, where a guessed character would do harm.
pub(crate) fn decode_exactly(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    let text = decode_text(bytes);
    match text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)) {
        Some(line) if std::str::from_utf8(bytes).is_err() => {
            Err(Error::new(line + 1, "", "is not valid text; save the file as UTF-8"))
        }
        _ => Ok(text),
    }
}
