//! Bytes as text that survives a file, an editor and a terminal.

use hex::FromHex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// Every byte stands for itself.
    Literal,
    /// UTF-8 stands for itself. `\\`, `\t`, `\n`, `\r` and `\xNN` stand for the rest.
    Escaped,
    Hex,
}

impl Spelling {
    /// For a place that literal bytes would break.
    pub fn or_escaped(self) -> Self {
        if self == Self::Literal { Self::Escaped } else { self }
    }

    pub fn write(self, bytes: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Literal => out.extend_from_slice(bytes),
            Self::Hex => write_hex(bytes, out),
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

    /// As `write`, for a message.
    pub fn text(self, bytes: &[u8]) -> String {
        let mut text = Vec::new();
        self.write(bytes, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Replaces `out`. The error goes on from "the key" or "the value".
    pub fn read(self, text: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        out.clear();
        match self {
            Self::Literal => out.extend_from_slice(text),
            Self::Hex => read_hex(text.trim_ascii(), out)?,
            Self::Escaped => unescape(text, out)?,
        }
        Ok(())
    }
}

fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("there are two digits for each byte");
}

fn read_hex(text: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    out.resize(text.len() / 2, 0);
    hex::decode_to_slice(text, out).map_err(|_| {
        let digits = text.chunks(2).find(|digits| byte_of(digits).is_none()).unwrap_or(text);
        format!("has \"{}\" where two hex digits belong", digits.escape_ascii())
    })
}

fn byte_of(digits: &[u8]) -> Option<u8> {
    <[u8; 1]>::from_hex(digits).ok().map(|[byte]| byte)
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
    for byte in bytes.chunks(1) {
        out.extend_from_slice(b"\\x");
        write_hex(byte, out);
    }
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

/// The same JSON, in which nothing can drive a terminal.
pub fn harmless_json(json: &str) -> String {
    let shown = |character: char| match is_harmful(character) {
        true => format!("\\u{:04x}", u32::from(character)),
        false => character.into(),
    };
    json.chars().map(shown).collect()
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
