//! Tables whose checksums are right and whose contents are not.

use ebbdb::{Compression, Db, Error, Iter, Result};
use ebbdb_tests::*;

/// Closes `db`, and replaces `old` with `new` in the first block of its only table.
async fn forge(sim: &Sim, db: Db, old: &[u8], new: &[u8]) -> Db {
    db.close().await.unwrap();
    let [path] = &sim.files(TABLE)[..] else { panic!("not one table") };
    let mut bytes = sim.fs.read(path).unwrap();
    let number: u64 = path.file_stem().unwrap().to_str().unwrap().parse().unwrap();
    let place = number.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let crc = |bytes: &[u8]| {
        let mut hasher = crc32fast::Hasher::new_with_initial((place ^ (place >> 32)) as u32);
        hasher.update(bytes);
        hasher.finalize().to_le_bytes()
    };
    let end = (1..).find(|&end| bytes[end..end + 4] == crc(&bytes[..end])).unwrap();
    let at = bytes[..end].windows(old.len()).position(|window| window == old).unwrap();
    bytes[at..at + old.len()].copy_from_slice(new);
    let forged = crc(&bytes[..end]);
    bytes[end..end + 4].copy_from_slice(&forged);
    sim.fs.write(path, bytes).unwrap();
    sim.open().await
}

async fn drain(mut scan: Iter) -> Result<()> {
    for _ in 0..1000 {
        if scan.try_next().await?.is_none() {
            return Ok(());
        }
    }
    panic!("the scan goes round in circles");
}

#[test]
fn keys_out_of_order_cannot_send_a_scan_in_circles() {
    run(async || {
        for (backwards, old) in [(false, b"hh"), (true, b"aa")] {
            let sim = Sim::new(0);
            let db = sim.open_with(small().compression(Compression::None)).await;
            for letter in b'a'..=b'h' {
                db.put([letter; 2], "").await.unwrap();
            }
            // At its far end the scan meets a deleted key again, and seeks past the deleted range.
            let db = forge(&sim, db, old, b"dd").await;
            db.delete_range("d".."e").await.unwrap();
            let scan = if backwards { db.iter().rev() } else { db.iter() };
            assert_fails!(drain(scan).await, Error::Corruption { .. });
        }
    });
}
