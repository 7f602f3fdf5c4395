//! Where a table's frames lie, and those of the large values that it points to.

use std::ops::Range;
use std::sync::Arc;

use super::block::Block;
use super::frame::{Extent, read_frame};
use super::properties::FOOTER_BYTES;
use super::{Caching, Table};
use crate::encoding::codec::Malformed;
use crate::encoding::entry::{Content, Entry};
use crate::error::Result;
use crate::files::ReadTier;
use crate::files::names::FileId;

impl Table {
    pub fn footer_range(&self) -> Range<u64> {
        self.file.size.saturating_sub(FOOTER_BYTES as u64)..self.file.size
    }

    /// All before the footer that overlaps `range`. Each ends in a salted checksum.
    pub fn frames_in(self: &Arc<Self>, range: &Range<u64>) -> Result<Vec<Extent>> {
        let (slots, mut frames) = (&self.index.slots, Vec::from_iter(self.properties.dictionary));
        // A partition follows its blocks.
        let first = slots.partition_point(|slot| slot.extent.end() <= range.start);
        for (slot, extent) in slots.iter().map(|slot| slot.extent).enumerate().skip(first) {
            let partition = self.partition(slot, ReadTier::Disk, Caching::Bypass)?;
            frames.extend(partition.index.slots.iter().map(|slot| slot.extent).chain([extent]));
            if extent.end() >= range.end {
                break;
            }
        }
        let (properties, footer_at) = (self.properties_extent, self.footer_range().start);
        let placement_len = footer_at.saturating_sub(properties.end()) as u32;
        frames.extend([properties, Extent { offset: properties.end(), len: placement_len }]);
        frames
            .retain(|frame| frame.len > 0 && frame.offset < range.end && range.start < frame.end());
        Ok(frames)
    }

    pub fn for_each_pointer(self: &Arc<Self>, mut visit: impl FnMut(FileId, Extent)) -> Result<()> {
        let mut buffer = Vec::new();
        for slot in 0..self.index.slots.len() {
            let partition = self.partition(slot, ReadTier::Disk, Caching::Bypass)?;
            for extent in partition.index.slots.iter().map(|slot| slot.extent) {
                let dictionary = partition.dictionary.as_deref();
                read_frame(&self.file, extent, dictionary, ReadTier::Disk, &mut buffer)?;
                let block = Block::decode(buffer, self.seq_offset())
                    .map_err(|Malformed(reason)| self.file.damaged(extent.offset, reason))?;
                for (key, tag, value) in (0..block.len()).map(|index| block.parts(index)) {
                    let entry = Entry { key, tag, value: block.bytes(value) };
                    if let Content::Pointer { pointer, .. } = entry.content() {
                        visit(
                            FileId(pointer.file),
                            Extent { offset: pointer.offset, len: pointer.len },
                        );
                    }
                }
                buffer = block.into_buffer();
            }
        }
        Ok(())
    }
}
