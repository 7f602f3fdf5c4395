//! Typed keyspaces.

mod edits;
mod indexes;
mod keyspaces;
mod migrations;
mod released;
mod round_trips;

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

trait Value: Serialize + DeserializeOwned + Debug + Send + Sync + 'static {}

impl<V: Serialize + DeserializeOwned + Debug + Send + Sync + 'static> Value for V {}

#[track_caller]
fn assert_names<T>(result: ebbdb_typed::Result<T>, causes: &[&str]) {
    let message = result.err().expect("it should have failed").to_string();
    assert!(
        causes.iter().all(|cause| message.contains(cause)),
        "{causes:?} are not all in: {message}"
    );
}
