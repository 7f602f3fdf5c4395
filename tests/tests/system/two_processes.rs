//! Processes that want the same directory.

use ebbdb::{Db, Error};
use ebbdb_tests::*;

use crate::system::process::{Child, await_parent, child_directory, tell};

#[test]
fn another_process_is_refused_until_the_holder_closes_or_dies() {
    if let Some(directory) = child_directory() {
        return run(async || {
            let db = Db::open(directory).await.unwrap();
            db.put("from", "the child").await.unwrap();
            tell("open");
            await_parent();
            db.close().await.unwrap();
            tell("closed");
            await_parent();
        });
    }
    for kill in [false, true] {
        run(async move || {
            let disk = Disk::new();
            let mut child = Child::spawn(&[], disk.path(), &[]);
            child.expect("open");
            let before = dir_image(disk.path());
            // The second round shows that a refusal does not free the lock.
            for _ in 0..2 {
                assert_fails!(Db::open(disk.path()).await, Error::Locked { .. });
                assert_fails!(Db::destroy(disk.path()).await, Error::Locked { .. });
            }
            assert_unchanged(disk.path(), &before);
            if kill {
                child.kill();
            } else {
                child.go_on();
                child.expect("closed");
            }
            assert_holds(&disk.open().await, &text_pairs(&[("from", "the child")])).await;
        });
    }
}

#[test]
fn processes_that_race_to_create_and_open_take_turns() {
    const PROCESSES: usize = 3;
    const TURNS: usize = 15;
    if let Some(directory) = child_directory() {
        return run(async move || {
            tell("ready");
            await_parent();
            let mut turns = 0;
            while turns < TURNS {
                let db = match Db::open(&directory).await {
                    Err(Error::Locked { .. }) => continue,
                    opened => opened.unwrap(),
                };
                // Two holders at once would count the same, and so write the same key.
                let count = collect(db.iter()).await.len();
                fill(&db, count..count + 1, 10).await;
                db.close().await.unwrap();
                turns += 1;
            }
            tell("done");
        });
    }
    run(async || {
        let disk = Disk::new();
        let mut children = [(); PROCESSES].map(|()| Child::spawn(&[], disk.path(), &[]));
        children.iter().for_each(|child| child.expect("ready"));
        children.iter_mut().for_each(Child::go_on);
        children.iter().for_each(|child| child.expect("done"));
        assert_holds(&disk.open().await, &pairs(0..PROCESSES * TURNS, 10)).await;
    });
}
