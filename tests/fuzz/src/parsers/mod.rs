//! The fast targets, which call the readers of one file or message.
//!
//! Each gives whether the input was sound, by which its seeds are checked.

pub mod files;
pub mod leveldb;
pub mod message;
pub mod sealed;

/// The item that an input's first byte chooses with its low five bits.
fn choose<T: Copy>(items: &[T], choice: u8) -> T {
    items[usize::from(choice & 0x1F) % items.len()]
}
