//! URLs, paths and names, and a store in a real directory.

use ebbdb::{Db, Options};
use ebbdb_backup::{Error, Location, Retention, Target};

use crate::hostile::Hostile;
use crate::support::*;

#[tokio::test]
async fn a_directory_is_the_same_location_by_any_path_or_url() {
    let dir = tempfile::tempdir().unwrap();
    let (live, backups) = (dir.path().join("live"), dir.path().join("nächtlich 100% #1"));
    let (db, location) = (Db::open(&live).await.unwrap(), Location::from_path(&backups).unwrap());
    assert!(location.names().await.unwrap().is_empty() && !backups.exists());
    let repository = location.repository("orders").unwrap();
    for seed in 0..2 {
        rewrite(&db, 0..3000, seed).await;
        repository.back_up(&db).await.unwrap();
    }
    assert!(repository.prune(Retention::default()).await.unwrap().freed_bytes > 3_000_000);
    assert!(backups.join("orders/chunks").is_dir());

    let roundabout = live.join("..").join(backups.file_name().unwrap()).display().to_string();
    let url = url::Url::from_directory_path(&backups).unwrap().to_string();
    for (index, text) in [roundabout, url].iter().enumerate() {
        let (location, path) =
            (Location::from_url(text).unwrap(), dir.path().join(index.to_string()));
        assert_eq!(location.names().await.unwrap(), ["orders"]);
        location
            .repository("orders")
            .unwrap()
            .restore(&path, Target::Latest, Options::default())
            .await
            .unwrap();
        assert!(contents(&Db::open(path).await.unwrap()).await == contents(&db).await);
    }
}

#[test]
fn a_bad_url_or_name_is_refused_without_repeating_a_secret() {
    let settings = [
        ("endpoint", "http://127.0.0.1:1"),
        ("allow_http", "true"),
        ("access_key_id", "made-up"),
        ("secret_access_key", "hunter2"),
    ];
    for (url, message) in [
        ("", "cannot keep backups"),
        ("ftp://127.0.0.1/x", "ftp:// is not a place"),
        ("file://relative/x", "absolute path"),
        ("s3://", "no bucket"),
        ("s3://me:hunter2@bucket/x", "AWS_SECRET_ACCESS_KEY"),
        ("s3://bucket/x?secret=hunter2", "AWS_SECRET_ACCESS_KEY"),
        ("s3://me:hunter2/x", "the URL is bad"),
        #[cfg(not(feature = "s3"))]
        ("s3://bucket/x", "the feature `s3`"),
    ] {
        let error = Location::from_url_with(url, settings).unwrap_err().to_string();
        assert!(error.contains(message) && !error.contains("hunter2"), "{url}: {error}");
    }
    #[cfg(feature = "s3")]
    assert!(
        !format!("{:?}", Location::from_url_with("s3://bucket/x", settings).unwrap())
            .contains("hunter2")
    );
    #[cfg(feature = "s3")]
    for (setting, message) in [
        (("endpoint", "127.0.0.1:1"), "must be a URL"),
        (("endpoint", "localhost:1"), "must be a URL"),
        (("endpoint", "http://127.0.0.1:1 "), "must be a URL"),
        (("allow_http", "false"), "AWS_ALLOW_HTTP"),
        (("secret_access_key", "hunter2\r"), "secret_access_key has a line end"),
        (("region", "us east"), "only letters"),
        (("colour", "blue"), "colour"),
    ] {
        let refused = Location::from_url_with("s3://bucket", settings.into_iter().chain([setting]));
        let error = refused.unwrap_err().to_string();
        assert!(error.contains(message) && !error.contains("hunter2"), "{setting:?}: {error}");
    }
    for name in ["", ".", "..", "a/b", "Orders", "a b", "a.", &"a".repeat(101)] {
        assert_fails!(
            Hostile::default().location().repository(name),
            Error::InvalidArgument { .. }
        );
    }
}
