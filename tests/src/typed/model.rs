//! The records that there should be, and the comparison of a keyspace with them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use ebbdb_typed::{Iter, Result, View};
use futures_util::TryStreamExt;

use super::releases::{Account, Release};

/// The keyspace's own filter may drop a record with this in its email at any time. The model has none.
pub(super) const DISPOSABLE: &str = "disposable";

/// Each with its deadline.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Model(pub BTreeMap<u16, (Account, Option<SystemTime>)>);

impl Model {
    pub fn expire(&mut self, now: SystemTime) {
        self.0.retain(|_, (_, deadline)| deadline.is_none_or(|deadline| deadline > now));
    }

    /// Returns whether the unique index allows it.
    pub fn put(&mut self, id: u16, account: Account, deadline: Option<SystemTime>) -> bool {
        let is_free =
            self.0.iter().all(|(other, (own, _))| *other == id || own.email != account.email);
        if account.email.contains(DISPOSABLE) {
            self.0.remove(&id);
        } else if is_free {
            self.0.insert(id, (account, deadline));
        }
        is_free
    }

    pub fn seen_by<R: Release>(&self) -> Self {
        Self(
            self.0
                .iter()
                .map(|(id, (account, deadline))| (*id, (R::view(account), *deadline)))
                .collect(),
        )
    }

    /// Reads all of `view`, and checks that its indexes lead to just its records.
    pub async fn read<R: Release>(view: &View<u16, R>) -> Result<Self> {
        let all = accounts(view.iter()).await?;
        let emails = BTreeMap::from_iter(all.iter().map(|(id, account)| (&account.email, *id)));
        assert_eq!(emails.len(), all.len(), "indexes: a unique one has taken a duplicate");
        let found: Vec<_> = view.iter_by(&R::by_email()).keys().try_collect().await?;
        assert!(found.iter().eq(emails.values()), "indexes: by email {found:?}, not {emails:?}");

        if let Some(index) = R::by_tag() {
            let tags =
                all.iter().flat_map(|(id, account)| account.tags.iter().map(|tag| (*tag, *id)));
            let tags = BTreeSet::from_iter(tags);
            let found: Vec<_> = view.iter_by(&index).rev().keys().try_collect().await?;
            assert!(
                found.iter().eq(tags.iter().rev().map(|(_, id)| id)),
                "indexes: by tag {found:?}"
            );
            let count = view.count_by(&index, R::tag_key(1).unwrap()).await?;
            assert_eq!(
                count,
                tags.range((1, 0)..(2, 0)).count() as u64,
                "indexes: a count is wrong"
            );
        }
        let mut model = Self::default();
        for (id, account) in
            all.into_iter().filter(|(_, account)| !account.email.contains(DISPOSABLE))
        {
            let (_, deadline) = view.get_with_deadline(id).await?.unwrap();
            model.0.insert(id, (account, deadline));
        }
        Ok(model)
    }
}

async fn accounts<R: Release>(scan: Iter<u16, R>) -> Result<Vec<(u16, Account)>> {
    scan.map_ok(|(id, value)| (id, value.account())).try_collect().await
}
