//! The task that deletes obsolete files.

use std::sync::Arc;

use super::is_woken;
use crate::error::Result;
use crate::shared::context::Context;

pub(crate) async fn run_cleaner(context: Arc<Context>) -> Result<()> {
    while is_woken(&context, &context.store.garbage.added).await {
        if !context.store.garbage.is_empty() {
            context.delete_garbage().await?;
        }
    }
    Ok(())
}
