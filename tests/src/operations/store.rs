//! An object store with a clock of its own, whose clients can be slow, append-only or short in their listings.
//!
//! Names have random parts, so chance picks objects by the order in which they were put.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use ebbdb::Bytes;
use ebbdb_backup::object_store::path::Path;
use ebbdb_backup::object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use fastrand::Rng;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::clock::WallClock;

#[derive(Clone)]
struct Object {
    bytes: Bytes,
    modified: SystemTime,
    true_time: SystemTime,
    serial: u64,
    is_unlisted: bool,
}

impl Object {
    fn meta(&self, path: &Path) -> ObjectMeta {
        let (location, last_modified, size) =
            (path.clone(), self.modified.into(), self.bytes.len() as u64);
        ObjectMeta { location, last_modified, size, e_tag: None, version: None }
    }
}

#[derive(Clone, Default)]
struct Objects {
    by_path: BTreeMap<Path, Object>,
    puts: u64,
}

/// One client. Clones share the objects.
#[derive(Clone)]
pub(super) struct SimStore {
    objects: Arc<Mutex<Objects>>,
    pub clock: WallClock,
    is_append_only: bool,
    /// The longest that a request takes, and what draws its time.
    latency: Option<(Duration, Arc<Mutex<Rng>>)>,
}

impl SimStore {
    pub fn new(clock: WallClock) -> Self {
        Self { objects: Arc::default(), clock, is_append_only: false, latency: None }
    }

    pub fn append_only(&self, is_append_only: bool) -> Self {
        Self { is_append_only, ..self.clone() }
    }

    pub fn slow(&self, most: Duration, rng: &mut Rng) -> Self {
        Self { latency: Some((most, Arc::new(Mutex::new(rng.fork())))), ..self.clone() }
    }

    /// A plain client of a copy, so that a check changes nothing and takes no time.
    pub fn fork(&self) -> Self {
        Self {
            objects: Arc::new(Mutex::new(self.objects.lock().clone())),
            ..Self::new(self.clock.clone())
        }
    }

    /// Oldest first.
    pub fn paths(&self, folder: &str) -> Vec<Path> {
        let objects = self.objects.lock();
        let mut found = Vec::from_iter(
            objects.by_path.iter().filter(|(path, _)| path.as_ref().contains(folder)),
        );
        found.sort_by_key(|(_, object)| object.serial);
        found.into_iter().map(|(path, _)| path.clone()).collect()
    }

    /// When the backup with this id was really finished.
    pub fn true_time_of(&self, id: &str) -> SystemTime {
        let path = self.paths(&format!("backups/{id}_")).pop().unwrap();
        self.objects.lock().by_path[&path].true_time
    }

    pub fn rot(&self, path: &Path, rng: &mut Rng) {
        let mut objects = self.objects.lock();
        let object = objects.by_path.get_mut(path).unwrap();
        let (mut bytes, at) = (object.bytes.to_vec(), rng.u32(..) as usize);
        let len = bytes.len();
        bytes[at % len] ^= 1 << rng.u8(..8);
        object.bytes = bytes.into();
    }

    pub fn remove(&self, path: &Path) {
        self.objects.lock().by_path.remove(path);
    }

    pub fn unlist(&self, path: &Path) {
        self.objects.lock().by_path.get_mut(path).unwrap().is_unlisted = true;
    }

    pub fn list_all_again(&self) {
        self.objects.lock().by_path.values_mut().for_each(|object| object.is_unlisted = false);
    }

    async fn travel(&self) {
        if let Some((most, rng)) = &self.latency {
            // Mostly quick, so that one client often gets far ahead of another.
            let share = rng.lock().f64().powi(6);
            tokio::time::sleep(most.mul_f64(share)).await;
        }
    }
}

fn unused<T>() -> Result<T> {
    Err(Error::NotSupported { source: "backups do not need it".into() })
}

#[async_trait]
impl ObjectStore for SimStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, _: PutOptions) -> Result<PutResult> {
        self.travel().await;
        let (modified, true_time, objects) =
            (self.clock.time(), self.clock.true_time(), &mut *self.objects.lock());
        objects.puts += 1;
        let object = Object {
            bytes: payload.into(),
            modified,
            true_time,
            serial: objects.puts,
            is_unlisted: false,
        };
        objects.by_path.insert(path.clone(), object);
        Ok(PutResult { e_tag: None, version: None, extensions: Default::default() })
    }

    async fn get_opts(&self, path: &Path, _: GetOptions) -> Result<GetResult> {
        self.travel().await;
        let missing =
            || Error::NotFound { path: path.to_string(), source: "no such object".into() };
        let object = self.objects.lock().by_path.get(path).cloned().ok_or_else(missing)?;
        let (meta, payload) =
            (object.meta(path), GetResultPayload::Stream(stream::iter([Ok(object.bytes)]).boxed()));
        Ok(GetResult {
            payload,
            range: 0..meta.size,
            meta,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let deletions = paths.try_collect::<Vec<_>>();
        let deleting = async move {
            let paths = deletions.await?;
            this.travel().await;
            if this.is_append_only {
                return Err(Error::PermissionDenied {
                    path: paths[0].to_string(),
                    source: "append only".into(),
                });
            }
            paths.iter().for_each(|path| this.remove(path));
            Ok(stream::iter(paths).map(Ok))
        };
        stream::once(deleting).try_flatten().boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let listing = async move {
            this.travel().await;
            let objects = this.objects.lock();
            let inside = objects
                .by_path
                .range(prefix.clone()..)
                .take_while(|(path, _)| path.as_ref().starts_with(prefix.as_ref()));
            let listed = inside.filter(|(_, object)| !object.is_unlisted);
            stream::iter(Vec::from_iter(listed.map(|(path, object)| Ok(object.meta(path)))))
        };
        stream::once(listing).flatten().boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unused()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unused()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unused()
    }
}

impl fmt::Display for SimStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SimStore")
    }
}

impl fmt::Debug for SimStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
