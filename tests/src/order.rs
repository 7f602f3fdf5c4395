//! Custom key orders.

use std::cmp::Ordering;
use std::fmt;

use ebbdb::Comparator;

/// Bytewise order, backwards.
#[derive(Clone, Copy, Debug)]
pub struct Reverse;

impl Comparator for Reverse {
    fn name(&self) -> &str {
        "tests.reverse"
    }

    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        b.cmp(a)
    }
}

/// Bytewise order that calls a function at each comparison, to count work or to panic in it.
pub struct Tapped<F>(pub F);

impl<F: Fn() + Send + Sync + 'static> Comparator for Tapped<F> {
    fn name(&self) -> &str {
        "tests.tapped"
    }

    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        (self.0)();
        a.cmp(b)
    }
}

impl<F> fmt::Debug for Tapped<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Tapped")
    }
}
