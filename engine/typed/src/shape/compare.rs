//! Whether a type reads rightly what a type of another shape has written.

use std::collections::BTreeSet;

use super::{Member, Node, NodeId, Shape};

const MIGRATE: &str = "declare a migration";

/// How a codec finds the fields and variants of a stored value.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Matching<'a> {
    /// By their names. Those in the set are known to be gone for good.
    ByName(&'a BTreeSet<String>),
    ByPlace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Certain,
    /// Some part is opaque, so only each record can tell.
    Unsure,
}

/// Goes on from "the keyspace has" and "but was opened with".
#[derive(Clone, Debug)]
pub(crate) struct Clash {
    pub found: String,
    pub declared: String,
}

impl Shape {
    pub(crate) fn reads(&self, stored: &Self, matching: Matching<'_>) -> Result<Fit, Clash> {
        let mut walk = Walk {
            stored,
            declared: self,
            matching,
            seen: BTreeSet::new(),
            fit: Fit::Certain,
            fields: Turnover::default(),
            required: None,
        };
        walk.compare(Self::ROOT, Self::ROOT, "")?;
        walk.fields.check("field")?;
        match walk.required {
            Some(path) => Err(Clash {
                found: format!("records without the field `{path}`"),
                declared: format!(
                    "a type that needs it; make it an Option, give it #[serde(default)], or {MIGRATE}"
                ),
            }),
            None => Ok(walk.fit),
        }
    }
}

/// The paths of a member that only the stored shape has, and of one that only the declared one has.
#[derive(Default)]
struct Turnover {
    lost: Option<(String, String)>,
    gained: Option<String>,
}

impl Turnover {
    /// One of each looks just like a rename.
    fn check(&self, what: &str) -> Result<(), Clash> {
        let (Some((lost, name)), Some(gained)) = (&self.lost, &self.gained) else { return Ok(()) };
        Err(Clash {
            found: format!("the {what} `{lost}`"),
            declared: format!(
                "a type that lacks it and has `{gained}`; if it was renamed, add #[serde(alias = {name:?})] \
                 or {MIGRATE}; if not, declare Schema::removed({name:?})"
            ),
        })
    }
}

struct Walk<'a> {
    stored: &'a Shape,
    declared: &'a Shape,
    matching: Matching<'a>,
    seen: BTreeSet<(NodeId, NodeId)>,
    fit: Fit,
    /// Of the whole type, since a field can move to another struct.
    fields: Turnover,
    required: Option<String>,
}

fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

fn place(path: &str) -> String {
    if path.is_empty() { "as its value".to_owned() } else { format!("in `{path}`") }
}

/// Whether `new` holds every value of `old` exactly.
fn is_wider(old: &Node, new: &Node) -> bool {
    match (old, new) {
        (Node::Unsigned(old), Node::Unsigned(new) | Node::Signed(new))
        | (Node::Signed(old), Node::Signed(new))
        | (Node::Float(old), Node::Float(new)) => old < new,
        (Node::Unsigned(old) | Node::Signed(old), Node::Float(new)) => *old <= new / 2,
        (Node::Char, Node::String) => true,
        _ => false,
    }
}

impl Walk<'_> {
    fn compare(&mut self, old_id: NodeId, new_id: NodeId, path: &str) -> Result<(), Clash> {
        if !self.seen.insert((old_id, new_id)) {
            return Ok(());
        }
        let (old, new) = (self.stored.node(old_id), self.declared.node(new_id));
        let is_by_name = matches!(self.matching, Matching::ByName(_));
        match (old, new) {
            (Node::Opaque, _) | (_, Node::Opaque) if is_by_name || old == new => {
                self.fit = Fit::Unsure;
                Ok(())
            }
            (Node::Option(old), Node::Option(new)) | (Node::List(old), Node::List(new)) => {
                self.compare(*old, *new, path)
            }
            (Node::Map(old_key, old), Node::Map(new_key, new)) => {
                self.compare(*old_key, *new_key, path)?;
                self.compare(*old, *new, path)
            }
            (Node::Tuple(old), Node::Tuple(new)) if old.len() == new.len() => {
                let mut parts = old.iter().zip(new).enumerate();
                parts.try_for_each(|(at, (old, new))| {
                    self.compare(*old, *new, &join(path, &at.to_string()))
                })
            }
            (Node::Struct(old), Node::Struct(new)) => self.members(old, new, false, path),
            (Node::Enum(old), Node::Enum(new)) => self.members(old, new, true, path),
            (Node::Tuple(old), Node::List(new)) if is_by_name => {
                old.iter().try_for_each(|old| self.compare(*old, *new, path))
            }
            (_, Node::Option(new)) if is_by_name && !matches!(old, Node::Unit | Node::Nothing) => {
                self.compare(old_id, *new, path)
            }
            _ if old == new || is_by_name && is_wider(old, new) => Ok(()),
            _ => Err(Clash {
                found: format!("{} {}", old.describe(), place(path)),
                declared: format!("{} there; {MIGRATE}", new.describe()),
            }),
        }
    }

    fn members(
        &mut self,
        old: &[Member],
        new: &[Member],
        is_enum: bool,
        path: &str,
    ) -> Result<(), Clash> {
        let Matching::ByName(removed) = self.matching else {
            return self.members_by_place(old, new, is_enum, path);
        };
        let (what, mut turnover) = (if is_enum { "variant" } else { "field" }, Turnover::default());
        for old in old {
            let heir = new.iter().find(|new| shares_a_name(old, new));
            let is_lost = |name: &&String| {
                !removed.contains(*name) && !heir.is_some_and(|heir| heir.names.contains(name))
            };
            match (old.names.iter().find(is_lost), heir) {
                (Some(name), Some(heir)) => {
                    return Err(Clash {
                        found: format!("the {what} `{}` also as {name:?}", path_of(heir, path)),
                        declared: format!(
                            "a type that lacks that name; add #[serde(alias = {name:?})] or {MIGRATE}"
                        ),
                    });
                }
                (Some(name), None) => {
                    _ = turnover.lost.get_or_insert((join(path, name), name.clone()))
                }
                (None, Some(heir)) => self.compare(old.node, heir.node, &path_of(heir, path))?,
                (None, None) => {}
            }
        }
        for new in new.iter().filter(|new| !old.iter().any(|old| shares_a_name(old, new))) {
            turnover.gained.get_or_insert_with(|| path_of(new, path));
            if new.is_required {
                self.required.get_or_insert_with(|| path_of(new, path));
            }
        }
        if is_enum {
            return turnover.check(what);
        }
        self.fields.lost = self.fields.lost.take().or(turnover.lost);
        self.fields.gained = self.fields.gained.take().or(turnover.gained);
        Ok(())
    }

    /// Only an enum can grow, at its end.
    fn members_by_place(
        &mut self,
        old: &[Member],
        new: &[Member],
        is_enum: bool,
        path: &str,
    ) -> Result<(), Clash> {
        let len = if is_enum { old.len().min(new.len()) } else { old.len().max(new.len()) };
        (0..len).try_for_each(|at| match (old.get(at), new.get(at)) {
            (Some(old), Some(new)) if shares_a_name(old, new) => {
                self.compare(old.node, new.node, &path_of(new, path))
            }
            (old, new) => {
                let show = |member: Option<&Member>| {
                    member.map_or("nothing".to_owned(), |member| {
                        format!("`{}`", path_of(member, path))
                    })
                };
                Err(Clash {
                    found: format!(
                        "{} in place {}, in a codec that stores no names",
                        show(old),
                        at + 1
                    ),
                    declared: format!("{} there; {MIGRATE}", show(new)),
                })
            }
        })
    }
}

fn shares_a_name(a: &Member, b: &Member) -> bool {
    a.names.iter().any(|name| b.names.contains(name))
}

fn path_of(member: &Member, path: &str) -> String {
    join(path, &member.names.join("|"))
}
