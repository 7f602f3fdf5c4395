//! What the clients did and saw, and whether one order of their calls explains all of it.

mod history;
mod search;
mod state;

pub(super) use self::history::{CallId, History, Kind, Outcome};
pub(super) use self::search::explain;
pub(super) use self::state::{Digest, Space, State, Step};
