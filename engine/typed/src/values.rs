//! Reads and writes the values of one keyspace, each by its own version.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwapOption;

use crate::catalog::Types;
use crate::codec::{Checks, CodecError, Coding, Envelope};
use crate::declaration::{Declaration, Route};
use crate::index::KeysOf;
use crate::shape::{Clash, Fit};

/// For each index in turn, the keys that a value has in it.
pub(crate) type IndexKeys = Vec<Vec<Vec<u8>>>;

const UNSETTLED: &str = "the keyspace's types have not arrived";

pub(crate) struct Values<V> {
    declaration: Declaration,
    coding_in: fn(&str) -> Option<Coding<V>>,
    /// In the order of the indexes.
    extractors: Vec<Arc<KeysOf<V>>>,
    /// A replica may open a keyspace before its catalog has arrived, and that may change.
    settled: ArcSwapOption<Settled<V>>,
}

struct Settled<V> {
    coding: Coding<V>,
    fit: Fit,
    routes: BTreeMap<u32, Result<Route, Clash>>,
}

/// What needs no name for the type of the values.
pub(crate) trait AnyValues: Send + Sync {
    fn declaration(&self) -> &Declaration;

    /// Learns how to read the `stored` types. Returns what must be stored before a write.
    fn settle(&self, stored: Option<&Types>) -> Result<Types, Clash>;

    fn index_keys(&self, bytes: &[u8]) -> Result<IndexKeys, CodecError>;

    /// The value in the declared version, unless it has that already.
    fn migrate(&self, bytes: &[u8]) -> Result<Option<Vec<u8>>, CodecError>;
}

impl<V> Values<V> {
    pub fn new(
        declaration: Declaration,
        coding_in: fn(&str) -> Option<Coding<V>>,
        extractors: Vec<Arc<KeysOf<V>>>,
    ) -> Self {
        Self { declaration, coding_in, extractors, settled: ArcSwapOption::empty() }
    }

    pub fn keys_in(&self, index: usize, value: &V) -> Vec<Vec<u8>> {
        self.extractors[index](value)
    }

    fn keys_of(&self, value: &V) -> IndexKeys {
        self.extractors.iter().map(|keys_of| keys_of(value)).collect()
    }

    /// The keys are those of the value as it reads back, as they will be when it is replaced.
    pub fn encode(&self, value: &V) -> Result<(Vec<u8>, IndexKeys), CodecError> {
        self.write(value).map(|(bytes, read)| (bytes, self.keys_of(&read)))
    }

    fn write(&self, value: &V) -> Result<(Vec<u8>, V), CodecError> {
        let settled = self.settled.load();
        let Settled { coding, fit, .. } = settled.as_deref().ok_or(UNSETTLED)?;
        let (record, read) = coding.write(value, self.declaration.version, *fit == Fit::Unsure)?;
        Ok((record.into_bytes(), read))
    }

    #[inline]
    pub fn decode(&self, bytes: &[u8], may_be_foreign: bool) -> Result<V, CodecError> {
        let (settled, record) = (self.settled.load(), Envelope::parse(bytes)?);
        let settled = settled.as_deref().ok_or(UNSETTLED)?;
        let (is_unsure, removed) = (settled.fit == Fit::Unsure, &self.declaration.removed);
        let checks = Checks { is_unsure, may_be_foreign, removed };
        match record.version == self.declaration.version {
            true => settled.coding.read(&record, checks),
            false => self.decode_other_version(settled, record, checks),
        }
    }

    #[cold]
    fn decode_other_version(
        &self,
        settled: &Settled<V>,
        mut record: Envelope<'_>,
        checks: Checks<'_>,
    ) -> Result<V, CodecError> {
        let (number, declared) = (record.version, self.declaration.version);
        let route = settled.routes.get(&number);
        let route =
            route.ok_or_else(|| format!("it has version {number}, and the program {declared}"))?;
        let Route { codec, fit } = route.as_ref().map_err(|Clash { found, declared }| {
            format!("the keyspace had {found} then, but was opened with {declared}")
        })?;
        let (mut codec, checks) = (&**codec, Checks { is_unsure: *fit == Fit::Unsure, ..checks });
        for (step, migration) in self.declaration.migrations.range(number + 1..) {
            record = (migration.run)(codec, &record, checks)
                .map_err(|error| format!("migration {step} has failed: {error}"))?;
            codec = migration.new.codec;
        }
        (self.coding_in)(codec).ok_or("the codec is unknown")?.read(&record, checks)
    }
}

impl<V> AnyValues for Values<V> {
    fn declaration(&self) -> &Declaration {
        &self.declaration
    }

    fn settle(&self, stored: Option<&Types>) -> Result<Types, Clash> {
        let agreement = self.declaration.agree(stored)?;
        let Route { codec, fit } = agreement.routes[&self.declaration.version].clone()?;
        let coding = (self.coding_in)(&codec).expect("the route has a known codec");
        self.settled.store(Some(Settled { coding, fit, routes: agreement.routes }.into()));
        Ok(agreement.types)
    }

    fn index_keys(&self, bytes: &[u8]) -> Result<IndexKeys, CodecError> {
        self.decode(bytes, false).map(|value| self.keys_of(&value))
    }

    fn migrate(&self, bytes: &[u8]) -> Result<Option<Vec<u8>>, CodecError> {
        if Envelope::parse(bytes)?.version == self.declaration.version {
            return Ok(None);
        }
        self.write(&self.decode(bytes, false)?).map(|(bytes, _)| Some(bytes))
    }
}
