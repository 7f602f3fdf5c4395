//! A build without a cargo feature refuses the stored sample that needs it. Other crates of the workspace
//! turn the features on, so this takes `cargo test -p ebbdb --test lacking`.
#![cfg(not(any(feature = "encryption", feature = "zstd")))]

use std::fs;
use std::path::Path;

use ebbdb::{Counter, Db, Error, Options, SimFs};

#[tokio::test]
async fn a_missing_feature_is_named_and_repair_changes_nothing() {
    for feature in ["encryption", "zstd"] {
        let (disk, samples) =
            (SimFs::new(0), Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures"));
        for entry in fs::read_dir(samples.join(feature)).unwrap().map(Result::unwrap) {
            disk.write(Path::new("/db").join(entry.file_name()), fs::read(entry.path()).unwrap())
                .unwrap();
        }
        let options = Options::default().file_system(disk.clone()).merge_operator(Counter);
        let opening = Db::open_with("/db", options.clone()).await.unwrap_err();

        disk.remove("/db/MANIFEST.ebb").unwrap();
        let image = || {
            Vec::from_iter(disk.files().into_iter().map(|path| (disk.read(&path).unwrap(), path)))
        };
        let before = image();
        for error in [opening, Db::repair_with("/db", options).await.unwrap_err()] {
            let is_named = error.to_string().contains(&format!("feature {feature:?}"));
            assert!(matches!(error, Error::Incompatible { .. }) && is_named, "{error:?}");
        }
        assert!(image() == before);
    }
}
