//! Stores a segment of any size in objects of a bounded size.

use bytes::Bytes;

use super::{Entry, OBJECT_BYTES_MAX, Store};
use crate::error::Result;
use crate::layout::Version;
use crate::layout::names::{PartName, SegmentName};
use crate::layout::segment::Body;
use crate::pool::compute;

impl Store {
    /// The objects of a segment whose sealed records are `whole`. The parts must be put before the body.
    pub async fn cut_segment(
        name: SegmentName,
        whole: Vec<u8>,
    ) -> Result<(Vec<(PartName, Bytes)>, Body)> {
        if whole.len() <= OBJECT_BYTES_MAX {
            return Ok((Vec::new(), Body::Whole(whole)));
        }
        let (crc, whole) =
            compute(whole.len(), move || (crc32fast::hash(&whole), Bytes::from(whole))).await?;
        let body = Body::InParts { crc, count: whole.len().div_ceil(OBJECT_BYTES_MAX) as u32 };
        let parts = whole.chunks(OBJECT_BYTES_MAX).map(|part| whole.slice_ref(part));
        Ok((body.parts(name).zip(parts).collect(), body))
    }

    pub async fn put_part(&self, name: PartName, bytes: Bytes) -> Result<()> {
        self.put_framed(name, Version::One, bytes).await
    }

    pub async fn get_segment(&self, segment: Entry<SegmentName>) -> Result<Body> {
        let body = self.get_framed(segment.name, segment.size, Body::decode).await?;
        body.ok_or_else(|| self.missing(segment.name))
    }

    pub async fn get_part(&self, name: PartName) -> Result<Vec<u8>> {
        let part =
            self.get_framed(name, OBJECT_BYTES_MAX as u64, |_, body| Ok(body.to_vec())).await?;
        part.ok_or_else(|| self.missing(name))
    }

    /// The sealed records.
    pub async fn join_segment(&self, name: SegmentName, body: Body) -> Result<Vec<u8>> {
        if let Body::Whole(whole) = body {
            return Ok(whole);
        }
        let mut whole = Vec::new();
        for part in body.parts(name) {
            whole.extend(self.get_part(part).await?);
        }
        Ok(whole)
    }
}
