//! Stands in for `s3` in a build without that feature.

use std::sync::Arc;

use object_store::ObjectStore;

use crate::error::{Error, Result};

pub(crate) fn is_setting(_: &str) -> bool {
    false
}

pub(crate) fn connect(_bucket: &str, _: Vec<(String, String)>) -> Result<Arc<dyn ObjectStore>> {
    Err(Error::invalid("this build has no S3; build it with the feature `s3`"))
}
