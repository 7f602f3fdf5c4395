//! Cuts input into lines, whichever way it was saved.
//!
//! `dump` writes no raw NUL, carriage return or byte-order mark, so none of those can be data.

use ebbdb::{MAX_KEY_SIZE, MAX_VALUE_SIZE};

/// The longest line that can hold a pair within ebbdb's limits, with every byte escaped.
const LINE_BYTES_MAX: u64 = 4 * (MAX_KEY_SIZE + MAX_VALUE_SIZE) as u64 + 1;
/// The same for the part before the tab, so that a file of another kind is refused early.
const KEY_BYTES_MAX: usize = 4 * MAX_KEY_SIZE;

#[derive(Clone, Copy, Debug)]
enum Encoding {
    /// UTF-8, or any other that leaves ASCII as it is.
    Bytes,
    Utf16(fn([u8; 2]) -> u16),
}

#[derive(Debug, Default)]
pub struct Lines {
    encoding: Option<Encoding>,
    /// Bytes that cannot be decoded before more have come.
    undecoded: Vec<u8>,
    line: Vec<u8>,
    has_tab: bool,
    follows_carriage_return: bool,
    /// How many lines have been taken.
    pub taken: u64,
}

pub type Take<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), String>;

impl Lines {
    /// Gives `take` each line that `chunk` completes. An empty chunk ends the input. An error is
    /// about the line after those taken.
    pub fn feed(&mut self, chunk: &[u8], take: Take<'_>) -> Result<(), String> {
        let is_end = chunk.is_empty();
        let mut bytes = std::mem::take(&mut self.undecoded);
        bytes.extend_from_slice(chunk);
        if self.encoding.is_none() && (is_end || bytes.len() >= 4) {
            self.encoding = Some(detect(&bytes)?);
        }
        match self.encoding {
            None => self.undecoded = bytes,
            Some(Encoding::Bytes) => self.split(&bytes, take)?,
            Some(Encoding::Utf16(unit)) => self.decode_utf16(&bytes, unit, take)?,
        }
        match (is_end, self.undecoded.is_empty(), self.line.is_empty()) {
            (true, false, _) => Err("ends inside a UTF-16 character".to_owned()),
            (true, true, false) => self.end_line(take),
            _ => Ok(()),
        }
    }

    fn decode_utf16(
        &mut self,
        bytes: &[u8],
        unit: fn([u8; 2]) -> u16,
        take: Take<'_>,
    ) -> Result<(), String> {
        let (mut units, _) = bytes.as_chunks();
        if let Some((last, others)) = units.split_last()
            && (0xD800..0xDC00).contains(&unit(*last))
        {
            units = others; // Its second half has yet to come.
        }
        self.undecoded = bytes[2 * units.len()..].to_vec();
        let mut text = String::new();
        let decoded = char::decode_utf16(units.iter().copied().map(unit))
            .try_for_each(|character| character.map(|character| text.push(character)));
        self.split(text.as_bytes(), take)?;
        decoded.map_err(|_| "is not valid UTF-16".to_owned())
    }

    fn split(&mut self, text: &[u8], take: Take<'_>) -> Result<(), String> {
        for piece in text.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let follows_carriage_return =
                std::mem::replace(&mut self.follows_carriage_return, piece.ends_with(b"\r"));
            match piece {
                b"\n" if follows_carriage_return => {}
                [rest @ .., b'\n' | b'\r'] => {
                    self.line.extend_from_slice(rest);
                    self.end_line(take)?;
                }
                _ => {
                    self.line.extend_from_slice(piece);
                    self.has_tab |= piece.contains(&b'\t');
                    if self.line.len() as u64 > LINE_BYTES_MAX
                        || !self.has_tab && self.line.len() > KEY_BYTES_MAX
                    {
                        return Err("is longer than any pair can be".to_owned());
                    }
                }
            }
        }
        Ok(())
    }

    fn end_line(&mut self, take: Take<'_>) -> Result<(), String> {
        // On any line, since files get joined.
        take(self.line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&self.line))?;
        self.line.clear();
        (self.has_tab, self.taken) = (false, self.taken + 1);
        Ok(())
    }
}

fn detect(start: &[u8]) -> Result<Encoding, String> {
    match start {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => {
            Err("is UTF-32; save it as UTF-8".to_owned())
        }
        [0xFF, 0xFE, ..] | [1..=255, 0, 1..=255, 0, ..] => Ok(Encoding::Utf16(u16::from_le_bytes)),
        [0xFE, 0xFF, ..] | [0, 1..=255, 0, 1..=255, ..] => Ok(Encoding::Utf16(u16::from_be_bytes)),
        _ => Ok(Encoding::Bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_may_end_anywhere() {
        let text = "\u{FEFF}a\t𝄞\r\n\r\nb\té\rc\t";
        let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
        let inputs: [Vec<u8>; 3] = [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
        for (input, len) in inputs.iter().flat_map(|input| (1..8).map(move |len| (input, len))) {
            let (mut lines, mut taken) = (Lines::default(), Vec::new());
            let mut take = |line: &[u8]| {
                String::from_utf8(line.to_vec())
                    .map(|line| taken.push(line))
                    .map_err(|error| error.to_string())
            };
            input
                .chunks(len)
                .chain([&[][..]])
                .for_each(|chunk| lines.feed(chunk, &mut take).unwrap());
            assert_eq!(taken, ["a\t𝄞", "", "b\té", "c\t"]);
        }
    }
}
