//! What keeps a database open.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::closer::Closer;
use super::{Refresher, Stages};
use crate::feed::Lag;

/// Every handle, iterator and snapshot holds the same one, and dropping it closes the database. Only a
/// detached handle has another.
#[derive(Debug)]
pub(crate) struct Engine {
    pub closer: Closer,
    /// As it was given, but absolute.
    pub path: PathBuf,
    pub stages: Arc<Stages>,
    /// Only a read-only open has one, and only a job may upgrade it.
    pub refresher: Weak<Mutex<Refresher>>,
    /// That of the call that follows a primary, while there is one.
    pub lag: Arc<Mutex<Weak<Lag>>>,
    pub(super) is_detached: bool,
}

impl Engine {
    pub fn detached(&self) -> Self {
        Self {
            closer: self.closer.clone(),
            path: self.path.clone(),
            stages: Arc::clone(&self.stages),
            refresher: self.refresher.clone(),
            lag: Arc::clone(&self.lag),
            is_detached: true,
        }
    }
}

impl Deref for Engine {
    type Target = Stages;

    #[inline]
    fn deref(&self) -> &Stages {
        &self.stages
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if !self.is_detached {
            self.closer.abandon();
        }
    }
}
