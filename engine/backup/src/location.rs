//! From a URL to a store.

use std::path::{Component, Path as FilePath, PathBuf};
use std::sync::Arc;
use std::{env, fmt, io};

use ebbdb::Clock;
use object_store::ObjectStore;
use object_store::path::Path;
use url::Url;

use crate::error::{Error, Result};
use crate::repository::Repository;
use crate::store::{Backend, Store, s3};

const NAME_BYTES_MAX: usize = 100;

/// A place for backups: a directory, or a prefix in a bucket. It holds a [`Repository`] for each database.
/// Making one sends no request and creates nothing.
#[derive(Clone)]
pub struct Location {
    backend: Arc<Backend>,
    clock: Option<Arc<dyn Clock>>,
}

impl Location {
    /// A prefix, which may be empty, in any store. The store must show an object to every read
    /// once its put has returned, as S3, Google Cloud Storage and Azure do.
    pub fn new(objects: Arc<dyn ObjectStore>, prefix: impl Into<Path>) -> Self {
        Self { backend: Backend::objects(objects, prefix.into()).into(), clock: None }
    }

    /// A local directory, which the first backup creates. Every object is synced. The backups of a
    /// [private](ebbdb::Keyspace::is_private) database are for their owner alone.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the path cannot be resolved.
    pub fn from_path(path: impl AsRef<FilePath>) -> Result<Self> {
        let path = path.as_ref();
        let absolute = resolve(path).map_err(|cause| {
            Error::invalid(format!("cannot keep backups in {}: {cause}", path.display()))
        })?;
        Ok(Self { backend: Backend::Directory(absolute).into(), clock: None })
    }

    /// The clock that dates backups and commits, for tests. Default: the system's.
    #[must_use]
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Some(Arc::new(clock)), ..self }
    }

    /// `s3://bucket/prefix`, `file:///directory`, or a plain path. For S3 the endpoint, the region and the
    /// credentials come from the `AWS_*` environment variables. See [`from_url_with`](Self::from_url_with),
    /// also for errors.
    pub fn from_url(url: &str) -> Result<Self> {
        let variables = env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?.to_ascii_lowercase(), value.into_string().ok()?))
        });
        let settings =
            variables.filter(|(name, _)| name.starts_with("aws_") && s3::is_setting(name));
        Self::from_url_with(url, settings)
    }

    /// As [`from_url`](Self::from_url), with the settings for S3 in place of the environment: `endpoint`,
    /// `region`, `access_key_id`, `secret_access_key`, `allow_http`, `profile`, `ca_bundle`, `max_attempts` and
    /// the others that `object_store` knows.
    ///
    /// For S3 it makes `ring` the process's default provider for `rustls`, unless that has one.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for another kind of URL, for a bad setting, or for S3 without the
    /// feature `s3`.
    pub fn from_url_with(
        url: &str,
        settings: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
    ) -> Result<Self> {
        if !url.contains("://") {
            return Self::from_path(url);
        }
        // No message repeats the URL, which may hold a password.
        let url =
            Url::parse(url).map_err(|cause| Error::invalid(format!("the URL is bad: {cause}")))?;
        if !url.username().is_empty()
            || url.password().is_some()
            || url.query().is_some()
            || url.fragment().is_some()
        {
            return Err(Error::invalid(
                "the URL must hold only a bucket and a path; credentials and the endpoint go into AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT",
            ));
        }
        match url.scheme() {
            "file" => Self::from_path(url.to_file_path().map_err(|()| {
                Error::invalid("a file URL needs an absolute path, as in file:///var/backups")
            })?),
            "s3" => {
                let prefix = Path::from_url_path(url.path())
                    .map_err(|cause| Error::invalid(format!("the URL is bad: {cause}")))?;
                let bucket =
                    url.host_str().ok_or_else(|| Error::invalid("the URL names no bucket"))?;
                let settings = settings
                    .into_iter()
                    .map(|(name, value)| (name.as_ref().to_owned(), value.into()));
                Ok(Self::new(s3::connect(bucket, settings.collect())?, prefix))
            }
            scheme => Err(Error::invalid(format!(
                "{scheme}:// is not a place for backups; give a directory or s3://bucket/prefix, with another server's address in AWS_ENDPOINT"
            ))),
        }
    }

    /// The backups of one database. Give each database its own name: up to 100 of `a-z`, `0-9`, `-`, `_`
    /// and `.`, with no dot at either end.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for any other name.
    pub fn repository(&self, name: &str) -> Result<Repository> {
        if !is_name(name) {
            return Err(Error::invalid(format!(
                "{name:?} cannot be a name: use up to {NAME_BYTES_MAX} of a-z, 0-9, '-', '_' and '.', with no dot at either end"
            )));
        }
        Ok(Repository::new(Store::new(Arc::clone(&self.backend), name, self.clock.clone())))
    }

    /// The names of the repositories that hold a backup, in order.
    ///
    /// # Errors
    /// [`Error::Store`].
    ///
    /// # Cancel safety
    /// It only reads.
    pub async fn names(&self) -> Result<Vec<String>> {
        let listed = self.backend.folders().await?;
        let listed =
            listed.map_err(|cause| Error::store("list", "the location".to_owned(), cause))?;
        let mut names = Vec::new();
        for name in listed {
            if is_name(&name) && self.repository(&name)?.has_backup().await? {
                names.push(name);
            }
        }
        names.sort();
        Ok(names)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Location({:?})", self.backend)
    }
}

/// No two of these are one directory on any file system.
fn is_name(name: &str) -> bool {
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.');
    (1..=NAME_BYTES_MAX).contains(&name.len())
        && name.bytes().all(is_plain)
        && name.trim_matches('.') == name
}

/// An absolute path without `..`. Its end need not exist.
fn resolve(path: &FilePath) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        resolved.push(component);
        if component == Component::ParentDir {
            resolved = resolved.canonicalize()?;
        }
    }
    Ok(resolved)
}
