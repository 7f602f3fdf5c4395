//! What a cursor should do, over a sorted list.

use ebbdb::{Cursor, Result};

use super::Order;
use crate::Pair;

/// One move of a cursor.
#[derive(Clone, Debug)]
pub enum Move {
    First,
    Last,
    Seek(Vec<u8>),
    Next,
    Prev,
}

impl Move {
    pub async fn make(&self, cursor: &mut Cursor) -> Result<bool> {
        match self {
            Self::First => cursor.seek_to_first().await,
            Self::Last => cursor.seek_to_last().await,
            Self::Seek(key) => cursor.seek(key).await,
            Self::Next => cursor.next().await,
            Self::Prev => cursor.prev().await,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Position {
    Fresh,
    BeforeStart,
    At(usize),
    PastEnd,
}

/// The expected state of a cursor.
#[derive(Clone, Debug)]
pub struct ModelCursor {
    order: Order,
    pairs: Vec<Pair>,
    position: Position,
}

impl ModelCursor {
    pub fn new(order: Order, pairs: Vec<Pair>) -> Self {
        Self { order, pairs, position: Position::Fresh }
    }

    /// Makes a move here and on `cursor`, and checks that both end on the same entry.
    pub async fn check(&mut self, cursor: &mut Cursor, step: &Move) {
        let from = self.position;
        let expected = self.make(step).map(|(key, value)| (key.as_slice(), value.as_slice()));
        let found = step.make(cursor).await.unwrap();
        assert_eq!(cursor.entry(), expected, "{step:?} from {from:?}");
        assert_eq!(found, expected.is_some(), "{step:?} from {from:?}");
    }

    fn make(&mut self, step: &Move) -> Option<&Pair> {
        use Position::{At, BeforeStart, Fresh, PastEnd};
        let len = self.pairs.len();
        let at_or_past = |index| if index < len { At(index) } else { PastEnd };
        let before = |index: usize| index.checked_sub(1).map_or(BeforeStart, At);
        self.position = match (step, self.position) {
            (Move::First, _) | (Move::Next, Fresh | BeforeStart) => at_or_past(0),
            (Move::Last, _) | (Move::Prev, Fresh | PastEnd) => before(len),
            (Move::Seek(target), _) => at_or_past(
                self.pairs.partition_point(|(key, _)| self.order.compare(key, target).is_lt()),
            ),
            (Move::Next, At(index)) => at_or_past(index + 1),
            (Move::Prev, At(index)) => before(index),
            (Move::Next, PastEnd) => PastEnd,
            (Move::Prev, BeforeStart) => BeforeStart,
        };
        match self.position {
            At(index) => self.pairs.get(index),
            _ => None,
        }
    }
}
