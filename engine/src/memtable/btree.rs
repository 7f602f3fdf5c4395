//! An insert-only B+tree with one writer, whose readers take no lock and never wait.
//!
//! A skip list pays a cache miss for most comparisons. Here a node holds eight bytes of each key
//! (its head), taken after the prefix that the node's keys share, so a search seldom reads a key.
//! At the tree's edges, where any key may come, that prefix is a guess which a search checks.
//!
//! A node's slots are only ever filled, and a full node is replaced by two new ones and left as it
//! is. So whatever node a reader holds has every entry that was there when the reader began, and
//! later entries have sequence numbers that the reader ignores.
//!
//! The writer keeps a finger on the leaf of its last search. Keys that come in order seldom leave that
//! leaf, and need no search. Other keys pay two comparisons for the try.

use std::cmp::Ordering;

use super::node::{Allocator, Fences, Item, Node, Nodes, Place, Ranks, SLOTS, Skip, Stored};
use crate::encoding::entry::{Entry, LookupKey};
use crate::encoding::order::{Order, common_prefix_len, compare_bytes, head};

pub(super) const WARMED_KEYS_MAX: usize = 16;
/// A guess leaves out so many bytes of the prefix that was seen, for the keys that are yet to come.
const GUESS_MARGIN_BYTES: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Tree<'a> {
    pub nodes: &'a Nodes,
    pub order: &'a Order,
}

impl<'a> Fences<'a> {
    #[inline]
    fn of_child(self, node: Node<'a>, ranks: Ranks, rank: usize) -> Self {
        Self {
            low: rank.checked_sub(1).map(|before| node.stored(ranks, before)).or(self.low),
            high: (rank < ranks.len()).then(|| node.stored(ranks, rank)).or(self.high),
        }
    }
}

/// What replaces a node that was full: `left`, and the child of `separator`.
struct Split<'a> {
    left: Node<'a>,
    separator: Item<'a>,
    /// That of `left`.
    skip: Skip,
}

fn probe_at(entry: Entry<'_>) -> LookupKey<'_> {
    LookupKey { key: entry.key, seq: entry.tag.seq() }
}

fn probe_past(entry: Entry<'_>) -> LookupKey<'_> {
    LookupKey { key: entry.key, seq: entry.tag.seq().previous() }
}

impl<'a> Tree<'a> {
    /// For a key that has the node's prefix.
    #[inline]
    fn head(self, key: &[u8], skip: Skip) -> u64 {
        if self.order.is_bytewise() { head(key, skip.bytes as usize) } else { 0 }
    }

    /// Keys before a guessed prefix all get the lowest head, and those after it the highest.
    #[inline(always)]
    fn head_in(self, node: Node<'a>, ranks: Ranks, key: &[u8]) -> u64 {
        let skip = node.skip();
        if skip.is_guess
            && let Some(model) = node.oldest(ranks)
        {
            let [own, prefix] =
                [key, model.entry().key].map(|key| key.get(..skip.bytes as usize).unwrap_or(key));
            match compare_bytes(own, prefix) {
                Ordering::Less => return 0,
                Ordering::Equal => {}
                Ordering::Greater => return u64::MAX,
            }
        }
        self.head(key, skip)
    }

    /// How many of a node's entries precede `lookup_key`.
    #[inline]
    fn rank(self, node: Node<'a>, ranks: Ranks, lookup_key: LookupKey<'_>) -> usize {
        self.rank_and_head(node, ranks, lookup_key).0
    }

    #[inline(always)]
    fn rank_and_head(
        self,
        node: Node<'a>,
        ranks: Ranks,
        lookup_key: LookupKey<'_>,
    ) -> (usize, u64) {
        let head = self.head_in(node, ranks, lookup_key.key);
        let (mut low, mut high) = node.count_heads(ranks, head);
        while low < high {
            let middle = low.midpoint(high);
            let entry = node.stored(ranks, middle).entry();
            if self.order.precedes(entry.key, entry.tag.seq(), lookup_key) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        (low, head)
    }

    /// The gap in a leaf where `lookup_key` falls, and the first entry after that leaf.
    fn locate(self, lookup_key: LookupKey<'_>) -> Option<(Place<'a>, Option<Stored<'a>>)> {
        let (mut node, mut next) = (self.nodes.root()?, None);
        loop {
            node.prefetch();
            let ranks = node.ranks();
            let rank = self.rank(node, ranks, lookup_key);
            let Some(child) = node.child(ranks, rank) else {
                return Some((Place { leaf: node, ranks, rank }, next));
            };
            // If the child split meanwhile, this may be its left half alone: look again.
            if node.ranks() == ranks {
                next = (rank < ranks.len()).then(|| node.stored(ranks, rank)).or(next);
                node = child;
            }
        }
    }

    /// About what part of the entries precede `lookup_key`. It takes siblings to be equally full.
    pub fn share_before(self, lookup_key: LookupKey<'_>) -> f64 {
        let (mut next, mut share, mut width) = (self.nodes.root(), 0.0, 1.0);
        while let Some(node) = next {
            let ranks = node.ranks();
            let rank = self.rank(node, ranks, lookup_key);
            next = node.child(ranks, rank);
            width /= (ranks.len() + usize::from(next.is_some())) as f64;
            share += width * rank as f64;
        }
        share
    }

    pub fn first_from(self, lookup_key: LookupKey<'_>) -> Option<Place<'a>> {
        let (place, next) = self.locate(lookup_key)?;
        if place.rank < place.ranks.len() {
            Some(place)
        } else {
            self.last_before(probe_past(next?.entry()))
        }
    }

    pub fn last_before(self, lookup_key: LookupKey<'_>) -> Option<Place<'a>> {
        let (place, _) = self.locate(lookup_key)?;
        Some(Place { rank: place.rank.checked_sub(1)?, ..place })
    }

    #[inline]
    pub fn next(self, place: Place<'a>) -> Option<Place<'a>> {
        if place.rank + 1 < place.ranks.len() {
            return Some(Place { rank: place.rank + 1, ..place });
        }
        self.first_from(probe_past(place.entry())).inspect(|next| next.prefetch_entries())
    }

    #[inline]
    pub fn previous(self, place: Place<'a>) -> Option<Place<'a>> {
        match place.rank.checked_sub(1) {
            Some(rank) => Some(Place { rank, ..place }),
            None => {
                self.last_before(probe_at(place.entry())).inspect(|next| next.prefetch_entries())
            }
        }
    }

    /// The leaf under the finger, if a new entry of `key` belongs in it and it has room.
    #[inline]
    pub fn fingered(self, allocator: &Allocator<'a>, key: &[u8]) -> Option<Node<'a>> {
        let (leaf, Fences { low, high }) = allocator.finger()?;
        // A new entry precedes every other of its key.
        let is_before = |fence: Stored<'_>| self.order.compare(fence.entry().key, key).is_lt();
        (leaf.ranks().len() < SLOTS && low.is_none_or(is_before) && !high.is_some_and(is_before))
            .then_some(leaf)
    }

    /// Puts the finger on the leaf of `key`, and starts to load that.
    #[inline]
    pub fn point_at(self, allocator: &mut Allocator<'a>, key: &[u8]) {
        let (Some(mut node), None) = (self.nodes.root(), self.fingered(allocator, key)) else {
            return;
        };
        let mut fences = Fences::default();
        for _ in 0..node.height() {
            let ranks = node.ranks();
            let rank = self.rank(node, ranks, LookupKey::before(key));
            fences = fences.of_child(node, ranks, rank);
            node = node.child(ranks, rank).unwrap_or(node);
            node.prefetch();
        }
        allocator.set_finger(node, fences);
    }

    /// Finds the leaves of `keys` and starts to load them. The searches take turns, so their cache
    /// misses overlap. Only for the writer.
    #[inline]
    pub fn warm(self, keys: &[&[u8]]) -> Option<[Node<'a>; WARMED_KEYS_MAX]> {
        let root = self.nodes.root()?;
        let mut nodes = [root; WARMED_KEYS_MAX];
        for _ in 0..root.height() {
            for (node, key) in nodes.iter_mut().zip(keys) {
                let ranks = node.ranks();
                *node = node
                    .child(ranks, self.rank(*node, ranks, LookupKey::before(key)))
                    .unwrap_or(*node);
                node.prefetch();
            }
        }
        Some(nodes)
    }

    /// Inserts an entry that is newer than all others, into the leaf that `warm` found for it.
    #[inline]
    pub fn insert_at(self, allocator: &mut Allocator<'a>, leaf: Node<'a>, stored: Stored<'a>) {
        // A full leaf needs a split, or has been replaced by one since `warm`. Both need the path from the root.
        if leaf.ranks().len() == SLOTS {
            self.insert_from_root(allocator, stored);
        } else {
            self.insert_into(allocator, leaf, stored);
        }
    }

    #[inline]
    fn insert_into(self, allocator: &mut Allocator<'a>, leaf: Node<'a>, stored: Stored<'a>) {
        let (rank, head) = self.rank_and_head(leaf, leaf.ranks(), probe_at(stored.entry()));
        allocator.insert(leaf, rank, Item { head, stored, child: None });
    }

    /// Inserts an entry that is newer than all others.
    #[inline]
    pub fn insert(self, allocator: &mut Allocator<'a>, stored: Stored<'a>) {
        match self.fingered(allocator, stored.entry().key) {
            Some(leaf) => self.insert_into(allocator, leaf, stored),
            None => self.insert_from_root(allocator, stored),
        }
    }

    fn insert_from_root(self, allocator: &mut Allocator<'a>, stored: Stored<'a>) {
        let (first_child, item, skip) = match self.nodes.root() {
            None => (None, Item { head: 0, stored, child: None }, Skip::default()),
            Some(root) => match self.insert_below(allocator, root, Fences::default(), stored) {
                Some(split) => (Some(split.left), split.separator, split.skip),
                None => return,
            },
        };
        let root = allocator.node(skip, first_child, &[self.with_head(item, skip)]);
        allocator.replace_root(root);
    }

    #[inline]
    fn with_head(self, item: Item<'a>, skip: Skip) -> Item<'a> {
        Item { head: self.head(item.stored.entry().key, skip), ..item }
    }

    fn insert_below(
        self,
        allocator: &mut Allocator<'a>,
        node: Node<'a>,
        fences: Fences<'a>,
        stored: Stored<'a>,
    ) -> Option<Split<'a>> {
        let ranks = node.ranks();
        let rank = self.rank(node, ranks, probe_at(stored.entry()));
        let (new_child, item) = match node.child(ranks, rank) {
            None => {
                allocator.set_finger(node, fences);
                (None, Item { head: 0, stored, child: None })
            }
            Some(child) => {
                let split = self.insert_below(
                    allocator,
                    child,
                    fences.of_child(node, ranks, rank),
                    stored,
                )?;
                (Some(split.left), split.separator)
            }
        };
        let item = Item { head: self.head_in(node, ranks, item.stored.entry().key), ..item };
        if ranks.len() == SLOTS {
            return Some(self.split(
                allocator,
                Place { leaf: node, ranks, rank },
                fences,
                new_child,
                item,
            ));
        }
        // The right half goes in first. Until the left one does, readers find the whole old child.
        allocator.insert(node, rank, item);
        if let Some(child) = new_child {
            allocator.replace_child(node, rank, child);
        }
        None
    }

    #[cold]
    fn split(
        self,
        allocator: &mut Allocator<'a>,
        at: Place<'a>,
        fences: Fences<'a>,
        new_child: Option<Node<'a>>,
        item: Item<'a>,
    ) -> Split<'a> {
        let Place { leaf: node, ranks, rank } = at;
        let mut items: [Item<'a>; SLOTS + 1] =
            std::array::from_fn(|index| match index.cmp(&rank) {
                Ordering::Less => node.item(ranks, index),
                Ordering::Equal => item,
                Ordering::Greater => node.item(ranks, index - 1),
            });
        let mut first_child = node.child(ranks, 0);
        *rank.checked_sub(1).map_or(&mut first_child, |before| &mut items[before].child) =
            new_child;

        // Keys that only ascend leave full nodes behind, not half-empty ones.
        let appending = rank == SLOTS && fences.high.is_none();
        let ends = [items[0].stored, items[SLOTS].stored];
        let (left, right) = items.split_at_mut(if appending { SLOTS } else { SLOTS.div_ceil(2) });
        let middle = right[0];
        let right = if first_child.is_some() { &mut right[1..] } else { right };
        let mut build = |fences, first_child, items: &mut [Item<'a>]| {
            let skip = self.refit_heads(node.skip(), (fences, ends), items);
            allocator.node(skip, first_child, items)
        };
        let left = build(Fences { high: Some(middle.stored), ..fences }, first_child, left);
        let right = build(Fences { low: Some(middle.stored), ..fences }, middle.child, right);
        if right.height() == 0 {
            allocator.set_finger(right, Fences { low: Some(middle.stored), ..fences });
        }
        Split { left, separator: Item { child: Some(right), ..middle }, skip: left.skip() }
    }

    /// Returns a new node's `skip`, and takes its heads anew if that differs from `old`. This reads every key, so
    /// heads that still differ well are kept. `ends` are the first and last entry of the node that is split.
    fn refit_heads(
        self,
        old: Skip,
        (fences, ends): (Fences<'a>, [Stored<'a>; 2]),
        items: &mut [Item<'a>],
    ) -> Skip {
        let shared =
            |[low, high]: [Stored<'a>; 2]| common_prefix_len(low.entry().key, high.entry().key);
        let is_crowded = || items.windows(2).any(|pair| pair[0].head >> 8 == pair[1].head >> 8);
        let skip = match (fences.low, fences.high) {
            _ if !self.order.is_bytewise() => return old,
            (Some(_), Some(_)) if !old.is_guess && !is_crowded() => return old,
            (Some(low), Some(high)) => Skip { bytes: shared([low, high]) as u32, is_guess: false },
            _ => {
                let bytes = shared(ends).saturating_sub(GUESS_MARGIN_BYTES) as u32;
                Skip { bytes, is_guess: bytes > 0 }
            }
        };
        if skip != old || old.is_guess {
            items.iter_mut().for_each(|item| *item = self.with_head(*item, skip));
        }
        skip
    }
}
