//! From a URL to a store.

use std::path::{Component, Path as FilePath, PathBuf};
use std::sync::Arc;
use std::{env, fmt, io};

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use url::Url;

use crate::error::{Error, Result};
use crate::repository::Repository;
use crate::store::Store;

const NAME_BYTES_MAX: usize = 100;

/// A place for backups: a directory, or a prefix in a bucket. It holds a [`Repository`] for each database.
/// Making one sends no request and creates nothing.
#[derive(Clone)]
pub struct Location {
    objects: Arc<dyn ObjectStore>,
    prefix: Path,
}

impl Location {
    /// A prefix, which may be empty, in any store. The store must show an object to every read and list
    /// once its put has returned, as S3, Google Cloud Storage and Azure do.
    pub fn new(objects: Arc<dyn ObjectStore>, prefix: impl Into<Path>) -> Self {
        Self { objects, prefix: prefix.into() }
    }

    /// A local directory, which the first backup creates. Every object is synced.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the path cannot be resolved, or is not UTF-8.
    pub fn from_path(path: impl AsRef<FilePath>) -> Result<Self> {
        let path = path.as_ref();
        let unusable = |cause: &dyn fmt::Display| {
            Error::invalid(format!("cannot keep backups in {}: {cause}", path.display()))
        };
        let absolute = resolve(path).map_err(|cause| unusable(&cause))?;
        let prefix = Path::from_absolute_path(absolute).map_err(|cause| unusable(&cause))?;
        Ok(Self::new(Arc::new(LocalFileSystem::new().with_fsync(true)), prefix))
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
    /// `region`, `access_key_id`, `secret_access_key`, `allow_http` and the others that `object_store` knows.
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
                Ok(Self::new(s3::connect(bucket, settings)?, prefix))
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
        Ok(Repository::new(Store::new(Arc::clone(&self.objects), self.prefix.clone().join(name))))
    }

    /// The names of the repositories that hold a backup, in order.
    ///
    /// # Errors
    /// [`Error::Store`].
    ///
    /// # Cancel safety
    /// It only reads.
    pub async fn names(&self) -> Result<Vec<String>> {
        let listed = self.objects.list_with_delimiter(Some(&self.prefix)).await;
        let listed =
            listed.map_err(|cause| Error::store("list", "the location".to_owned(), cause))?;
        let mut names = Vec::new();
        for folder in listed.common_prefixes {
            let name = folder.filename().unwrap_or_default();
            if is_name(name) && self.repository(name)?.has_backup().await? {
                names.push(name.to_owned());
            }
        }
        names.sort();
        Ok(names)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A store's own `Debug` may show its credentials.
        write!(f, "Location({}, {:?})", self.objects, self.prefix.as_ref())
    }
}

/// No two of these are one directory on any file system.
fn is_name(name: &str) -> bool {
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.');
    (1..=NAME_BYTES_MAX).contains(&name.len())
        && name.bytes().all(is_plain)
        && name.trim_matches('.') == name
}

/// An absolute path without `..`, which no object's name may hold. Its end need not exist.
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

#[cfg(feature = "s3")]
mod s3 {
    use object_store::ClientConfigKey;
    use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};

    use super::{Arc, Error, ObjectStore, Result, Url};

    pub fn is_setting(name: &str) -> bool {
        name.parse::<AmazonS3ConfigKey>().is_ok()
    }

    pub fn connect(
        bucket: &str,
        settings: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
    ) -> Result<Arc<dyn ObjectStore>> {
        let invalid = |cause| Error::invalid(format!("the settings for S3 are bad: {cause}"));
        let mut builder = AmazonS3Builder::new();
        for (name, value) in settings {
            let (key, value) = (name.as_ref().parse().map_err(invalid)?, value.into());
            // The client would panic at its first request.
            if value.contains(char::is_control) {
                let name = name.as_ref();
                return Err(Error::invalid(format!(
                    "the setting {name} has a line end or another control character"
                )));
            }
            builder = builder.with_config(key, value);
        }
        check_address(&builder, bucket)?;
        #[allow(deprecated, reason = "the post-quantum provider takes minutes to compile")]
        let provider = rustls::crypto::ring::default_provider();
        // It fails only if the program has chosen a provider itself.
        _ = provider.install_default();
        Ok(Arc::new(builder.with_bucket_name(bucket).build().map_err(invalid)?))
    }

    /// The client panics at an address that is no URL, and gives no cause when it refuses plain HTTP.
    fn check_address(builder: &AmazonS3Builder, bucket: &str) -> Result<()> {
        let setting = |key| builder.get_config_value(&key);
        let is_plain = |text: &str| {
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        if !is_plain(bucket) || !is_plain(&setting(AmazonS3ConfigKey::Region).unwrap_or_default()) {
            return Err(Error::invalid(
                "a bucket and a region have only letters, digits, '-', '_' and '.'",
            ));
        }
        let Some(endpoint) =
            setting(AmazonS3ConfigKey::S3Endpoint).or(setting(AmazonS3ConfigKey::Endpoint))
        else {
            return Ok(());
        };
        let url = Url::parse(&endpoint)
            .ok()
            .filter(|_| endpoint.bytes().all(|byte| byte.is_ascii_graphic()));
        let allow_http = setting(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp));
        match url.as_ref().map(Url::scheme) {
            Some("http") if allow_http.is_none_or(|allows| allows == "false") => {
                Err(Error::invalid(
                    "the endpoint has no TLS; to use it all the same, set AWS_ALLOW_HTTP or allow_http to true",
                ))
            }
            Some("http" | "https") => Ok(()),
            _ => Err(Error::invalid("the endpoint must be a URL, as in https://host:9000")),
        }
    }
}

#[cfg(not(feature = "s3"))]
mod s3 {
    use super::{Arc, Error, ObjectStore, Result};

    pub fn is_setting(_: &str) -> bool {
        false
    }

    pub fn connect<T>(_bucket: &str, _settings: T) -> Result<Arc<dyn ObjectStore>> {
        Err(Error::invalid("this build has no S3; build it with the feature `s3`"))
    }
}
