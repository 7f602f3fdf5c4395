//! A snapshot as a stream of bytes.
//!
//! ```text
//! stream  "ebbraft" | version u8 | frame of the applied position | frames of pairs | empty frame
//! frame   length u32 | payload | crc32 of all lengths and payloads so far
//! pair    key length u32 | value length u32 | key | value
//! ```
//!
//! Numbers are little-endian. The running checksum also shows a frame that is lost or out of place.

use std::io::{self, ErrorKind};

use bytes::{Buf, Bytes};
use crc32fast::Hasher;
use futures_util::{Stream, stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::codec::damaged;

const MAGIC: &[u8] = b"ebbraft";
const VERSION: u8 = 1;
const FRAME_BYTES: usize = 256 << 10;
/// A full frame, and the largest pair that a request can put.
const FRAME_BYTES_MAX: u32 = 65 << 20;

struct Frames<T> {
    stream: T,
    crc: Hasher,
}

pub(super) async fn send(
    applied: Option<&[u8]>,
    mut pairs: ebbdb::Iter,
    mut output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    output.write_all(&[MAGIC, &[VERSION]].concat()).await?;
    let (mut frames, mut payload) = (Frames { stream: output, crc: Hasher::new() }, Vec::new());
    frames.write(applied.unwrap_or_default()).await?;
    loop {
        payload.clear();
        while payload.len() < FRAME_BYTES
            && let Some((key, value)) = pairs.try_next().await?
        {
            payload.extend(
                [key.len(), value.len()].map(|len| (len as u32).to_le_bytes()).as_flattened(),
            );
            payload.extend_from_slice(&key);
            payload.extend_from_slice(&value);
        }
        frames.write(&payload).await?;
        if payload.is_empty() {
            return frames.stream.flush().await;
        }
    }
}

/// Reads the applied position. The pairs are read as their stream is polled.
pub(super) async fn receive(
    mut input: impl AsyncRead + Send + Unpin,
) -> io::Result<(Option<Bytes>, impl Stream<Item = io::Result<(Bytes, Bytes)>> + Send)> {
    let mut header = [0; MAGIC.len() + 1];
    input.read_exact(&mut header).await.map_err(name_early_end)?;
    match header.strip_prefix(MAGIC) {
        Some([VERSION]) => {}
        Some([version]) => {
            return Err(damaged(format!(
                "the snapshot has version {version}, but this ebbdb-raft reads only version {VERSION}; upgrade it"
            )));
        }
        _ => return Err(damaged("the bytes are not a snapshot of ebbdb-raft")),
    }
    let mut frames = Frames { stream: input, crc: Hasher::new() };
    let applied = frames.read().await.map_err(name_early_end)?;
    let pairs =
        stream::try_unfold((frames, Bytes::new()), |(mut frames, mut payload)| async move {
            if payload.is_empty() {
                payload = frames.read().await.map_err(name_early_end)?;
            }
            if payload.is_empty() {
                return Ok(None);
            }
            let pair = take_pair(&mut payload)
                .ok_or_else(|| damaged("a pair of the snapshot is cut short"))?;
            Ok(Some((pair, (frames, payload))))
        });
    Ok(((!applied.is_empty()).then_some(applied), pairs))
}

fn take_pair(payload: &mut Bytes) -> Option<(Bytes, Bytes)> {
    let (key_len, value_len) = (payload.try_get_u32_le().ok()?, payload.try_get_u32_le().ok()?);
    let mut take =
        |len: u32| (len as usize <= payload.len()).then(|| payload.split_to(len as usize));
    Some((take(key_len)?, take(value_len)?))
}

fn name_early_end(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "the snapshot is cut short"),
        _ => error,
    }
}

impl<T> Frames<T> {
    fn checksum(&mut self, payload: &[u8]) -> u32 {
        self.crc.update(&(payload.len() as u32).to_le_bytes());
        self.crc.update(payload);
        self.crc.clone().finalize()
    }

    async fn write(&mut self, payload: &[u8]) -> io::Result<()>
    where
        T: AsyncWrite + Unpin,
    {
        let (len, crc) =
            ((payload.len() as u32).to_le_bytes(), self.checksum(payload).to_le_bytes());
        self.stream.write_all_buf(&mut Buf::chain(&len[..], payload).chain(&crc[..])).await
    }

    async fn read(&mut self) -> io::Result<Bytes>
    where
        T: AsyncRead + Unpin,
    {
        let len = self.stream.read_u32_le().await?;
        if len > FRAME_BYTES_MAX {
            return Err(damaged("a frame of the snapshot has an impossible length"));
        }
        let mut payload = vec![0; len as usize];
        self.stream.read_exact(&mut payload).await?;
        if self.stream.read_u32_le().await? != self.checksum(&payload) {
            return Err(damaged("a frame of the snapshot fails its checksum"));
        }
        Ok(payload.into())
    }
}
