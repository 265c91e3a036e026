//! A cache, bounded in bytes, that loads each missing value once for all who want it.

use std::{hash::Hash, sync::Arc, time::Duration};

use foldhash::HashMap;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

use super::sources::Miss;

/// Subscribers pass a block within moments of each other, and seldom come back to it.
const IDLE: Duration = Duration::from_secs(120);

type Load<V> = Shared<BoxFuture<'static, Result<V, Miss>>>;

pub(super) struct Cache<K, V> {
    values: moka::sync::Cache<K, V>,
    loads: Arc<Mutex<HashMap<K, Load<V>>>>,
}

impl<K, V> Cache<K, V>
where
    K: Copy + Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub(super) fn new(bytes: u64, size: fn(&V) -> usize) -> Self {
        let values = moka::sync::Cache::builder()
            .max_capacity(bytes)
            .time_to_idle(IDLE)
            .weigher(move |_, value| size(value).try_into().unwrap_or(u32::MAX))
            // The newest block is the one most wanted, though it has never been asked for.
            .eviction_policy(EvictionPolicy::lru())
            .build();
        Self { values, loads: Arc::default() }
    }

    pub(super) fn insert(&self, key: K, value: V) {
        self.values.insert(key, value);
    }

    /// A load runs as its own task: a subscriber that stops reading must not hold up the others.
    pub(super) async fn get<F>(&self, key: K, load: impl FnOnce() -> F) -> Result<V, Miss>
    where
        F: Future<Output = Result<V, Miss>> + Send + 'static,
    {
        if let Some(value) = self.values.get(&key) {
            return Ok(value);
        }
        let start = || {
            let (values, loads, load) = (self.values.clone(), self.loads.clone(), load());
            let task = tokio::spawn(async move {
                let outcome = load.await;
                if let Ok(value) = &outcome {
                    values.insert(key, value.clone());
                }
                loads.lock().remove(&key);
                outcome
            });
            task.map(|joined| joined.unwrap_or(Err(Miss::ForNow))).boxed().shared()
        };
        let load = self.loads.lock().entry(key).or_insert_with(start).clone();
        load.await
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use futures::poll;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_reader_that_stalls_does_not_hold_up_the_next() {
        let cache = Cache::<u8, u8>::new(100, |_| 1);
        let (finish, finished) = oneshot::channel();
        let mut stalled = Box::pin(cache.get(1, || async { finished.await.unwrap() }));
        assert!(poll!(&mut stalled).is_pending());
        finish.send(Ok(7)).unwrap();
        assert_eq!(cache.get(1, || ready(Ok(8))).await, Ok(7));
    }

    #[tokio::test]
    async fn a_failure_is_not_kept() {
        let cache = Cache::<u8, u8>::new(100, |_| 1);
        assert_eq!(cache.get(1, || ready(Err(Miss::ForNow))).await, Err(Miss::ForNow));
        assert_eq!(cache.get(1, || ready(Ok(8))).await, Ok(8));
    }
}
