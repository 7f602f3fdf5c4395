//! The object that says that a backup is running.

use bytes::Bytes;
use tokio::runtime::Handle;

use crate::error::Result;
use crate::layout::names::BackupId;
use crate::store::Store;

/// A backup that is dropped withdraws it in the background.
pub(super) struct Mark(Option<KeptMark>);

/// It stays in the store if this is dropped.
#[derive(Clone)]
pub(super) struct KeptMark {
    store: Store,
    id: BackupId,
}

impl Mark {
    pub fn new(store: &Store, id: BackupId) -> Self {
        Self(Some(KeptMark { store: store.clone(), id }))
    }

    pub async fn put(&self) -> Result<()> {
        let KeptMark { store, id } = self.0.as_ref().expect("only `keep` takes it");
        store.put(*id, Bytes::new()).await
    }

    pub fn keep(mut self) -> KeptMark {
        self.0.take().expect("only `keep` takes it")
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        if let (Some(mark), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(mark.withdraw());
        }
    }
}

impl KeptMark {
    /// After the listing. A mark that cannot be deleted then means nothing.
    pub async fn remove(self) {
        if let Err(error) = self.store.delete(vec![self.id]).await {
            tracing::debug!(%error, "a later prune removes the mark of this backup");
        }
    }

    /// For a backup that puts no listing. A client that may not delete fills the mark instead.
    pub async fn withdraw(self) {
        let Self { store, id } = self;
        if store.delete(vec![id]).await.is_err()
            && let Err(error) = store.put(id, "ended".into()).await
        {
            tracing::warn!(%error, "prunes free no space until this backup counts as abandoned");
        }
    }
}
