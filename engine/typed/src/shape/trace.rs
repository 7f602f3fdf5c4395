//! Finds a type's shape, by probing each of its parts in turn.

use std::any::TypeId;
use std::collections::HashMap;

use serde::de::DeserializeOwned;

use super::probe::{self, Answer, Kind, Names, Question, Step, Subject};
use super::{Member, Node, NodeId, Shape};

pub(super) fn trace<V: DeserializeOwned>(is_readable: bool) -> Shape {
    let mut tracer = Tracer {
        subject: probe::subject::<V>,
        is_readable,
        path: Vec::new(),
        known: HashMap::new(),
        shape: Shape { nodes: Vec::new(), is_plain: true },
    };
    tracer.visit();
    tracer.shape
}

struct Tracer {
    subject: Subject,
    is_readable: bool,
    path: Vec<Step>,
    /// By their visitors, so that each type is traced once, even within itself.
    known: HashMap<TypeId, NodeId>,
    shape: Shape,
}

impl Tracer {
    fn ask(&self, question: Question<'_>) -> Option<Answer> {
        probe::ask(self.subject, self.is_readable, &self.path, question)
    }

    fn within<T>(&mut self, step: Step, work: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(step);
        let done = work(self);
        self.path.pop();
        done
    }

    fn child(&mut self, step: Step) -> NodeId {
        self.within(step, Self::visit)
    }

    fn kind_of(&mut self, step: Step) -> Option<Kind> {
        match self.within(step, |this| this.ask(Question::Kind))? {
            Answer::Kind { kind, .. } => Some(kind),
            _ => None,
        }
    }

    /// Traces the type that the path leads to.
    fn visit(&mut self) -> NodeId {
        let id = NodeId(self.shape.nodes.len());
        let Some(Answer::Kind { kind, visitor, is_plain }) = self.ask(Question::Kind) else {
            self.shape.is_plain = false;
            self.shape.nodes.push(Node::Opaque);
            return id;
        };
        self.shape.is_plain &= is_plain;
        if !matches!(kind, Kind::Leaf(_)) {
            if let Some(known) = self.known.get(&visitor) {
                return *known;
            }
            self.known.insert(visitor, id);
        }
        // No format stores a newtype, so it is the same as what it wraps.
        if let Kind::Newtype = kind {
            // As an element, the wrapped type shows its name.
            let step = self.kind_of(Step::Element(0)).map_or(Step::Inner, |_| Step::Element(0));
            let inner = self.child(step);
            self.known.insert(visitor, inner);
            return inner;
        }
        self.shape.nodes.push(Node::Opaque);
        let node = match kind {
            Kind::Leaf(node) => node,
            Kind::Identifier | Kind::Newtype => Node::Opaque,
            Kind::Option => Node::Option(self.child(Step::Inner)),
            Kind::List => Node::List(self.child(Step::Element(0))),
            Kind::Map => match self.kind_of(Step::Key) {
                // A struct with a flattened field.
                Some(Kind::Identifier) => Node::Opaque,
                _ => Node::Map(self.child(Step::Key), self.child(Step::Value)),
            },
            Kind::Tuple(len) => {
                Node::Tuple((0..len).map(|at| self.child(Step::Element(at))).collect())
            }
            Kind::Struct(names) => Node::Struct(self.fields(names)),
            Kind::Enum(names) => Node::Enum(self.members(names)),
        };
        self.shape.is_plain &= node != Node::Opaque;
        self.shape.nodes[id.0] = node;
        id
    }

    fn members(&mut self, names: Names) -> Vec<Member> {
        let (mut members, mut previous) = (Vec::<Member>::new(), None);
        for &name in names {
            let identity = match self.ask(Question::Identity(name)) {
                Some(Answer::Identity(identity)) => Some(identity),
                _ => None,
            };
            match members.last_mut() {
                Some(last) if identity.is_some() && identity == previous => {
                    last.names.push(name.to_owned())
                }
                _ => {
                    let node = self.child(Step::Member(name));
                    members.push(Member { names: vec![name.to_owned()], node, is_required: false })
                }
            }
            previous = identity;
        }
        members
    }

    fn fields(&mut self, names: Names) -> Vec<Member> {
        let (mut fields, mut required) = (self.members(names), Vec::new());
        while let Some(Answer::Needs(name)) = self.ask(Question::Needs(&required))
            && !required.contains(&name)
        {
            required.push(name);
        }
        for field in &mut fields {
            field.is_required = field.names.iter().any(|name| required.contains(&&**name));
        }
        fields
    }
}
