//! Decides whether the history of one register is linearizable, given that no value is written twice.
//!
//! A write and the reads of its value must take effect next to each other. If one of them ended
//! before another began, the register held that value all through the gap, and no other value can
//! have had a turn in it. If they all overlap, the value needs just one moment of the overlap.

use std::collections::HashMap;

/// A call, between two ticks of a clock that never gives the same time twice.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub value: u64,
    pub began: u64,
    pub ended: u64,
}

pub fn check(writes: &[Access], reads: &[Access]) -> Result<(), String> {
    // For each value: its write, the first end and the last beginning.
    let mut values: HashMap<_, _> =
        writes.iter().map(|write| (write.value, (write, write.ended, write.began))).collect();
    assert_eq!(values.len(), writes.len());
    for read in reads {
        match values.get_mut(&read.value) {
            Some((write, first_end, last_start)) if write.began < read.ended => {
                *first_end = read.ended.min(*first_end);
                *last_start = read.began.max(*last_start);
            }
            _ => return Err(format!("{read:?} saw a value that had not been written")),
        }
    }
    let (mut gaps, overlaps): (Vec<_>, Vec<_>) =
        values.into_values().partition(|(_, first_end, last_start)| first_end < last_start);
    gaps.sort_by_key(|(_, from, _)| *from);
    if let Some(both) = gaps.windows(2).find(|pair| pair[1].1 < pair[0].2) {
        return Err(format!("two values were held at once: {both:?}"));
    }
    for (write, until, from) in overlaps {
        let earlier = &gaps[..gaps.partition_point(|gap| gap.1 < from)];
        if let Some(gap) = earlier.last().filter(|gap| until < gap.2) {
            return Err(format!("{write:?} had no turn, because of {gap:?}"));
        }
    }
    Ok(())
}

#[test]
fn the_checker_tells_good_histories_from_bad() {
    let passes = |writes: &[(u64, u64, u64)], reads: &[(u64, u64, u64)]| {
        let access = |&(value, began, ended): &(u64, u64, u64)| Access { value, began, ended };
        let [writes, reads] = [writes, reads].map(|calls| Vec::from_iter(calls.iter().map(access)));
        check(&writes, &reads).is_ok()
    };
    let (quick, slow) = ([(1, 0, 1), (2, 2, 3)], [(1, 0, 1), (2, 2, 20)]);
    assert!(passes(&quick, &[(2, 4, 5)]));
    assert!(passes(&slow, &[(1, 3, 4), (2, 5, 8), (1, 6, 7)]));
    assert!(!passes(&quick, &[(1, 4, 5)]), "a stale read");
    assert!(!passes(&slow, &[(2, 3, 4), (1, 5, 6)]), "a read that goes back");
    assert!(!passes(&quick, &[(1, 4, 5), (2, 6, 7)]), "a late write");
    assert!(!passes(&[(1, 5, 6)], &[(1, 2, 3)]), "a read from the future");
    assert!(!passes(&quick, &[(3, 4, 5)]), "a value from nowhere");
}
