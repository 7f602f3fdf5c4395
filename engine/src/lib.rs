//! ebbdb
