//! Bytes as text that survives a file, an editor and a terminal.

const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// UTF-8 stands for itself. `\\`, `\t`, `\n`, `\r` and `\xNN` stand for the rest.
    Escaped,
    Hex,
}

impl Spelling {
    pub fn new(is_hex: bool) -> Self {
        if is_hex { Self::Hex } else { Self::Escaped }
    }

    pub fn write(self, bytes: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Hex => out.extend(bytes.iter().flat_map(|byte| hex_of(*byte))),
            Self::Escaped
                if bytes.iter().all(|byte| matches!(byte, b' '..=b'~') && *byte != b'\\') =>
            {
                out.extend_from_slice(bytes)
            }
            Self::Escaped => {
                for chunk in bytes.utf8_chunks() {
                    chunk.valid().chars().for_each(|character| escape(character, out));
                    escape_bytes(chunk.invalid(), out);
                }
            }
        }
    }

    /// Replaces `out`. The error goes on from "the key" or "the value".
    pub fn read(self, text: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        out.clear();
        match self {
            Self::Hex => text.trim_ascii().chunks(2).try_for_each(|digits| {
                let wrong =
                    || format!("has \"{}\" where two hex digits belong", digits.escape_ascii());
                byte_of(digits).map(|byte| out.push(byte)).ok_or_else(wrong)
            }),
            Self::Escaped => unescape(text, out),
        }
    }
}

fn hex_of(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| HEX_DIGITS[usize::from(digit)])
}

fn byte_of(digits: &[u8]) -> Option<u8> {
    let &[high, low] = digits else { return None };
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}

/// Controls, and characters that are invisible, end a line or reorder one.
fn is_harmful(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61C}' | '\u{200B}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2060}'..='\u{206F}' | '\u{FEFF}')
}

fn escape(character: char, out: &mut Vec<u8>) {
    let mut buffer = [0; 4];
    let bytes = character.encode_utf8(&mut buffer).as_bytes();
    match character {
        '\\' | '\t' | '\n' | '\r' => out.extend(bytes[0].escape_ascii()),
        _ if is_harmful(character) => escape_bytes(bytes, out),
        _ => out.extend_from_slice(bytes),
    }
}

fn escape_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(bytes.iter().flat_map(|byte| b"\\x".iter().copied().chain(hex_of(*byte))));
}

fn unescape(mut text: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    while let Some(at) = text.iter().position(|byte| *byte == b'\\') {
        out.extend_from_slice(&text[..at]);
        let (byte, rest) = match &text[at + 1..] {
            [b'\\', rest @ ..] => (Some(b'\\'), rest),
            [b't', rest @ ..] => (Some(b'\t'), rest),
            [b'n', rest @ ..] => (Some(b'\n'), rest),
            [b'r', rest @ ..] => (Some(b'\r'), rest),
            [b'x', high, low, rest @ ..] => (byte_of(&[*high, *low]), rest),
            rest => (None, rest),
        };
        let wrong = || {
            let escape = String::from_utf8_lossy(&text[at..text.len().min(at + 4)]);
            format!("has an unknown escape at \"{escape}\"; write a backslash as \\\\")
        };
        out.push(byte.ok_or_else(wrong)?);
        text = rest;
    }
    out.extend_from_slice(text);
    Ok(())
}

/// A message in which nothing can drive a terminal.
pub fn harmless(text: &str) -> String {
    let shown = |character: char| {
        if is_harmful(character) {
            character.escape_default().to_string()
        } else {
            character.into()
        }
    };
    text.chars().map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_two_bytes_survive_and_print_harmlessly() {
        let (mut text, mut read) = (Vec::new(), Vec::new());
        for spelling in [Spelling::Escaped, Spelling::Hex] {
            for bytes in (0..=u16::MAX).map(u16::to_be_bytes) {
                text.clear();
                spelling.write(&bytes, &mut text);
                assert!(!str::from_utf8(&text).unwrap().contains(is_harmful));
                spelling.read(&text, &mut read).unwrap();
                assert_eq!(read, bytes);
            }
        }
    }
}
