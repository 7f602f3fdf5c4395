//! How errors fit in with those of a program.

use std::error::Error as _;
use std::io::{self, ErrorKind};

use ebbdb::{Error, MAX_KEY_SIZE};
use ebbdb_tests::*;

#[test]
fn an_error_names_its_cause_once_and_becomes_an_io_error_of_that_kind() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        db.put(vec![0; MAX_KEY_SIZE], "").await.unwrap();
        db.flush().await.unwrap();
        let too_large = db.put(vec![0; MAX_KEY_SIZE + 1], "").await.unwrap_err();
        let locked = sim.try_open(small()).await.unwrap_err();
        sim.spy.fail(LOG, Call::is_write);
        let (failed, refused) =
            (db.put("k", "v").await.unwrap_err(), db.put("k", "v").await.unwrap_err());
        let Error::OutcomeUnknown { cause, .. } = failed.clone() else { panic!("{failed}") };
        for (error, kind) in [
            (too_large, ErrorKind::InvalidInput),
            (locked, ErrorKind::ResourceBusy),
            (Error::Closed, ErrorKind::Other),
            (failed, ErrorKind::StorageFull),
            (refused, ErrorKind::StorageFull),
            (Error::clone(&cause), ErrorKind::StorageFull),
        ] {
            assert!(error.source().is_none());
            assert_eq!(error.io_kind().is_some(), kind == ErrorKind::StorageFull);
            let (message, converted) = (error.to_string(), io::Error::from(error));
            assert_eq!(
                (converted.kind(), converted.downcast::<Error>().unwrap().to_string()),
                (kind, message)
            );
        }
    });
}
