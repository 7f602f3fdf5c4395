//! Compares a stored record with what a type writes after it has read that record.
//!
//! The type may have dropped something, or added something. If it has done both, a field was renamed or
//! a value was changed on the way.

use std::collections::{BTreeMap, BTreeSet};

use rmpv::Value;

use super::{CodecError, Envelope, Format};

/// The names that lead to a part, and its content. Places in lists are left out, as a set has no order.
type Fact = (Vec<String>, String);

pub(super) fn check(
    format: Format,
    stored: &Envelope<'_>,
    again: &Envelope<'_>,
    removed: &BTreeSet<String>,
) -> Result<(), CodecError> {
    let mut balance = BTreeMap::new();
    count(&format.decode(&stored.payload)?, &mut Vec::new(), 1, &mut balance);
    let is_stored = |name: &str| {
        stored.skipped.contains(&name)
            || balance.keys().any(|(path, _)| has(path, |own| own == name))
    };
    let new_and_skipped = again.skipped.iter().find(|name| !is_stored(name));
    count(&format.decode(&again.payload)?, &mut Vec::new(), -1, &mut balance);

    let facts = |sign: i64| {
        balance.iter().filter(move |(_, count)| count.signum() == sign).map(|(fact, _)| fact)
    };
    let is_known = |name: &str| removed.contains(name) || again.skipped.contains(&name);
    let is_declared = |(path, content): &&Fact| {
        has(path, is_known) || removed.contains(content.trim_matches('"'))
    };
    let Some((lost, content)) = facts(1).find(|fact| !is_declared(fact)) else { return Ok(()) };
    // What only has another name now was read through an alias.
    let lost_contents = BTreeSet::from_iter(facts(1).map(|(_, content)| content));
    let gained = facts(-1).find(|(_, content)| !lost_contents.contains(content));
    let gained = gained.map(|(path, _)| path.join("."));
    let Some(gained) = gained.or(new_and_skipped.map(|name| name.to_string())) else {
        return Ok(());
    };
    let (name, path) = (lost.last().map_or("", String::as_str), lost.join("."));
    Err(match facts(-1).any(|(other, _)| other == lost) {
        true => format!(
            "the type reads {} as another value; declare a migration{}",
            if lost.is_empty() { "it".to_owned() } else { format!("`{path}`") },
            if content.starts_with('"') { ", or Schema::removed with a variant's old name" } else { "" }
        ),
        false => format!(
            "it has the field `{path}`, while the type lacks that and has `{gained}`; if it was renamed, \
             add #[serde(alias = {name:?})]; once that is so, or if not, declare Schema::removed({name:?})"
        ),
    }
    .into())
}

fn has(path: &[String], is_wanted: impl Fn(&str) -> bool) -> bool {
    path.iter().any(|name| is_wanted(name))
}

fn count(value: &Value, path: &mut Vec<String>, sign: i64, balance: &mut BTreeMap<Fact, i64>) {
    let content = match value {
        Value::Array(items) => {
            items.iter().for_each(|item| count(item, path, sign, balance));
            "[]".to_owned()
        }
        Value::Map(entries) => {
            for (key, value) in entries {
                path.push(key.as_str().map_or_else(|| key.to_string(), str::to_owned));
                count(value, path, sign, balance);
                path.pop();
            }
            "{}".to_owned()
        }
        // So that a number is the same in a wider type. A whole float prints as an integer does.
        Value::F32(number) => f64::from(*number).to_string(),
        Value::Binary(bytes) => match <[u8; 16]>::try_from(&bytes[..]) {
            Ok(bytes) => i128::from_be_bytes(bytes).to_string(),
            Err(_) => value.to_string(),
        },
        other => other.to_string(),
    };
    *balance.entry((path.clone(), content)).or_default() += sign;
}
