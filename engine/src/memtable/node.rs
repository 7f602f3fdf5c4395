//! The nodes and entries of the memtable's tree, as they lie in the arena.
//!
//! This is `unsafe` because they point at each other. The invariant: a `Node<'a>` or `Stored<'a>`
//! points at initialised memory of an arena that outlives `'a`; after it is published, an entry
//! never changes and a node changes only through its atomics.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytes::Bytes;
use crossbeam_utils::CachePadded;

use super::arena::{ALIGNMENT, Arena, Lane};
use crate::encoding::entry::{Entry, Tag};
use crate::prefetch::prefetch;
use crate::sync::{AtomicPtr, AtomicU64};

pub(super) const SLOTS: usize = 15;
/// How much of each entry a walk loads ahead.
const WALKED_BYTES: usize = 192;

/// A value of this size that lies in an adopted batch is not copied.
pub(super) const SHARED_VALUE_BYTES_MIN: usize = 4 << 10;
/// Marks the length of such a value.
const IS_SHARED: u32 = 1 << 31;

/// The key's bytes follow it, and then the value's, or for a shared value a pointer to them.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct EntryHeader {
    /// The entry that was stored before this one.
    previous: *mut EntryHeader,
    tag: u64,
    key_len: u32,
    value_len: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Stored<'a>(NonNull<EntryHeader>, PhantomData<&'a [u8]>);

impl<'a> Stored<'a> {
    #[inline]
    pub fn previous(self) -> Option<Self> {
        // SAFETY: `Allocator::entry` wrote the header.
        NonNull::new(unsafe { self.0.read() }.previous).map(|entry| Self(entry, PhantomData))
    }

    #[inline]
    pub fn entry(self) -> Entry<'a> {
        // SAFETY: `Allocator::entry` wrote the header and that many bytes after it, or a pointer to as
        // many in a batch that the arena keeps.
        unsafe {
            let EntryHeader { tag, key_len, value_len, .. } = self.0.read();
            let key = self.0.add(1).cast::<u8>().as_ptr();
            let mut value = key.add(key_len as usize).cast_const();
            if value_len & IS_SHARED != 0 {
                value = value.cast::<*const u8>().read_unaligned();
            }
            Entry {
                key: slice::from_raw_parts(key, key_len as usize),
                tag: Tag(tag),
                value: slice::from_raw_parts(value, (value_len & !IS_SHARED) as usize),
            }
        }
    }
}

/// Which slots are in use and in what order: the count in the low four bits, then four bits for
/// the slot of each rank. Storing this one word publishes an insert.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ranks(u64);

impl Ranks {
    #[inline]
    pub fn len(self) -> usize {
        (self.0 & 15) as usize
    }

    #[inline]
    fn slot(self, rank: usize) -> usize {
        assert!(rank < self.len());
        self.slot_or_any(rank)
    }

    #[inline]
    fn slot_or_any(self, rank: usize) -> usize {
        (self.0 >> (4 * rank + 4) & 15) as usize
    }

    /// Gives the next free slot this rank.
    #[inline]
    fn inserted(self, rank: usize) -> Self {
        let shift = 4 * rank + 4;
        let below = self.0 & ((1 << shift) - 1);
        Self(((self.0 - below) << 4 | (self.len() as u64) << shift | below) + 1)
    }
}

/// The leading bytes of a node's keys that its heads leave out.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C, packed)]
pub(super) struct Skip {
    pub bytes: u32,
    /// Whether keys may come that begin otherwise than the node's first. If not, its fences share those bytes.
    pub is_guess: bool,
}

#[repr(C, align(64))]
struct Leaf {
    ranks: AtomicU64,
    skip: Skip,
    /// 0 for a leaf.
    height: u8,
    heads: [AtomicU64; SLOTS],
    entries: [AtomicPtr<EntryHeader>; SLOTS],
}

/// Its entries are separators: each is the first entry under the child of its slot.
#[repr(C)]
struct Inner {
    separators: Leaf,
    /// The first child, then one for each slot.
    children: [Link; SLOTS + 1],
}

const _: () = assert!(align_of::<Inner>() == ALIGNMENT && align_of::<Leaf>() == ALIGNMENT);

#[derive(Default)]
struct Link(AtomicPtr<Leaf>);

/// An entry with its head and, in an inner node, the child that begins with it.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub head: u64,
    pub stored: Stored<'a>,
    pub child: Option<Node<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Node<'a>(NonNull<Leaf>, PhantomData<&'a Leaf>);

impl<'a> Node<'a> {
    #[inline]
    fn follow(link: &'a Link) -> Option<Self> {
        NonNull::new(link.0.load(Acquire)).map(|node| Self(node, PhantomData))
    }

    #[inline]
    fn leaf(self) -> &'a Leaf {
        // SAFETY: the module's invariant.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn link(self, index: usize) -> Option<&'a Link> {
        // SAFETY: a node above the leaves was allocated as an `Inner`.
        (self.height() > 0).then(|| &unsafe { self.0.cast::<Inner>().as_ref() }.children[index])
    }

    #[inline]
    fn link_before(self, ranks: Ranks, rank: usize) -> Option<&'a Link> {
        self.link(rank.checked_sub(1).map_or(0, |before| ranks.slot(before) + 1))
    }

    #[inline]
    pub fn prefetch(self) {
        prefetch(self.0.addr().get(), size_of::<Inner>());
    }

    #[inline]
    pub fn height(self) -> u8 {
        self.leaf().height
    }

    #[inline]
    pub fn skip(self) -> Skip {
        self.leaf().skip
    }

    /// The entry that it was given first.
    #[inline]
    pub fn oldest(self, ranks: Ranks) -> Option<Stored<'a>> {
        let entry = (ranks.len() > 0).then(|| self.leaf().entries[0].load(Relaxed))?;
        NonNull::new(entry).map(|entry| Stored(entry, PhantomData))
    }

    #[inline]
    pub fn ranks(self) -> Ranks {
        Ranks(self.leaf().ranks.load(Acquire))
    }

    /// How many heads are below `head`, and how many are not above it.
    #[inline(always)]
    pub fn count_heads(self, ranks: Ranks, head: u64) -> (usize, usize) {
        let heads = &self.leaf().heads;
        let is_below = |rank: usize| {
            let found = heads[ranks.slot_or_any(rank)].load(Relaxed);
            usize::from((found < head) & (rank < ranks.len()))
        };
        // Two rounds of three probes, and no branch to mispredict.
        let from = 4 * (is_below(3) + is_below(7) + is_below(11));
        let below = from + is_below(from) + is_below(from + 1) + is_below(from + 2);
        let ties =
            (below..ranks.len()).take_while(|rank| heads[ranks.slot(*rank)].load(Relaxed) == head);
        (below, below + ties.count())
    }

    #[inline]
    pub fn stored(self, ranks: Ranks, rank: usize) -> Stored<'a> {
        let entry = self.leaf().entries[ranks.slot(rank)].load(Relaxed);
        Stored(NonNull::new(entry).expect("a ranked slot is filled"), PhantomData)
    }

    /// The child to the left of the separator of this rank; `None` in a leaf.
    #[inline]
    pub fn child(self, ranks: Ranks, rank: usize) -> Option<Self> {
        Self::follow(self.link_before(ranks, rank)?)
    }

    pub fn item(self, ranks: Ranks, rank: usize) -> Item<'a> {
        let head = self.leaf().heads[ranks.slot(rank)].load(Relaxed);
        Item { head, stored: self.stored(ranks, rank), child: self.child(ranks, rank + 1) }
    }
}

/// The part of a tree that every write changes. It is kept off the root's cache line, which readers share.
struct Writer {
    arena: parking_lot::Mutex<Arena>,
    newest: AtomicPtr<EntryHeader>,
    finger: StoredFinger,
}

/// The separators on either side of a node.
#[derive(Clone, Copy, Default)]
pub(super) struct Fences<'a> {
    pub low: Option<Stored<'a>>,
    pub high: Option<Stored<'a>>,
}

/// The leaf that the writer has last searched for, and its fences. Only the arena's holder uses it.
#[derive(Default)]
struct StoredFinger {
    leaf: std::sync::atomic::AtomicPtr<Leaf>,
    fences: [std::sync::atomic::AtomicPtr<EntryHeader>; 2],
}

/// The root of a tree and the arena that it lives in.
pub(super) struct Nodes {
    root: Link,
    writer: CachePadded<Writer>,
}

impl Nodes {
    pub fn new(arena: Arena) -> Self {
        Self {
            root: Link::default(),
            writer: CachePadded::new(Writer {
                arena: arena.into(),
                newest: AtomicPtr::default(),
                finger: StoredFinger::default(),
            }),
        }
    }

    pub fn newest(&self) -> Option<Stored<'_>> {
        NonNull::new(self.writer.newest.load(Acquire)).map(|entry| Stored(entry, PhantomData))
    }

    #[inline]
    pub fn root(&self) -> Option<Node<'_>> {
        Node::follow(&self.root)
    }

    /// The right to change the tree.
    #[inline]
    pub fn allocator(&self) -> Allocator<'_> {
        let Writer { arena, newest, finger } = &*self.writer;
        Allocator { root: &self.root, newest, finger, arena: arena.lock() }
    }
}

/// The writer's access to a tree. Every node and entry passed to it must come from the same `Nodes`.
pub(super) struct Allocator<'a> {
    root: &'a Link,
    newest: &'a AtomicPtr<EntryHeader>,
    finger: &'a StoredFinger,
    arena: parking_lot::MutexGuard<'a, Arena>,
}

impl<'a> Allocator<'a> {
    pub fn used_bytes(&self) -> usize {
        self.arena.used_bytes()
    }

    #[inline]
    pub fn finger(&self) -> Option<(Node<'a>, Fences<'a>)> {
        let leaf = Node(NonNull::new(self.finger.leaf.load(Relaxed))?, PhantomData);
        let [low, high] =
            self.finger.fences.each_ref().map(|fence| {
                NonNull::new(fence.load(Relaxed)).map(|entry| Stored(entry, PhantomData))
            });
        Some((leaf, Fences { low, high }))
    }

    #[inline]
    pub fn set_finger(&mut self, leaf: Node<'a>, Fences { low, high }: Fences<'a>) {
        self.finger.leaf.store(leaf.0.as_ptr(), Relaxed);
        for (place, fence) in self.finger.fences.iter().zip([low, high]) {
            let entry = fence.map_or(ptr::null_mut(), |stored| stored.0.as_ptr());
            prefetch(entry.addr(), 1);
            place.store(entry, Relaxed);
        }
    }

    pub fn adopt(&mut self, batch: Bytes) {
        self.arena.adopt(batch);
    }

    /// Where `value` lies in the last adopted batch, if it does and is large.
    #[inline]
    fn shared(&self, [front, value]: [&[u8]; 2]) -> Option<*const u8> {
        let batch = self
            .arena
            .adopted
            .last()
            .filter(|_| front.is_empty() && value.len() >= SHARED_VALUE_BYTES_MIN)?;
        let offset = value.as_ptr().addr().checked_sub(batch.as_ptr().addr())?;
        Some(batch.get(offset..)?.get(..value.len())?.as_ptr())
    }

    /// Stores an entry whose key and value each come in two parts.
    #[inline]
    pub fn entry(&mut self, key: [&[u8]; 2], tag: Tag, value: [&[u8]; 2]) -> Stored<'a> {
        let len = |[a, b]: [&[u8]; 2]| {
            i32::try_from(a.len() + b.len()).expect("entries are limited in size") as u32
        };
        let shared = self.shared(value);
        let header = EntryHeader {
            previous: self.newest.load(Relaxed),
            tag: tag.0,
            key_len: len(key),
            value_len: len(value) | shared.map_or(0, |_| IS_SHARED),
        };
        let (value, pointer_bytes) =
            shared.map_or((value, 0), |pointer| ([&[], &[]], size_of_val(&pointer)));
        let bytes = size_of::<EntryHeader>() + (len(key) + len(value)) as usize + pointer_bytes;
        let start = self.arena.allocate(Lane::Entries, bytes).cast::<EntryHeader>();
        // SAFETY: the memory is ours alone and has room for all of it; the header is packed.
        unsafe {
            start.write(header);
            let mut at = start.add(1).cast::<u8>().as_ptr();
            for part in [key[0], key[1], value[0], value[1]] {
                ptr::copy_nonoverlapping(part.as_ptr(), at, part.len());
                at = at.add(part.len());
            }
            if let Some(pointer) = shared {
                at.cast::<*const u8>().write_unaligned(pointer);
            }
        }
        self.newest.store(start.as_ptr(), Release);
        Stored(start, PhantomData)
    }

    /// A node of `items`, which are in order. It is inner if it has a first child.
    pub fn node(
        &mut self,
        skip: Skip,
        first_child: Option<Node<'a>>,
        items: &[Item<'a>],
    ) -> Node<'a> {
        let leaf = Leaf {
            ranks: AtomicU64::new(0),
            skip,
            height: first_child.map_or(0, |child| child.height() + 1),
            heads: Default::default(),
            entries: Default::default(),
        };
        let bytes = if leaf.height > 0 { size_of::<Inner>() } else { size_of::<Leaf>() };
        let start = self.arena.allocate(Lane::Nodes, bytes).cast::<Leaf>();
        // SAFETY: the memory is ours alone, of the right size, and aligned as the lane is.
        unsafe {
            if leaf.height > 0 {
                start.cast().write(Inner { separators: leaf, children: Default::default() });
            } else {
                start.write(leaf);
            }
        }
        let node = Node(start, PhantomData);
        if let Some(child) = first_child {
            self.replace_child(node, 0, child);
        }
        items.iter().enumerate().for_each(|(rank, item)| self.insert(node, rank, *item));
        node
    }

    /// Adds an item to a node that has a free slot.
    #[inline]
    pub fn insert(&mut self, node: Node<'a>, rank: usize, item: Item<'a>) {
        let (leaf, ranks) = (node.leaf(), node.ranks());
        leaf.heads[ranks.len()].store(item.head, Relaxed);
        leaf.entries[ranks.len()].store(item.stored.0.as_ptr(), Relaxed);
        if let (Some(link), Some(child)) = (node.link(ranks.len() + 1), item.child) {
            link.0.store(child.0.as_ptr(), Relaxed);
        }
        leaf.ranks.store(ranks.inserted(rank).0, Release);
    }

    pub fn replace_child(&mut self, node: Node<'a>, rank: usize, child: Node<'a>) {
        let link = node.link_before(node.ranks(), rank).expect("only inner nodes have children");
        link.0.store(child.0.as_ptr(), Release);
    }

    pub fn replace_root(&mut self, root: Node<'a>) {
        self.root.0.store(root.0.as_ptr(), Release);
    }
}

/// An entry's place in a leaf, as the leaf was when it was read.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub leaf: Node<'a>,
    pub ranks: Ranks,
    pub rank: usize,
}

impl<'a> Place<'a> {
    /// Starts to load the leaf's entries, so that a scan does not wait for a cache miss at each.
    pub fn prefetch_entries(self) {
        for rank in 0..self.ranks.len() {
            prefetch(self.leaf.stored(self.ranks, rank).0.addr().get(), WALKED_BYTES);
        }
    }

    #[inline]
    pub fn entry(self) -> Entry<'a> {
        self.leaf.stored(self.ranks, self.rank).entry()
    }
}

/// A place together with the owner of its tree, so that a cursor can outlive any borrow.
pub(super) struct OwnedPlace<T> {
    owner: std::sync::Arc<T>,
    place: Option<(Place<'static>, Entry<'static>)>,
}

// SAFETY: the pointers stand for shared references into `owner`, to atomics and frozen bytes.
unsafe impl<T: Send + Sync> Send for OwnedPlace<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for OwnedPlace<T> {}

impl<T> OwnedPlace<T> {
    pub fn new(owner: std::sync::Arc<T>) -> Self {
        Self { owner, place: None }
    }

    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        self.place.map(|(_, entry)| entry)
    }

    #[inline]
    pub fn go(&mut self, to: impl for<'a> FnOnce(&'a T, Option<Place<'a>>) -> Option<Place<'a>>) {
        let place =
            to(&self.owner, self.place.map(|(place, _)| place)).map(|place| (place, place.entry()));
        // SAFETY: `to` works for any lifetime, so its result borrows from the owner alone, which
        // is kept and never moves. It is only handed out again under a borrow of `self`.
        self.place = unsafe {
            std::mem::transmute::<
                Option<(Place<'_>, Entry<'_>)>,
                Option<(Place<'static>, Entry<'static>)>,
            >(place)
        };
    }
}
