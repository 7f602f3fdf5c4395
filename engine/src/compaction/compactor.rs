//! The task that runs compactions, one at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use ebbdb_io::Work;
use tracing::Instrument;

use super::picker::{Compaction, Sweep, pick};
use super::{Rewrite, drive, is_woken};
use crate::error::Result;
use crate::levels::{Change, weight_of};
use crate::shared::context::Context;
use crate::shared::queue::Reply;

pub(crate) async fn run_compactor(context: Arc<Context>) -> Result<()> {
    let mut sweep = None;
    loop {
        context.compacting.store(true, SeqCst);
        // Taking turns, neither a caller of `compact_range` nor level 0 waits for ever.
        while compact_by_need(&context).await? | compact_on_request(&context, &mut sweep).await? {}
        context.compacting.store(false, SeqCst);
        context.pace.note_compaction_idle();
        if !is_woken(&context, &context.compaction_due).await {
            return Ok(());
        }
    }
}

/// Returns whether there was work.
async fn compact_by_need(context: &Arc<Context>) -> Result<bool> {
    let due = pick(&context.view().levels, context.config(), context.snapshots.oldest());
    let Some(compaction) = due.filter(|_| context.lifecycle.check_writable().is_ok()) else {
        return Ok(false);
    };
    context.absorb(compact(context, compaction).await).map(|()| true)
}

/// Takes one step for a caller of `compact_range`. Returns whether there was work.
async fn compact_on_request(
    context: &Arc<Context>,
    current: &mut Option<(Sweep, Reply<()>)>,
) -> Result<bool> {
    let next = || {
        let request = context.compaction_requests.lock().pop_front()?;
        Some((Sweep::new(request.span, &context.view().levels), request.reply))
    };
    let Some((mut sweep, reply)) = current.take().or_else(next) else { return Ok(false) };
    let step = sweep.next(&context.view().levels, context.config()).filter(|_| !reply.is_closed());
    let result = match (context.lifecycle.check_writable(), step) {
        (Ok(()), Some(compaction)) => match compact(context, compaction).await {
            Ok(()) => {
                *current = Some((sweep, reply));
                return Ok(true);
            }
            Err(error) => context.absorb(Err(error.clone())).and(Ok(Err(error)))?,
        },
        (result, _) => result,
    };
    let _ = reply.send(result);
    Ok(true)
}

async fn compact(context: &Arc<Context>, compaction: Compaction) -> Result<()> {
    let Compaction { level, output_level, .. } = compaction;
    let removed: Vec<_> = compaction.inputs.iter().chain(&compaction.overlapped).cloned().collect();
    let read_bytes = weight_of(&removed);
    let span =
        tracing::info_span!("compaction", level, output_level, tables = removed.len(), read_bytes);
    let work = async {
        let moves = compaction.moves;
        let tables = if moves {
            removed.clone()
        } else {
            let grant = context.pace.grant(&context.view(), context.config(), level == 0);
            let note_progress = |done| context.pace.note_compaction_progress(grant, done);
            note_progress(0.0);
            let start = move |context: &Context| {
                Rewrite::of_tables(&context.store, &compaction, context.snapshots.list())
            };
            drive(context, Work::Compaction, &context.lifecycle.abort, start, note_progress).await?
        };
        let written_bytes = if moves { 0 } else { weight_of(&tables) };
        let added = tables.into_iter().map(|table| (output_level, table)).collect();
        context.commit(Change { removed, added }, None).await?;

        let counters = &context.store.counters;
        counters.compaction_bytes_read.add(if moves { 0 } else { read_bytes });
        counters.compaction_bytes_written.add(written_bytes);
        counters.compactions.add(1);
        tracing::info!(written_bytes, moves, "compacted");
        Ok(())
    };
    work.instrument(span).await
}
