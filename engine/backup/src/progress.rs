//! Tells the caller how far a long call has got.

use std::ops::ControlFlow;

use crate::error::{Error, Result};

/// How far a backup, a restore or a verification has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// All that there is to go through.
    pub total_bytes: u64,
    /// The part that is done.
    pub done_bytes: u64,
    /// The part of that which went to or came from the store. A backup skips what is there already.
    pub transferred_bytes: u64,
}

pub(crate) type Callback<'a> = &'a mut (dyn FnMut(Progress) -> ControlFlow<()> + Send);

pub(crate) fn go_on(_: Progress) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

pub(crate) struct Meter<'a> {
    progress: Progress,
    callback: Callback<'a>,
}

impl<'a> Meter<'a> {
    pub fn start(total_bytes: u64, callback: Callback<'a>) -> Result<Self> {
        let mut meter =
            Self { progress: Progress { total_bytes, ..Progress::default() }, callback };
        meter.advance(0, false).map(|()| meter)
    }

    pub fn advance(&mut self, bytes: u64, is_transferred: bool) -> Result<()> {
        self.progress.done_bytes += bytes;
        self.progress.transferred_bytes += if is_transferred { bytes } else { 0 };
        (self.callback)(self.progress).continue_value().ok_or(Error::Stopped)
    }
}
