//! A table that every worker reads and few change.

use std::sync::PoisonError;

use crossbeam_utils::sync::ShardedLock;

/// Readers on different threads lock different shards. Closures keep the lock from being held across a wait.
#[derive(Default)]
pub(crate) struct ReadMostly<T>(ShardedLock<T>);

impl<T> ReadMostly<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    pub fn view<R>(&self, view: impl FnOnce(&T) -> R) -> R {
        view(&self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn edit<R>(&self, edit: impl FnOnce(&mut T) -> R) -> R {
        edit(&mut self.0.write().unwrap_or_else(PoisonError::into_inner))
    }
}
