//! What users hold. Each is a thin owner of shared state, so none can dangle.

mod batch;
mod cursor;
mod db;
mod driver;
mod iter;
mod methods;
mod range;
mod reader;
mod snapshot;

use std::ops::Deref;
use std::sync::Arc;

pub use self::batch::{Commit, WriteBatch};
pub use self::cursor::Cursor;
pub use self::db::Db;
pub use self::iter::Iter;
pub use self::range::KeyRange;
pub use self::snapshot::Snapshot;
use crate::shared::Shared;
use crate::supervisor::Owner;

/// Keeps the database open. Every handle, iterator and snapshot holds the same one.
#[derive(Debug)]
pub(crate) struct Engine {
    shared: Arc<Shared>,
    owner: Owner,
}

impl Deref for Engine {
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        &self.shared
    }
}
