//! JSON Lines: `{"key":"…","value":"…"}` on each line.

use std::borrow::Cow;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::lines::{Lines, ReadError};
use super::rows::{Row, Rows};

const SHAPE: &str = r#"is not an object like {"key":"k","value":"v"}"#;

#[derive(Serialize)]
struct Written<'a, V> {
    key: &'a str,
    value: V,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<Option<&'a str>>,
}

/// Another field would be lost without a word, so it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Read<'a> {
    #[serde(borrow)]
    key: &'a RawValue,
    #[serde(borrow)]
    value: &'a RawValue,
    deadline: Option<String>,
}

pub fn write(
    key: &[u8],
    value: impl Serialize,
    deadline: Option<Option<&str>>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let key = str::from_utf8(key)?;
    serde_json::to_writer(&mut *out, &Written { key, value, deadline })?;
    out.push(b'\n');
    Ok(())
}

pub fn read(lines: &mut Lines<'_>, rows: &mut Rows<'_>) -> Result<(), ReadError> {
    while lines.advance_past_blanks()? {
        let bad = |reason| ReadError::line(lines.number, reason);
        let [key, value, deadline] = parse(lines.text()).map_err(bad)?;
        if !deadline.is_empty() && rows.deadline_column.is_none() {
            return Err(bad("has a deadline, so add --deadlines".to_owned()));
        }
        rows.add(Row::on_line(
            lines.number,
            &[key.as_bytes(), value.as_bytes(), deadline.as_bytes()],
        ))?;
    }
    Ok(())
}

fn parse(line: &[u8]) -> Result<[Cow<'_, str>; 3], String> {
    let line = str::from_utf8(line).map_err(|_| "is not UTF-8; save the file as UTF-8")?;
    let one_per_line = || format!("{SHAPE}; `jq -c` puts each object on one line of its own");
    match line.trim_start().chars().next() {
        Some('{') => {}
        Some('[') => return Err(format!("{SHAPE}; `jq -c '.[]'` makes lines of an array")),
        _ => return Err(SHAPE.to_owned()),
    }
    let Read { key, value, deadline } =
        serde_json::from_str(line).map_err(|error| match error.is_eof() {
            true if line.trim() == "{" => one_per_line(),
            _ => format!("{SHAPE}: {}", without_line(&error)),
        })?;
    Ok([text_of("key", key)?, text_of("value", value)?, deadline.unwrap_or_default().into()])
}

/// A string gives its content, and a number, boolean, array or object its JSON as written.
fn text_of<'a>(what: &str, json: &'a RawValue) -> Result<Cow<'a, str>, String> {
    match json.get() {
        "null" => Err(format!("has a {what} that is null; write an empty one as \"\"")),
        string if string.starts_with('"') => serde_json::from_str(string)
            .map(Cow::Owned)
            .map_err(|error| format!("has a {what} that is not text: {}", without_line(&error))),
        other => Ok(Cow::Borrowed(other)),
    }
}

/// The parser sees one line at a time, so the line number in its message is always 1.
fn without_line(error: &serde_json::Error) -> String {
    error.to_string().replace(" at line 1 column ", " at column ")
}
