//! Keys as text: their elements, which the encoding tells apart by their first bytes.

use std::str::FromStr;

use uuid::Uuid;

use crate::key::{self, AsKey, Key, KeyReader, KeyWriter};

/// What the name of a key's type tells of it.
#[derive(Debug)]
pub(super) struct KeyType {
    /// The types of its elements, up to the first that depends on the key or on the user's code.
    elements: Vec<String>,
    has_more: bool,
}

const SIMPLE: &[&str] = &[
    "u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128", "isize", "f32",
    "f64", "bool", "String", "Uuid", "Vec<u8>",
];

impl KeyType {
    pub fn of(name: &str) -> Self {
        let parts = Vec::from_iter(name.split(", ").map(|part| part.trim_matches(['(', ')'])));
        let known = parts.iter().take_while(|part| SIMPLE.contains(part));
        let elements = Vec::from_iter(known.map(|part| part.to_string()));
        Self { has_more: elements.len() < parts.len(), elements }
    }

    pub fn is_known(&self) -> bool {
        !self.has_more
    }

    pub fn is_string(&self) -> bool {
        !self.has_more && self.elements == ["String"]
    }

    pub fn show(&self, bytes: &[u8]) -> Option<String> {
        if self.is_string() {
            return key::decode(bytes);
        }
        let Shown(elements) = key::decode(bytes)?;
        Some(if let [one] = &elements[..] {
            one.clone()
        } else {
            format!("({})", elements.join(", "))
        })
    }

    /// Unless it must be whole, it may have only the first elements.
    pub fn parse(&self, text: &str, is_whole: bool) -> Result<Vec<u8>, String> {
        if self.is_string() {
            return Ok(KeyWriter::of::<String>(text).0.into_vec());
        }
        let (words, mut out) = (split(text)?, KeyWriter::default());
        let (count, known) = (words.len(), self.elements.len());
        if count > known && !self.has_more || is_whole && count < known + usize::from(self.has_more)
        {
            return Err(format!("it has {count} parts"));
        }
        for (at, word) in words.iter().enumerate() {
            let kind = self.elements.get(at).map_or_else(|| kind_of(word), String::as_str);
            write(kind, word, &mut out).ok_or_else(|| format!("{word} is no {kind}"))?;
        }
        Ok(out.0.into_vec())
    }
}

/// The elements of `a, b`, `(a, b)` or `[a, b]`. Strings keep their quotes.
fn split(text: &str) -> Result<Vec<&str>, String> {
    let text = text.trim();
    let within = |open, close| text.strip_prefix(open)?.strip_suffix(close);
    let (mut rest, mut words) =
        (within('(', ')').or(within('[', ']')).unwrap_or(text).trim(), Vec::new());
    while !rest.is_empty() {
        let mut len = rest.find(',').unwrap_or(rest.len());
        if rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
            strings
                .next()
                .transpose()
                .map_err(|error| format!("a string is not as in JSON: {error}"))?;
            len = strings.byte_offset();
        }
        words.push(rest[..len].trim_end());
        rest = match rest[len..].trim_start() {
            "" => "",
            more => more.strip_prefix(',').ok_or("a comma is missing after a string")?.trim_start(),
        };
    }
    Ok(words)
}

/// The type that [`Shown`] writes like this.
fn kind_of(word: &str) -> &'static str {
    match word {
        "true" | "false" => "bool",
        _ if word.starts_with("0x") => "Vec<u8>",
        _ if word.parse::<u128>().is_ok() => "u128",
        _ if word.parse::<i128>().is_ok() => "i128",
        _ if word.parse::<f64>().is_ok() => "f64",
        _ if word.strip_suffix("f32").is_some_and(|number| number.parse::<f32>().is_ok()) => "f32",
        _ if word.parse::<Uuid>().is_ok() => "Uuid",
        _ => "String",
    }
}

fn write(kind: &str, word: &str, out: &mut KeyWriter) -> Option<()> {
    fn parsed<K: Key + FromStr>(word: &str, out: &mut KeyWriter) -> Option<()> {
        word.parse::<K>().ok().map(|key| key.write(out))
    }
    macro_rules! by_kind {
        ($($type:ident),*) => {
            match kind {
                $(stringify!($type) => parsed::<$type>(word, out),)*
                "f32" => parsed::<f32>(word.trim_end_matches("f32"), out),
                "Uuid" => parsed::<Uuid>(word.trim_matches('"'), out),
                "Vec<u8>" => hex::decode(word.strip_prefix("0x")?).ok().map(|bytes| bytes.write(out)),
                _ if word.starts_with('"') => parsed::<String>(&serde_json::from_str::<String>(word).ok()?, out),
                _ => parsed::<String>(word, out),
            }
        };
    }
    by_kind!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f64, bool)
}

/// Any key, with each element as text.
#[derive(Debug)]
struct Shown(Vec<String>);

impl AsKey<Self> for Shown {
    fn write(&self, out: &mut KeyWriter) {
        self.0.iter().for_each(|word| _ = write(kind_of(word), word, out));
    }
}

impl Key for Shown {
    fn type_name() -> String {
        "any".to_owned()
    }

    fn read(input: &mut KeyReader<'_>) -> Option<Self> {
        let mut elements = Vec::new();
        while let Some(code) = input.next_byte() {
            elements.push(match code {
                0x01 => format!("0x{}", hex::encode(Vec::read(input)?)),
                0x02 => serde_json::to_string(&String::read(input)?).ok()?,
                0x0B..0x14 => i128::read(input)?.to_string(),
                0x14..=0x1D => u128::read(input)?.to_string(),
                0x20 => format!("{:?}f32", f32::read(input)?),
                0x21 => format!("{:?}", f64::read(input)?),
                0x26 | 0x27 => bool::read(input)?.to_string(),
                _ => Uuid::read(input)?.to_string(),
            });
        }
        Some(Self(elements))
    }
}
