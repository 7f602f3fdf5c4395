//! Manifests whose checksums are right and whose contents are not.

use ebbdb::{Db, Error, Options, SimFs};

const STATE: u8 = 3;
const EDIT: u8 = 4;

fn file_header(magic: &[u8], number: u64) -> Vec<u8> {
    let fields = [magic, &1u32.to_le_bytes(), &number.to_le_bytes()].concat();
    [&fields[..], &crc32fast::hash(&fields).to_le_bytes()].concat()
}

/// In a file with the number 0, a header's checksum is seeded with just its offset.
fn add_record(file: &mut Vec<u8>, kind: u8, payload: &[u8]) {
    let fields = [crc32fast::hash(payload), payload.len() as u32, 0, kind.into(), 0];
    let fields = fields.map(u32::to_le_bytes).concat();
    let mut hasher = crc32fast::Hasher::new_with_initial(file.len() as u32);
    hasher.update(&fields);
    file.extend([&hasher.finalize().to_le_bytes(), &fields[..], payload].concat());
}

#[tokio::test]
async fn an_edit_to_an_unfinished_creation_cannot_turn_encryption_off() {
    // A state with no log is that of a creation which has not got as far as drawing its key.
    let mut manifest = file_header(b"ebbdbman", 0);
    add_record(&mut manifest, STATE, b"\x0Eebbdb.bytewise\0\0\x02\0\0\0\0\0");
    add_record(&mut manifest, EDIT, b"\x03\0\0\x01\x02\0\0");
    let disk = SimFs::new(0);
    disk.write("/db/MANIFEST.ebb", manifest).unwrap();
    disk.write("/db/000002.ebl", file_header(b"ebbdblog", 2)).unwrap();

    let options = Options::default().file_system(disk).create_if_missing(false);
    let opened = Db::open_with("/db", options.clone().encryption_key([7; 32])).await;
    assert!(matches!(opened, Err(Error::EncryptionKey { .. })), "{:?}", opened.map(drop));
    Db::open_with("/db", options).await.expect("it is a sound database without a key");
}
