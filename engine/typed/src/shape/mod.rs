//! What a type looks like to serde: its fields, variants and numbers, but none of its type names.

mod compare;
mod probe;
mod trace;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::compare::{Clash, Fit, Matching};

/// The fields, variants and numbers of a type. It is stored with a keyspace, and tells a later program
/// whether its type reads those records rightly. See [`Codec::shape`](crate::Codec::shape).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shape {
    /// The first is the type itself. They refer to each other by place, since a type may contain itself.
    nodes: Vec<Node>,
    /// Whether every value of this shape is one of the type, which then has no checks of its own.
    pub(crate) is_plain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct NodeId(usize);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Node {
    Bool,
    /// These three have their bits.
    Unsigned(u8),
    Signed(u8),
    Float(u8),
    Char,
    String,
    Bytes,
    Unit,
    /// What a variant without fields holds.
    Nothing,
    Option(NodeId),
    List(NodeId),
    Map(NodeId, NodeId),
    Tuple(Vec<NodeId>),
    Struct(Vec<Member>),
    Enum(Vec<Member>),
    /// The type looks at the data to decide, as with `tag`, `untagged` and `flatten`.
    Opaque,
}

/// A field or a variant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Member {
    /// With its aliases. Serde does not tell which of them is written.
    pub names: Vec<String>,
    pub node: NodeId,
    /// For a field: whether it has no default.
    pub is_required: bool,
}

impl Shape {
    pub(crate) const ROOT: NodeId = NodeId(0);

    /// The shape of `V` in a format that is not [human-readable](serde::Deserializer::is_human_readable).
    pub fn of<V: DeserializeOwned>() -> Self {
        trace::trace::<V>(false)
    }

    /// The shape of `V` in a format that is.
    pub fn of_readable<V: DeserializeOwned>() -> Self {
        trace::trace::<V>(true)
    }

    pub(crate) fn node(&self, id: NodeId) -> &Node {
        // A stored shape may have any number.
        self.nodes.get(id.0).unwrap_or(&Node::Opaque)
    }

    pub(crate) fn has_opaque_parts(&self) -> bool {
        self.nodes.contains(&Node::Opaque)
    }
}

impl Node {
    /// For a message.
    pub fn describe(&self) -> String {
        match self {
            Self::Unsigned(bits) => return format!("a u{bits}"),
            Self::Signed(bits) => return format!("an i{bits}"),
            Self::Float(bits) => return format!("an f{bits}"),
            Self::Tuple(parts) => return format!("a tuple of {}", parts.len()),
            Self::Bool => "a bool",
            Self::Char => "a char",
            Self::String => "a string",
            Self::Bytes => "a byte string",
            Self::Unit => "a unit",
            Self::Nothing => "no data",
            Self::Option(_) => "an option",
            Self::List(_) => "a list",
            Self::Map(..) => "a map",
            Self::Struct(_) => "a struct",
            Self::Enum(_) => "an enum",
            Self::Opaque => "any value",
        }
        .to_owned()
    }
}
