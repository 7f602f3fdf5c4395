//! Four releases of a program that keeps accounts. Any may follow any other.

use ebbdb_typed::{Index, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// What a record means, whichever release has written it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub email: String,
    pub tags: Vec<u8>,
    pub cents: u32,
    pub note: Option<String>,
}

pub trait Release: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NUMBER: u8;
    const HAS_NOTES: bool = true;
    const MIGRATES: bool = false;

    fn of(account: &Account) -> Self;
    fn account(&self) -> Account;

    /// The key that a tag has in the index, if the release has that index.
    fn tag_key(tag: u8) -> Option<u8> {
        Some(tag)
    }

    fn by_email() -> Index<Self, String> {
        Index::unique("email", |value: &Self| [value.account().email])
    }

    fn by_tag() -> Option<Index<Self, u8>> {
        let keys = |value: &Self| value.account().tags.into_iter().filter_map(Self::tag_key);
        Self::tag_key(0).map(|_| Index::new("tag", keys))
    }

    fn types(name: &str) -> Schema<u16, Self> {
        Schema::new(name)
    }

    fn schema(name: &str) -> Schema<u16, Self> {
        Self::by_tag().iter().fold(Self::types(name).index(&Self::by_email()), Schema::index)
    }

    /// What it can see of `account`.
    fn view(account: &Account) -> Account {
        Self::of(account).account()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct First {
    email: String,
    tags: Vec<u8>,
    amount: u32,
}

/// It adds a field and an index, and reorders the fields.
#[derive(Debug, Serialize, Deserialize)]
pub struct Second {
    amount: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    tags: Vec<u8>,
    email: String,
}

/// It changes an index's function, and forgets the version.
#[derive(Debug, Serialize, Deserialize)]
pub struct Third(Second);

/// It counts tenths of a cent in a field of the same name and type, so only its migration tells them apart.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fourth(Second);

impl Release for First {
    const NUMBER: u8 = 1;
    const HAS_NOTES: bool = false;

    fn of(Account { email, tags, cents, .. }: &Account) -> Self {
        Self { email: email.clone(), tags: tags.clone(), amount: *cents }
    }

    fn account(&self) -> Account {
        Account {
            email: self.email.clone(),
            tags: self.tags.clone(),
            cents: self.amount,
            note: None,
        }
    }

    fn tag_key(_: u8) -> Option<u8> {
        None
    }
}

impl Release for Second {
    const NUMBER: u8 = 2;

    fn of(account: &Account) -> Self {
        let Account { email, tags, cents, note } = account.clone();
        Self { amount: cents, note, tags, email }
    }

    fn account(&self) -> Account {
        let Self { amount, note, tags, email } = self;
        Account { email: email.clone(), tags: tags.clone(), cents: *amount, note: note.clone() }
    }
}

impl Release for Third {
    const NUMBER: u8 = 3;

    fn of(account: &Account) -> Self {
        Self(Second::of(account))
    }

    fn account(&self) -> Account {
        self.0.account()
    }

    fn tag_key(tag: u8) -> Option<u8> {
        Some(tag + 100)
    }
}

impl Release for Fourth {
    const NUMBER: u8 = 4;
    const MIGRATES: bool = true;

    fn of(account: &Account) -> Self {
        Self(Second { amount: account.cents * 10, ..Second::of(account) })
    }

    fn account(&self) -> Account {
        Account { cents: self.0.amount / 10, ..self.0.account() }
    }

    fn types(name: &str) -> Schema<u16, Self> {
        Schema::new(name).migration(1, |old: Second| Self::of(&old.account()))
    }
}

/// Evaluates `$body` with `$release` as the type of the release of that number.
macro_rules! with_release {
    ($number:expr, $release:ident => $body:expr) => {
        $crate::typed::releases::with_release!(@each $number, $release, $body, 1 First, 2 Second, 3 Third, _ Fourth)
    };
    (@each $number:expr, $release:ident, $body:expr, $($pattern:tt $type:ident),*) => {
        match $number {
            $($pattern => {
                type $release = $crate::typed::releases::$type;
                $body
            })*
        }
    };
}
pub(crate) use with_release;
