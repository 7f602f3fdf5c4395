//! Writers and prunes whose clocks are wrong. The store's is right.

use std::time::{Duration, SystemTime};

use ebbdb_backup::{Repository, Retention, Target};

use crate::hostile::Hostile;
use crate::support::*;

struct Off(i64);

impl ebbdb::Clock for Off {
    fn unix_millis(&self) -> u64 {
        (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64)
            .saturating_add_signed(self.0 * DAY.as_millis() as i64)
    }
}

fn off_by_days(store: &Hostile, days: i64) -> Repository {
    store.location().clock(Off(days)).repository("db").unwrap()
}

#[tokio::test(start_paused = true)]
async fn one_wrong_date_changes_neither_the_latest_nor_any_age() {
    for (days, wrong_round) in
        [365, -365].into_iter().flat_map(|days| (0..4).map(move |round| (days, round)))
    {
        let (store, db, case) =
            (Hostile::default(), open_with_feed().await, format!("{days} in {wrong_round}"));
        for round in 0..4 {
            let repository = off_by_days(&store, if round == wrong_round { days } else { 0 });
            repository.back_up(&db).await.unwrap();
            let continuous = start(&repository, &db).await;
            fill(&db, 0..5, round).await;
            continuous.stop().await.unwrap();
        }
        let (repository, expected, now) = (store.repository(), contents(&db).await, moment());
        for target in [Target::Latest, Target::Time(now)] {
            assert_restores(&repository, target, &expected).await;
        }
        let prune = async |age| {
            repository.prune(Retention::default().keep_for(age)).await.unwrap().removed.len()
        };
        assert_eq!(prune(DAY).await, 0, "{case}");
        assert_eq!(prune(Duration::from_millis(1)).await, 3, "{case}");
    }
}

#[tokio::test]
async fn a_prune_whose_clock_is_ahead_keeps_what_is_young() {
    let (store, db) = (Hostile::default(), open(options()).await);
    for round in 0..4 {
        fill(&db, 0..5, round).await;
        store.repository().back_up(&db).await.unwrap();
    }
    let pruned = off_by_days(&store, 365).prune(Retention::default().keep_for(DAY)).await.unwrap();
    assert_eq!(pruned.removed.len(), 0);
}

#[tokio::test]
async fn a_restore_to_a_time_takes_no_later_backup_that_is_dated_back() {
    let (store, db) = (Hostile::default(), open(options()).await);
    store.repository().back_up(&db).await.unwrap();
    let then = moment();
    fill(&db, 0..5, 0).await;
    off_by_days(&store, -365).back_up(&db).await.unwrap();
    assert_restores(&store.repository(), Target::Time(then), &Contents::new()).await;
}
