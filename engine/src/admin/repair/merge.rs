//! Makes one run of tables whose levels are not known.
//!
//! Obsolete tables may be among them, so a version can be there twice, once as an operand and once
//! as the value that it was folded into. The highest sequence number decides, not the file.

use std::sync::Arc;

use super::salvage::Salvage;
use crate::encoding::codec::replace;
use crate::encoding::entry::{Content, Entry, Kind, Moment, Probe, SeqNo, Time};
use crate::encoding::order::Direction;
use crate::error::Result;
use crate::levels::Run;
use crate::read::merge::Merge;
use crate::store::Access;
use crate::table::{Built, Caching, Table, ValueFiles};

pub(super) fn merge_all(
    salvage: &mut Salvage<'_>,
    mut tables: Vec<Arc<Table>>,
    values: &ValueFiles,
) -> Result<Vec<Built>> {
    let config = &salvage.bench.store.config;
    let (order, table_bytes) =
        (&config.order, config.table_bytes(crate::levels::weight_of(&tables)));
    tables.sort_by(|a, b| order.compare_cuts(&a.span().start, &b.span().start));
    let mut runs = Vec::<Vec<Arc<Table>>>::new();
    for table in tables {
        match runs.iter_mut().find(|run| run.last().is_some_and(|last| last.precedes(&table))) {
            Some(run) => run.push(table),
            None => runs.push(vec![table]),
        }
    }
    let runs = Vec::from_iter(runs.iter().map(|run| Run::new(run)));
    let mut merge = Merge::new(order, [], &runs, Caching::Bypass);
    merge.seek(Probe::before(&[]), Direction::Forward, Access::Disk)?;

    let (mut built, mut key, mut value, mut is_settled) =
        (Vec::new(), Vec::new(), Vec::new(), false);
    while let Some((next_key, mut tag)) = merge.key() {
        if next_key != key {
            replace(&mut key, next_key);
            is_settled = false;
            if salvage.weight() >= table_bytes {
                built.extend(salvage.finish(None, values)?);
            }
        }
        let (seq, mut has_value) = (tag.seq(), false);
        while let Some(copy) = merge.entry().filter(|copy| copy.key == key && copy.tag.seq() == seq)
        {
            if !has_value || tag.is(Kind::Merge) {
                replace(&mut value, copy.value);
                (tag, has_value) = (copy.tag, true);
            }
            merge.step(Access::Disk)?;
        }
        let content = Entry { key: &key, tag, value: &value }.content();
        is_settled |= content == Content::Delete
            || seq < merge.range_deleted(&key, Moment::new(SeqNo::MAX, Time::UNREAD));
        if !is_settled {
            salvage.add(&key, seq, content)?;
            is_settled = !tag.is(Kind::Merge);
        }
    }
    built.extend(salvage.finish(None, values)?);
    Ok(built)
}
