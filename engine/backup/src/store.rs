//! One repository's objects in a store.
//!
//! What the protocols need of it: a put is atomic and durable when it returns, and a read or a list that
//! begins afterwards sees it. They need no conditional put, no multipart upload and no order in a list.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::error::{Error, Result};
use crate::layout::listing::{Listing, decode_chunks};
use crate::layout::names::{BackupName, ChunkName, CondemnedName, Millis, Name, hash};
use crate::layout::{Decoded, Malformed, frame, unframe};
use crate::pool::compute;

pub(crate) const MISSING: &str = "it is missing";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry<N> {
    pub name: N,
    pub size: u64,
    /// By the store's clock.
    pub modified: Millis,
}

#[derive(Clone)]
pub(crate) struct Store {
    objects: Arc<dyn ObjectStore>,
    root: Path,
}

impl Store {
    pub fn new(objects: Arc<dyn ObjectStore>, root: Path) -> Self {
        Self { objects, root }
    }

    /// The repository's name.
    pub fn name(&self) -> &str {
        self.root.filename().unwrap_or_default()
    }

    fn path<N: Name>(&self, name: N) -> Path {
        self.root.clone().join(N::FOLDER).join(name.to_string())
    }

    /// What messages call an object.
    pub fn describe<N: Name>(&self, name: N) -> String {
        format!("{}/{}/{name}", self.name(), N::FOLDER)
    }

    pub fn describe_folder<N: Name>(&self) -> String {
        format!("{}/{}", self.name(), N::FOLDER)
    }

    pub fn malformed(&self, name: impl Name, malformed: Malformed) -> Error {
        match malformed {
            Malformed::Damaged(reason) => Error::corruption(self.describe(name), reason),
            Malformed::Version(version) => {
                Error::Incompatible { object: self.describe(name), version }
            }
        }
    }

    pub fn missing(&self, name: impl Name) -> Error {
        Error::corruption(self.describe(name), MISSING)
    }

    /// In the order of their names.
    pub async fn list<N: Name>(&self) -> Result<Vec<Entry<N>>> {
        let folder = self.root.clone().join(N::FOLDER);
        let (mut listing, mut entries) = (self.objects.list(Some(&folder)), Vec::new());
        while let Some(meta) = listing.next().await {
            tokio::task::coop::consume_budget().await;
            let meta =
                meta.map_err(|cause| Error::store("list", self.describe_folder::<N>(), cause))?;
            let rest = meta.location.as_ref().strip_prefix(folder.as_ref());
            if let Some(name) = rest.and_then(|rest| N::parse(rest.strip_prefix('/')?)) {
                let modified = Millis::of(meta.last_modified.into());
                entries.push(Entry { name, size: meta.size, modified });
            }
        }
        compute(size_of_val(&entries[..]), move || {
            entries.sort_unstable_by_key(|entry| entry.name);
            entries
        })
        .await
    }

    pub async fn names<N: Name>(&self) -> Result<Vec<N>> {
        Ok(self.list().await?.into_iter().map(|entry| entry.name).collect())
    }

    pub async fn put(&self, name: impl Name, bytes: Bytes) -> Result<()> {
        let put = self.objects.put(&self.path(name), bytes.into()).await;
        put.map(drop).map_err(|cause| Error::store("write", self.describe(name), cause))
    }

    pub async fn put_framed(&self, name: impl Name, body: Vec<u8>) -> Result<()> {
        let object = compute(body.len(), move || frame(&name.to_string(), &body)).await?;
        self.put(name, object.into()).await
    }

    fn found<T>(&self, name: impl Name, read: object_store::Result<T>) -> Result<Option<T>> {
        match read {
            Ok(found) => Ok(Some(found)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(Error::store("read", self.describe(name), cause)),
        }
    }

    /// When the object was written, by the store's clock, if it is there.
    pub async fn modified(&self, name: impl Name) -> Result<Option<Millis>> {
        let meta = self.found(name, self.objects.head(&self.path(name)).await)?;
        Ok(meta.map(|meta| Millis::of(meta.last_modified.into())))
    }

    /// Reads an object, and checks its frame. `None` if it is missing.
    pub async fn get_framed<T: Send + 'static>(
        &self,
        name: impl Name,
        decode: impl FnOnce(&[u8]) -> Decoded<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let read = async { self.objects.get(&self.path(name)).await?.bytes().await };
        let Some(object) = self.found(name, read.await)? else { return Ok(None) };
        let decoded = compute(object.len(), move || decode(unframe(&name.to_string(), &object)?));
        decoded.await?.map(Some).map_err(|malformed| self.malformed(name, malformed))
    }

    pub async fn get_listing(&self, name: BackupName) -> Result<Option<Listing>> {
        self.get_framed(name, Listing::decode).await
    }

    pub async fn get_condemned(&self, name: CondemnedName) -> Result<Option<Vec<ChunkName>>> {
        self.get_framed(name, decode_chunks).await
    }

    /// Reads a chunk, and checks its length and its hash.
    pub async fn get_chunk(&self, name: ChunkName, len: usize) -> Result<Bytes> {
        let found = self.found(name, self.objects.get(&self.path(name)).await)?;
        let found = found.ok_or_else(|| self.missing(name))?;
        if found.meta.size != len as u64 {
            let reason = format!("it has {} bytes instead of {len}", found.meta.size);
            return Err(Error::corruption(self.describe(name), reason));
        }
        let bytes = self.found(name, found.bytes().await)?.ok_or_else(|| self.missing(name))?;
        let checked = compute(len, move || (hash(&bytes) == name.hash).then_some(bytes)).await?;
        checked.ok_or_else(|| Error::corruption(self.describe(name), "it fails its hash"))
    }

    /// Objects that are missing count as deleted.
    pub async fn delete<N: Name>(&self, names: Vec<N>) -> Result<()> {
        let this = self.clone();
        let paths = stream::iter(names).map(move |name| Ok(this.path(name)));
        let mut deletions = self.objects.delete_stream(paths.boxed());
        while let Some(deleted) = deletions.next().await {
            tokio::task::coop::consume_budget().await;
            match deleted {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(cause) => {
                    return Err(Error::store("delete from", self.describe_folder::<N>(), cause));
                }
            }
        }
        Ok(())
    }
}
