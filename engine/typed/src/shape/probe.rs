//! A deserializer that steers a type's `Deserialize` to one of its parts, and stops there with what it saw.
//!
//! It needs no value for the fields beside its path, so it gets through types that check their input. Only
//! the earlier parts of a tuple, and a question about defaults, take made-up values.

use std::any::{TypeId, type_name};
use std::cell::{Cell, RefCell};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, mem};

use serde::de::value::{StrDeserializer, U32Deserializer};
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::Node;

/// How many combinations of made-up values one question may try.
const ATTEMPTS_MAX: usize = 500;
/// Ends the making of a value of an enum that contains itself.
const ENUM_DEPTH_MAX: usize = 6;
/// What the common types that parse a string accept.
const TEXTS: &[&str] = &[
    "1",
    "00000000-0000-0000-0000-000000000001",
    "1970-01-01T00:00:00Z",
    "1970-01-01T00:00:00",
    "1970-01-01",
    "00:00:00",
    "192.0.2.1",
    "192.0.2.1:1",
    "a:b",
];
const BYTE_COUNTS: &[usize] = &[16, 32, 0, 20, 64];

pub(super) type Names = &'static [&'static str];

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// Into an option or a newtype.
    Inner,
    Element(usize),
    Key,
    Value,
    /// Into a field or a variant.
    Member(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Question<'a> {
    Kind,
    /// Which field or variant does this name stand for?
    Identity(&'static str),
    /// Does a struct need a field beside these?
    Needs(&'a [&'static str]),
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Leaf(Node),
    /// The name of a field, where a map's key should be.
    Identifier,
    Option,
    Newtype,
    List,
    Map,
    Tuple(usize),
    Struct(Names),
    Enum(Names),
}

#[derive(Clone, Debug)]
pub(super) enum Answer {
    Kind { kind: Kind, visitor: TypeId, is_plain: bool },
    Identity(u64),
    Needs(&'static str),
}

/// Every run ends in one.
#[derive(Debug)]
pub(super) struct Stop {
    missing_field: Option<&'static str>,
}

const STOP: Stop = Stop { missing_field: None };

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the probe has stopped")
    }
}

impl std::error::Error for Stop {}

impl de::Error for Stop {
    fn custom<T: fmt::Display>(_: T) -> Self {
        STOP
    }

    fn missing_field(field: &'static str) -> Self {
        Self { missing_field: Some(field) }
    }
}

struct Run<'a> {
    question: Question<'a>,
    is_readable: bool,
    /// Once it is set there are no more attempts, even if it holds no answer.
    outcome: RefCell<Option<Option<Answer>>>,
    /// For each made-up value in turn, which of how many is taken.
    choices: RefCell<Vec<(usize, usize)>>,
    chosen: Cell<usize>,
}

/// Runs a type's `Deserialize`, and drops what that gives.
pub(super) type Subject = for<'a> fn(Probe<'a>);

pub(super) fn subject<V: de::DeserializeOwned>(probe: Probe<'_>) {
    _ = V::deserialize(Probe { outer: type_name::<V>(), ..probe });
}

/// `None` if the path cannot be followed, or the question has no answer.
pub(super) fn ask(
    subject: Subject,
    is_readable: bool,
    path: &[Step],
    question: Question<'_>,
) -> Option<Answer> {
    let (outcome, choices, chosen) = Default::default();
    let run = Run { question, is_readable, outcome, choices, chosen };
    for _ in 0..ATTEMPTS_MAX {
        let probe = Probe { run: &run, path: Some(path), outer: "", enum_depth: 0 };
        // A hand-written `Deserialize` may unwrap the parsing of a made-up value.
        _ = catch_unwind(AssertUnwindSafe(|| subject(probe)));
        if let Some(answer) = run.outcome.take() {
            return answer;
        }
        let mut choices = run.choices.borrow_mut();
        choices.truncate(run.chosen.take());
        let (taken, of) =
            std::iter::from_fn(|| choices.pop()).find(|(taken, of)| taken + 1 < *of)?;
        choices.push((taken + 1, of));
    }
    None
}

#[derive(Clone, Copy)]
pub(super) struct Probe<'a> {
    run: &'a Run<'a>,
    /// What is left of it. `None` while a value is made up.
    path: Option<&'a [Step]>,
    /// The type that is wanted here. If a visitor gives another, something converts it, and may refuse.
    outer: &'static str,
    enum_depth: usize,
}

impl<'a> Probe<'a> {
    fn end<T>(self, answer: Option<Answer>) -> Result<T, Stop> {
        self.run.outcome.borrow_mut().get_or_insert(answer);
        Err(STOP)
    }

    fn choose(self, of: usize) -> usize {
        let (at, mut choices) = (self.run.chosen.get(), self.run.choices.borrow_mut());
        self.run.chosen.set(at + 1);
        if at == choices.len() {
            choices.push((0, of));
        }
        choices[at].0 % of.max(1)
    }

    fn filler(self) -> Self {
        Self { path: None, ..self }
    }

    fn give<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Stop> {
        seed.deserialize(Self { outer: type_name::<S::Value>(), ..self })
    }

    /// Answers if the path ends here. Otherwise gives its next step, if there is a path, and the probe for that.
    fn arrive<'de, V: Visitor<'de>>(self, kind: Kind) -> Result<(Option<Step>, Self), Stop> {
        self.arrive_as(kind, typeid::of::<V>(), type_name::<V::Value>())
    }

    fn arrive_as(
        self,
        kind: Kind,
        visitor: TypeId,
        value: &str,
    ) -> Result<(Option<Step>, Self), Stop> {
        match (self.path, self.run.question) {
            (Some([step, rest @ ..]), _) => Ok((Some(*step), Self { path: Some(rest), ..self })),
            (Some([]), Question::Kind) => {
                let is_primitive = !value.contains("::") || value == type_name::<String>();
                let is_plain =
                    self.outer.contains(value) && (is_primitive || !matches!(kind, Kind::Leaf(_)));
                self.end(Some(Answer::Kind { kind, visitor, is_plain }))
            }
            _ => Ok((None, self)),
        }
    }

    /// Gives a name to the visitor of a struct or an enum.
    fn name<'de, S: DeserializeSeed<'de>>(self, name: &str, seed: S) -> Result<S::Value, Stop> {
        let identifier = seed.deserialize(StrDeserializer::new(name))?;
        if !matches!((self.path, self.run.question), (Some([]), Question::Identity(_))) {
            return Ok(identifier);
        }
        // A derived identifier is an enum without data, in which aliases share a variant.
        let mut hasher = DefaultHasher::new();
        mem::discriminant(&identifier).hash(&mut hasher);
        self.end((size_of::<S::Value>() <= 2).then(|| Answer::Identity(hasher.finish())))
    }

    fn tuple<'de, V: Visitor<'de>>(
        self,
        kind: Kind,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        let (step, probe) = self.arrive::<V>(kind)?;
        let made_up = if let Some(Step::Element(at)) = step { at } else { len };
        visitor.visit_seq(Elements { probe, made_up })
    }
}

macro_rules! leaves {
    ($($method:ident $node:expr => $visit:ident($($value:expr)?);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
            self.arrive::<V>(Kind::Leaf($node))?;
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Stop;

    leaves! {
        deserialize_bool Node::Bool => visit_bool(false);
        deserialize_u8 Node::Unsigned(8) => visit_u8(1);
        deserialize_u16 Node::Unsigned(16) => visit_u16(1);
        deserialize_u32 Node::Unsigned(32) => visit_u32(1);
        deserialize_u64 Node::Unsigned(64) => visit_u64(1);
        deserialize_u128 Node::Unsigned(128) => visit_u128(1);
        deserialize_i8 Node::Signed(8) => visit_i8(1);
        deserialize_i16 Node::Signed(16) => visit_i16(1);
        deserialize_i32 Node::Signed(32) => visit_i32(1);
        deserialize_i64 Node::Signed(64) => visit_i64(1);
        deserialize_i128 Node::Signed(128) => visit_i128(1);
        deserialize_f32 Node::Float(32) => visit_f32(1.0);
        deserialize_f64 Node::Float(64) => visit_f64(1.0);
        deserialize_char Node::Char => visit_char('a');
        deserialize_unit Node::Unit => visit_unit();
        deserialize_ignored_any Node::Opaque => visit_unit();
    }

    fn is_human_readable(&self) -> bool {
        self.run.is_readable
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.arrive::<V>(Kind::Leaf(Node::Opaque))?;
        match self.choose(3) {
            0 => visitor.visit_unit(),
            1 => visitor.visit_u64(1),
            _ => visitor.visit_str(TEXTS[0]),
        }
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.arrive::<V>(Kind::Identifier)?;
        visitor.visit_u64(0)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.arrive::<V>(Kind::Leaf(Node::String))?;
        visitor.visit_str(TEXTS[self.choose(TEXTS.len())])
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.arrive::<V>(Kind::Leaf(Node::Bytes))?;
        visitor.visit_byte_buf(vec![1; BYTE_COUNTS[self.choose(BYTE_COUNTS.len())]])
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        match self.arrive::<V>(Kind::Option)? {
            (Some(_), inner) => visitor.visit_some(inner),
            (None, _) => visitor.visit_none(),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        match self.arrive::<V>(Kind::Newtype)? {
            (Some(Step::Element(_)), probe) => visitor.visit_seq(Elements { probe, made_up: 0 }),
            (_, inner) => visitor.visit_newtype_struct(inner),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.tuple(Kind::List, 0, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Stop> {
        self.tuple(Kind::Tuple(len), len, visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        let (step, probe) = self.arrive::<V>(Kind::Map)?;
        visitor.visit_map(Entry { probe, step })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        let (step, probe) = self.arrive::<V>(Kind::Struct(fields))?;
        match (step, self.path.map(|_| self.run.question)) {
            (Some(Step::Member(name)), _) => {
                visitor.visit_map(Fields { asker: self, probe, names: &[name] })
            }
            (_, Some(Question::Identity(name))) => {
                visitor.visit_map(Fields { asker: self, probe, names: &[name] })
            }
            (_, Some(Question::Needs(names))) => {
                match visitor.visit_map(Fields { asker: self, probe: probe.filler(), names }) {
                    Ok(_) => self.end(None),
                    Err(Stop { missing_field: Some(name) }) => self.end(Some(Answer::Needs(name))),
                    Err(stop) => Err(stop),
                }
            }
            _ => visitor.visit_seq(Elements { probe, made_up: fields.len() }),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        let (step, probe) = self.arrive::<V>(Kind::Enum(variants))?;
        let name = match (step, self.path.map(|_| self.run.question)) {
            (Some(Step::Member(name)), _) | (_, Some(Question::Identity(name))) => Some(name),
            _ if self.enum_depth == ENUM_DEPTH_MAX => return Err(STOP),
            _ => None,
        };
        let probe = Self { enum_depth: self.enum_depth + usize::from(name.is_none()), ..probe };
        visitor.visit_enum(Variant { asker: self, probe, name, count: variants.len() })
    }
}

/// Some made-up elements, and then the one that the path leads to, if there is a path.
struct Elements<'a> {
    probe: Probe<'a>,
    made_up: usize,
}

impl<'de> de::SeqAccess<'de> for Elements<'_> {
    type Error = Stop;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Stop> {
        if let Some(left) = self.made_up.checked_sub(1) {
            self.made_up = left;
            return self.probe.filler().give(seed).map(Some);
        }
        self.probe.path.map(|_| self.probe.give(seed)).transpose()
    }
}

/// A map that is empty unless the path leads into it.
struct Entry<'a> {
    probe: Probe<'a>,
    step: Option<Step>,
}

impl<'de> de::MapAccess<'de> for Entry<'_> {
    type Error = Stop;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Stop> {
        let probe = if let Some(Step::Key) = self.step { self.probe } else { self.probe.filler() };
        self.step.take().map(|_| probe.give(seed)).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Stop> {
        self.probe.give(seed)
    }

    fn next_entry_seed<K: DeserializeSeed<'de>, S: DeserializeSeed<'de>>(
        &mut self,
        key: K,
        value: S,
    ) -> Result<Option<(K::Value, S::Value)>, Stop> {
        match self.step {
            None => Ok(None),
            Some(Step::Key) => self.probe.give(key).and(Err(STOP)),
            Some(_) => self.probe.give(value).and(Err(STOP)),
        }
    }
}

struct Fields<'a, 'n> {
    /// The probe at the struct, and that for the values of its fields.
    asker: Probe<'a>,
    probe: Probe<'a>,
    names: &'n [&'static str],
}

impl<'de> de::MapAccess<'de> for Fields<'_, '_> {
    type Error = Stop;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Stop> {
        self.names.split_off_first().map(|name| self.asker.name(name, seed)).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Stop> {
        // A field that a value within lacks is not one of this struct.
        self.probe.give(seed).map_err(|_| STOP)
    }
}

struct Variant<'a> {
    asker: Probe<'a>,
    probe: Probe<'a>,
    /// `None` for any of `count`.
    name: Option<&'static str>,
    count: usize,
}

impl<'de, 'a> de::EnumAccess<'de> for Variant<'a> {
    type Error = Stop;
    type Variant = Probe<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Probe<'a>), Stop> {
        let variant = match self.name {
            Some(name) => self.asker.name(name, seed)?,
            None => seed.deserialize(U32Deserializer::new(self.probe.choose(self.count) as u32))?,
        };
        Ok((variant, self.probe))
    }
}

impl<'de> de::VariantAccess<'de> for Probe<'_> {
    type Error = Stop;

    fn unit_variant(self) -> Result<(), Stop> {
        self.arrive_as(Kind::Leaf(Node::Nothing), TypeId::of::<()>(), "").map(drop)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Stop> {
        self.give(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Stop> {
        self.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Stop> {
        self.deserialize_struct("", fields, visitor)
    }
}
