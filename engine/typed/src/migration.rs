//! A numbered step from one type of value to the next.

use std::sync::Arc;

use crate::codec::{Checks, Codec, CodecError, Coding, Description, Envelope};

type Run =
    dyn Fn(&str, &Envelope<'_>, Checks<'_>) -> Result<Envelope<'static>, CodecError> + Send + Sync;

/// Its types are erased, so that a schema can hold many.
#[derive(Clone)]
pub(crate) struct Migration {
    /// The old type in the codec of that name.
    pub old: fn(&str) -> Option<Description>,
    pub new: Description,
    /// Takes a record in the codec of that name.
    pub run: Arc<Run>,
}

pub(crate) fn own_coding<V, C: Codec<V>>() -> Coding<V> {
    C::coding(C::NAME).expect("a codec knows its own name")
}

impl Migration {
    pub fn new<Old, New: 'static, C: Codec<Old> + Codec<New>>(
        number: u32,
        convert: impl Fn(Old) -> Result<New, CodecError> + Send + Sync + 'static,
    ) -> Self {
        let coding = own_coding::<New, C>();
        let new = coding.describe();
        let is_opaque = new.shape.as_ref().is_some_and(|shape| shape.has_opaque_parts());
        let run = move |codec: &str, record: &Envelope<'_>, checks: Checks<'_>| {
            let old = <C as Codec<Old>>::coding(codec).ok_or("the codec is unknown")?;
            Ok(coding.write(&convert(old.read(record, checks)?)?, number, is_opaque)?.0)
        };
        let old = |codec: &str| <C as Codec<Old>>::coding(codec).map(|old| old.describe());
        Self { old, new, run: Arc::new(run) }
    }
}
