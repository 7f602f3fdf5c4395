//! What the clients did and saw, and whether one order of their calls explains all of it.

mod feed;
mod history;
mod search;
mod state;

pub(super) use self::feed::Feed;
pub(super) use self::history::{Call, CallId, History, Kind, Outcome};
pub(super) use self::search::explain;
pub(super) use self::state::{Digest, Operand, SPACES, Space, State, Step};
