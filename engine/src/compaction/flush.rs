//! Writes the sealed memtable out as a table of level 0.

use std::sync::Arc;

use ebbdb_io::Work;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Rewrite, demand, drive, is_woken};
use crate::error::Result;
use crate::levels::Change;
use crate::log::LogWriter;
use crate::read::view::Sealed;
use crate::shared::context::{Cause, Context};
use crate::table::Built;

pub(crate) async fn run_flusher(context: Arc<Context>) -> Result<()> {
    while is_woken(&context, &context.flush_due).await {
        if context.lifecycle.failure().is_none() {
            context.absorb(flush_sealed(&context, &context.lifecycle.abort).await)?;
        }
    }
    Ok(())
}

/// Flushes the sealed memtable, if there is one once any running flush is over.
pub(crate) async fn flush_sealed(context: &Arc<Context>, abort: &CancellationToken) -> Result<()> {
    let _flushing = context.flushing.lock().await;
    let Some(sealed) = context.view().sealed.clone() else { return Ok(()) };
    let span = tracing::info_span!("flush", memtable_bytes = sealed.memtable.bytes());
    flush(context, sealed, abort).instrument(span).await
}

async fn flush(context: &Arc<Context>, sealed: Sealed, abort: &CancellationToken) -> Result<()> {
    let memtable = Arc::clone(&sealed.memtable);
    let start = move |context: &Context| {
        Rewrite::of_memtable(&context.store, &memtable, &context.view().levels, demand(context))
    };
    let note_progress = |done| context.pace.note_flush_progress(done, context.config());
    let tables = drive(context, Work::Flush, abort, start, note_progress).await?;
    let spare = context.run(Work::Flush, |context| LogWriter::create(&context.store)).await?;

    let (bytes, last_seq) = (tables.iter().map(Built::file_bytes).sum(), sealed.last_seq);
    context.commit(Change::adding(0, tables), Cause::Flush { sealed, spare }).await?;
    context.store.counters.flush_bytes_written.add(bytes);
    context.store.counters.flushes.add(1);
    tracing::info!(bytes, "flushed");
    context.note_flushed(last_seq);
    Ok(())
}
