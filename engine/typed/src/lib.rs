//! Typed keyspaces for [`ebbdb`]: keys that sort as their Rust values do, values through serde, and
//! secondary indexes that are kept in the same commit.
//!
//! ```
//! # #[tokio::main] async fn main() -> ebbdb_typed::Result<()> {
//! use ebbdb_typed::{Index, Schema};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct User {
//!     email: String,
//! }
//!
//! let db = ebbdb::Db::open_in_memory().await?;
//! let by_email = Index::unique("email", |user: &User| [user.email.clone()]);
//! let users = Schema::<i64, User>::new("users").index(&by_email).open(&db).await?;
//!
//! users.put(-7, &User { email: "ada@example.com".into() }).await?;
//! let (id, _user) = users.get_by(&by_email, "ada@example.com").await?.unwrap();
//! assert_eq!(id, -7);
//! # Ok(()) }
//! ```
//!
//! Start at [`Schema`]. Every handle is `Send + Sync + 'static`.
#![warn(missing_docs)]

// Imports point down this list.
#[cfg(fuzzing)]
pub mod fuzzing;
mod inspect;
mod schema;

mod batch;

mod keyspace;

mod events;

mod view;

mod iter;

mod handle;

mod scan;

mod upkeep;

mod writes;

mod records;

mod values;

mod declaration;

mod catalog;
mod index;
mod migration;

mod codec;
mod layout;

mod counter;
mod error;
mod key;
mod shape;

pub use self::batch::Batch;
pub use self::codec::{Codec, CodecError, Json, MessagePack, Postcard};
pub use self::counter::Counter;
pub use self::error::{Error, Result};
pub use self::events::{Event, TypedChanges, TypedWatch};
pub use self::index::Index;
pub use self::inspect::{IndexInfo, Inspector};
pub use self::iter::{Iter, Keys, PageToken};
pub use self::key::{AsKey, Key, KeyPrefix, KeyReader, KeyWriter};
pub use self::keyspace::{TypedKeyspace, TypedTransaction};
pub use self::schema::Schema;
pub use self::shape::Shape;
pub use self::upkeep::{IndexReport, Verification};
pub use self::view::View;
