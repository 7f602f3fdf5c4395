//! Values as JSON, by their stored shape.

use std::fmt;

use rmpv::Value;
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, VariantAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::catalog::Version;
use crate::codec::{CodecError, Format};
use crate::shape::{Member, Node, NodeId, Shape};

/// A damaged shape could otherwise lead in a circle without taking a byte.
const DEPTH_MAX: usize = 128;

pub(super) fn show(version: &Version, payload: &[u8]) -> Result<String, CodecError> {
    let root = version.shapes.last().map(|shape| Part { shape, id: Shape::ROOT, depth: 0 });
    let value = match (Format::named(&version.codec), root) {
        (Some(Format::Json), _) => return Ok(str::from_utf8(payload)?.to_owned()),
        (Some(Format::MessagePack), _) => Format::MessagePack.decode(payload)?,
        (Some(Format::Postcard), Some(root)) => {
            root.deserialize(&mut postcard::Deserializer::from_bytes(payload))?
        }
        (Some(Format::Postcard), None) => {
            return Err(
                "postcard has no names, and no program of this release has stored its shape yet"
                    .into(),
            );
        }
        (None, _) => return Err(format!("only its program has the codec {}", version.codec).into()),
    };
    Ok(to_json(&value, root))
}

/// Fails unless `json` is a value of `shape`, in the form that serde gives it.
pub(super) fn encode(format: Format, shape: &Shape, json: &str) -> Result<Vec<u8>, CodecError> {
    let json: Json =
        serde_json::from_str(json).map_err(|error| format!("it is not JSON: {error}"))?;
    let value = Part { shape, id: Shape::ROOT, depth: 0 }.convert(&json, "the value")?;
    if format == Format::Json { format.encode(&json) } else { format.encode(&value) }
}

#[derive(Clone, Copy)]
struct Part<'a> {
    shape: &'a Shape,
    id: NodeId,
    depth: usize,
}

fn find<'a>(members: &'a [Member], name: &str) -> Option<&'a Member> {
    members.iter().find(|member| member.names.iter().any(|own| own == name))
}

fn name_of(member: &Member) -> Value {
    member.names.first().map_or("", String::as_str).into()
}

/// `part` tells numbers of 128 bits from byte strings.
fn to_json(value: &Value, mut part: Option<Part<'_>>) -> String {
    while let Some(outer) = part
        && let Node::Option(inner) = outer.node()
    {
        part = Some(outer.at(*inner));
    }
    let (node, at) = (part.map(Part::node), |id| part.map(|part| part.at(id)));
    let quote = |text: String| Json::from(text).to_string();
    match (value, node) {
        (Value::Binary(bytes), Some(Node::Unsigned(128) | Node::Signed(128)))
            if bytes.len() == 16 =>
        {
            let number = bytes.iter().fold(0, |number, byte| number << 8 | u128::from(*byte));
            if node == Some(&Node::Signed(128)) {
                (number as i128).to_string()
            } else {
                number.to_string()
            }
        }
        (Value::F32(number), _) if !number.is_finite() => quote(number.to_string()),
        (Value::F64(number), _) if !number.is_finite() => quote(number.to_string()),
        (Value::Array(items), _) => {
            let item = |(place, item)| match node {
                Some(Node::List(id)) => to_json(item, at(*id)),
                Some(Node::Tuple(ids)) => {
                    to_json(item, ids.get(place).and_then(|id: &NodeId| at(*id)))
                }
                _ => to_json(item, None),
            };
            format!("[{}]", Vec::from_iter(items.iter().enumerate().map(item)).join(","))
        }
        (Value::Map(entries), _) => {
            let entry = |(key, value): &(Value, Value)| {
                let (key_id, id) = match (node, key.as_str()) {
                    (Some(Node::Map(key, id)), _) => (Some(*key), Some(*id)),
                    (Some(Node::Struct(all) | Node::Enum(all)), Some(name)) => {
                        (None, find(all, name).map(|member| member.node))
                    }
                    _ => (None, None),
                };
                let name =
                    key.as_str().map_or_else(|| to_json(key, key_id.and_then(at)), str::to_owned);
                format!("{}:{}", quote(name), to_json(value, id.and_then(at)))
            };
            format!("{{{}}}", Vec::from_iter(entries.iter().map(entry)).join(","))
        }
        _ => serde_json::to_string(value).unwrap_or_else(|_| quote(value.to_string())),
    }
}

impl<'a> Part<'a> {
    fn node(self) -> &'a Node {
        if self.depth < DEPTH_MAX { self.shape.node(self.id) } else { &Node::Opaque }
    }

    fn at(self, id: NodeId) -> Self {
        Self { id, depth: self.depth + 1, ..self }
    }

    fn convert(self, json: &Json, place: &str) -> Result<Value, String> {
        let wrong = || format!("{place} must be {}, not {json}", self.node().describe());
        let member = |all, name: &str| {
            find(all, name).ok_or_else(|| format!("{place} cannot have `{name}`"))
        };
        let within = |id, json, name: &str| self.at(id).convert(json, &format!("`{name}`"));
        let integer = json.as_number().and_then(serde_json::Number::as_i128);
        let integer_in =
            |range: std::ops::Range<i128>| match integer.filter(|number| range.contains(number)) {
                Some(number) if number < 0 => Ok(Value::from(number as i64)),
                number => number.map(|number| Value::from(number as u64)).ok_or_else(wrong),
            };
        Ok(match (self.node(), json) {
            (Node::Bool, Json::Bool(value)) => Value::from(*value),
            (Node::Unsigned(bits @ 8..=128), _) => integer_in(0..1 << bits.min(&64))?,
            (Node::Signed(bits @ 8..=128), _) => {
                integer_in(-1 << (bits.min(&65) - 1)..1 << (bits.min(&65) - 1))?
            }
            (Node::Float(32), _) => Value::F32(
                json.as_f64().map(|n| n as f32).filter(|n| n.is_finite()).ok_or_else(wrong)?,
            ),
            (Node::Float(_), _) => Value::F64(json.as_f64().ok_or_else(wrong)?),
            (Node::Char, Json::String(text)) if text.chars().count() == 1 => Value::from(&**text),
            (Node::String, Json::String(text)) => Value::from(&**text),
            (Node::Unit | Node::Option(_), Json::Null) => Value::Nil,
            (Node::Option(id), _) => self.at(*id).convert(json, place)?,
            (Node::List(id), Json::Array(items)) => Value::Array(
                items
                    .iter()
                    .map(|item| self.at(*id).convert(item, place))
                    .collect::<Result<_, _>>()?,
            ),
            (Node::Tuple(ids), Json::Array(items)) if ids.len() == items.len() => {
                let parts =
                    ids.iter().zip(items).map(|(id, item)| self.at(*id).convert(item, place));
                Value::Array(parts.collect::<Result<_, _>>()?)
            }
            (Node::Map(key_id, id), Json::Object(entries)) => {
                let entry = |(name, value): (&String, _)| {
                    // JSON has every key as a string.
                    let key = match self.at(*key_id).node() {
                        Node::Unsigned(_) | Node::Signed(_) => name.parse().map_err(|_| wrong())?,
                        Node::String | Node::Char | Node::Enum(_) => Json::from(&**name),
                        _ => return Err(wrong()),
                    };
                    Ok((self.at(*key_id).convert(&key, "a key")?, within(*id, value, name)?))
                };
                Value::Map(entries.iter().map(entry).collect::<Result<_, _>>()?)
            }
            (Node::Struct(fields), Json::Object(entries)) => {
                for field in fields {
                    let given =
                        field.names.iter().filter(|name| entries.contains_key(*name)).count();
                    if given > 1 || given == 0 && field.is_required {
                        return Err(format!(
                            "{place} must have the field `{}` once",
                            field.names.join("|")
                        ));
                    }
                }
                let field = |(name, value): (&String, _)| {
                    Ok((Value::from(&**name), within(member(fields, name)?.node, value, name)?))
                };
                Value::Map(entries.iter().map(field).collect::<Result<_, String>>()?)
            }
            (Node::Enum(all), Json::String(name))
                if *self.at(member(all, name)?.node).node() == Node::Nothing =>
            {
                Value::from(&**name)
            }
            (Node::Enum(all), Json::Object(entries)) if entries.len() == 1 => {
                let (name, value) = entries.iter().next().expect("there is one");
                Value::Map(vec![(
                    Value::from(&**name),
                    within(member(all, name)?.node, value, name)?,
                )])
            }
            _ => return Err(wrong()),
        })
    }
}

/// Reads a format that stores no names, and gives what MessagePack would hold.
impl<'de> DeserializeSeed<'de> for Part<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        fn leaf<'de, T: Deserialize<'de> + Serialize, D: Deserializer<'de>>(
            input: D,
        ) -> Result<Value, D::Error> {
            let bytes = Format::MessagePack.encode(&T::deserialize(input)?);
            bytes.and_then(|bytes| Format::MessagePack.decode(&bytes)).map_err(D::Error::custom)
        }
        match self.node() {
            Node::Bool => leaf::<bool, D>(input),
            Node::Unsigned(8) => leaf::<u8, D>(input),
            Node::Unsigned(128) => leaf::<u128, D>(input),
            Node::Unsigned(_) => leaf::<u64, D>(input),
            Node::Signed(8) => leaf::<i8, D>(input),
            Node::Signed(128) => leaf::<i128, D>(input),
            Node::Signed(_) => leaf::<i64, D>(input),
            Node::Float(32) => leaf::<f32, D>(input),
            Node::Float(_) => leaf::<f64, D>(input),
            Node::Char | Node::String => leaf::<String, D>(input),
            Node::Bytes => leaf::<Vec<u8>, D>(input),
            Node::Unit | Node::Nothing => Ok(Value::Nil),
            Node::Option(_) => input.deserialize_option(self),
            Node::List(_) => input.deserialize_seq(self),
            Node::Map(..) => input.deserialize_map(self),
            Node::Tuple(ids) => input.deserialize_tuple(ids.len(), self),
            Node::Struct(fields) => input.deserialize_tuple(fields.len(), self),
            Node::Enum(_) => input.deserialize_enum("", &[], self),
            Node::Opaque => Err(D::Error::custom("only its program knows this part")),
        }
    }
}

impl<'de> Visitor<'de> for Part<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.node().describe())
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Nil)
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        let Node::Option(id) = self.node() else { return Err(D::Error::custom("it is no option")) };
        self.at(*id).deserialize(input)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let id_at = |place: usize| match self.node() {
            Node::List(id) => Some(*id),
            Node::Tuple(ids) => ids.get(place).copied(),
            Node::Struct(fields) => fields.get(place).map(|field| field.node),
            _ => None,
        };
        let mut items = Vec::new();
        while let Some(id) = id_at(items.len())
            && let Some(item) = input.next_element_seed(self.at(id))?
        {
            items.push(item);
        }
        Ok(match self.node() {
            Node::Struct(fields) => Value::Map(fields.iter().map(name_of).zip(items).collect()),
            _ => Value::Array(items),
        })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Node::Map(key, value) = self.node()
            && let Some(entry) = input.next_entry_seed(self.at(*key), self.at(*value))?
        {
            entries.push(entry);
        }
        Ok(Value::Map(entries))
    }

    fn visit_enum<A: de::EnumAccess<'de>>(self, input: A) -> Result<Value, A::Error> {
        let (place, content): (u32, _) = input.variant()?;
        let variant =
            if let Node::Enum(all) = self.node() { all.get(place as usize) } else { None };
        let variant = variant.ok_or_else(|| A::Error::custom("the variant is unknown"))?;
        let value = content.newtype_variant_seed(self.at(variant.node))?;
        Ok(match self.at(variant.node).node() {
            Node::Nothing => name_of(variant),
            _ => Value::Map(vec![(name_of(variant), value)]),
        })
    }
}
