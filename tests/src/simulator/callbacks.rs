//! A comparator, a merge operator, a filter and a clock that check their arguments, and fail by seed.

use std::cmp::Ordering;
use std::sync::Arc;

use ebbdb::{Clock, CompactionFilter, Comparator, Decision, FilterEntry, MergeOperator};
use fastrand::Rng;
use parking_lot::Mutex;

use super::Dice;
use super::client::NAMES;
use super::keys::Keys;
use crate::ManualClock;

/// What every failure of a callback says.
pub(super) const INJECTED: &str = "injected callback failure";
/// The comparator panics on this key, which is never among a run's own.
pub(super) const UNREADABLE_KEY: &[u8] = b"unreadable";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Callback {
    Comparator,
    Operator,
    Filter,
    Clock,
}

#[derive(Clone, Copy, Debug)]
struct Plan {
    callback: Callback,
    sound_calls: u32,
    failing_calls: u32,
    panics: bool,
}

#[derive(Debug, Default)]
struct State {
    plan: Option<Plan>,
    failures: u64,
    /// The first argument that nobody gave. A panic would be taken for the callback's own fault.
    violation: Option<String>,
}

/// Decides when the callbacks fail.
#[derive(Debug, Default)]
pub(super) struct Saboteur(Mutex<State>);

impl Saboteur {
    pub fn arm(&self, rng: &mut Rng) {
        let callback = rng.pick(&[
            Callback::Comparator,
            Callback::Operator,
            Callback::Filter,
            Callback::Clock,
        ]);
        let sound_calls = rng.u32(..if callback == Callback::Comparator { 400 } else { 20 });
        let failing_calls = rng.pick(&[1, 1, 5, 1000]);
        self.0.lock().plan =
            Some(Plan { callback, sound_calls, failing_calls, panics: rng.bool() });
    }

    pub fn disarm(&self) {
        self.0.lock().plan = None;
    }

    pub fn failures(&self) -> u64 {
        self.0.lock().failures
    }

    pub fn check_arguments(&self) {
        let violation = self.0.lock().violation.clone();
        violation.inspect(|violation| panic!("callbacks: {violation}"));
    }

    fn require(&self, is_known: bool, what: &str, bytes: &[u8]) {
        if !is_known {
            let describe = || format!("nobody gave the {what} \"{}\"", bytes.escape_ascii());
            self.0.lock().violation.get_or_insert_with(describe);
        }
    }

    /// Returns whether this call is to return an error. If it is to panic, this does.
    fn strikes(&self, callback: Callback) -> bool {
        let mut state = self.0.lock();
        let Some(plan) = state.plan.as_mut().filter(|plan| plan.callback == callback) else {
            return false;
        };
        if let Some(left) = plan.sound_calls.checked_sub(1) {
            plan.sound_calls = left;
            return false;
        }
        let Some(left) = plan.failing_calls.checked_sub(1) else { return false };
        plan.failing_calls = left;
        let panics = plan.panics || !matches!(callback, Callback::Operator | Callback::Filter);
        state.failures += 1;
        assert!(!panics, "{INJECTED}");
        true
    }
}

/// All callbacks of a run.
#[derive(Clone, Debug)]
pub(super) struct Hostile {
    pub saboteur: Arc<Saboteur>,
    pub keys: Arc<Keys>,
    pub clock: ManualClock,
}

impl Comparator for Hostile {
    fn name(&self) -> &str {
        "hostile"
    }

    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        assert!(a != UNREADABLE_KEY && b != UNREADABLE_KEY, "the key is unreadable");
        [a, b].into_iter().for_each(|key| self.saboteur.require(self.keys.has(key), "key", key));
        self.saboteur.strikes(Callback::Comparator);
        self.keys.order.compare(a, b)
    }
}

/// Appends.
impl MergeOperator for Hostile {
    fn name(&self) -> &str {
        "hostile"
    }

    fn merge(
        &self,
        key: &[u8],
        value: Option<Vec<u8>>,
        operand: &[u8],
    ) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
        let value = value.unwrap_or_default();
        self.saboteur.require(self.keys.has(key), "key", key);
        // Every value that a client makes is empty or begins so.
        self.saboteur.require(operand.starts_with(b"v"), "operand", operand);
        self.saboteur.require(value.is_empty() || value.starts_with(b"v"), "value", &value);
        if self.saboteur.strikes(Callback::Operator) {
            return Err(INJECTED.into());
        }
        Ok([&value, operand].concat())
    }
}

/// The operator that one keyspace has of its own. It appends too.
pub(super) struct OwnOperator(pub Hostile);

impl MergeOperator for OwnOperator {
    fn name(&self) -> &str {
        "hostile.own"
    }

    fn merge(
        &self,
        key: &[u8],
        value: Option<Vec<u8>>,
        operand: &[u8],
    ) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
        self.0.merge(key, value, operand)
    }
}

/// Replaces some values with themselves, since the model knows only what clients have written.
impl CompactionFilter for Hostile {
    fn filter(
        &self,
        entry: &FilterEntry<'_>,
    ) -> Result<Decision, Box<dyn std::error::Error + Send + Sync>> {
        let (name, value) = (entry.keyspace(), entry.value()?);
        self.saboteur.require(NAMES.contains(&name), "keyspace", name.as_bytes());
        self.saboteur.require(self.keys.has(entry.key()), "key", entry.key());
        self.saboteur.require(value.is_empty() || value.starts_with(b"v"), "value", value);
        if self.saboteur.strikes(Callback::Filter) {
            return Err(INJECTED.into());
        }
        Ok(if value.len() % 2 == 0 { Decision::Keep } else { Decision::Replace(value.to_vec()) })
    }
}

impl Clock for Hostile {
    fn unix_millis(&self) -> u64 {
        self.saboteur.strikes(Callback::Clock);
        self.clock.unix_millis()
    }
}
