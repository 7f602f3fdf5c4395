//! A `tracing` subscriber that keeps what it is told.

use std::fmt::{Debug, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

thread_local! {
    static ENTERED: std::cell::RefCell<Vec<Id>> = const { std::cell::RefCell::new(Vec::new()) };
}

/// What has been traced so far.
#[derive(Clone, Debug, Default)]
pub struct Traced {
    /// The name of each span.
    pub spans: Vec<&'static str>,
    /// The level of each event, and the name of its span.
    pub events: Vec<(Level, Option<&'static str>)>,
    /// Every field of every span and event.
    pub text: String,
}

impl Traced {
    fn note(&mut self, field: &Field, value: &dyn Debug) {
        writeln!(self.text, "{field}={value:?}").unwrap();
    }
}

/// The subscriber, and a handle to what it keeps.
#[derive(Clone, Debug, Default)]
pub struct Tracer(Arc<Mutex<Traced>>);

impl Tracer {
    /// Subscribes for the whole process, so the test must run [`alone`](crate::alone).
    pub fn install() -> Self {
        let tracer = Self::default();
        tracing::subscriber::set_global_default(tracer.clone()).unwrap();
        tracer
    }

    pub fn traced(&self) -> Traced {
        self.0.lock().clone()
    }
}

impl Subscriber for Tracer {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut traced = self.0.lock();
        span.record(&mut |field: &Field, value: &dyn Debug| traced.note(field, value));
        traced.spans.push(span.metadata().name());
        Id::from_u64(traced.spans.len() as u64)
    }

    fn record(&self, _: &Id, values: &Record<'_>) {
        values.record(&mut |field: &Field, value: &dyn Debug| self.0.lock().note(field, value));
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, event: &Event<'_>) {
        let mut traced = self.0.lock();
        event.record(&mut |field: &Field, value: &dyn Debug| traced.note(field, value));
        let parent = event.parent().cloned().or(ENTERED.with_borrow(|ids| ids.last().cloned()));
        let span = parent.map(|id| traced.spans[id.into_u64() as usize - 1]);
        traced.events.push((*event.metadata().level(), span));
    }

    fn enter(&self, span: &Id) {
        ENTERED.with_borrow_mut(|ids| ids.push(span.clone()));
    }

    fn exit(&self, _: &Id) {
        ENTERED.with_borrow_mut(Vec::pop);
    }
}
