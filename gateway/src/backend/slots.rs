//! Limits the calls that one backend is given at a time, and keeps their queue from standing.
//!
//! A burst waits its turn. But once a call has waited out its patience, the backend is overloaded,
//! and a queue would only delay every answer until none came in time. So all who wait are refused,
//! and so is each later call that gets no slot promptly, until the refusals stop or half the slots
//! are free.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

/// The longest wait during an overload.
const PROMPT: Duration = Duration::from_millis(100);
/// An overload ends this long after its last refusal.
const CALM: Duration = Duration::from_secs(1);

/// How long a call will queue.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// A wait this long shows that the backend is overloaded.
    pub(crate) overload: Duration,
    /// What the call's own time limit allows.
    pub(crate) own: Duration,
    /// It waits on through an overload, unless too many do.
    pub(crate) precious: bool,
}

pub(crate) struct Slots {
    free: Semaphore,
    /// The places for precious calls. They are few, so that a flood of those leaves room for reads.
    spared: Semaphore,
    count: usize,
    born: Instant,
    /// In milliseconds since it was born.
    overloaded_until: AtomicU64,
}

impl Slots {
    pub(super) fn new(count: usize) -> Self {
        Self {
            free: Semaphore::new(count),
            spared: Semaphore::new(count.div_ceil(8)),
            count,
            born: Instant::now(),
            overloaded_until: 0.into(),
        }
    }

    pub(crate) fn is_overloaded(&self) -> bool {
        (self.born.elapsed().as_millis() as u64) < self.overloaded_until.load(Relaxed)
    }

    /// Waits for as long as it takes.
    pub(crate) async fn take(&self) -> Option<SemaphorePermit<'_>> {
        self.free.acquire().await.ok()
    }

    /// `None` when the call is shed.
    pub(crate) async fn take_within(
        &self,
        patience: impl FnOnce() -> Patience,
    ) -> Option<SemaphorePermit<'_>> {
        if self.overloaded_until.load(Relaxed) > 0 && self.free.available_permits() * 2 > self.count
        {
            self.overloaded_until.store(0, Relaxed);
        }
        match self.free.try_acquire() {
            Ok(slot) => Some(slot),
            // Boxed, so that a call which does not wait does not pay for its size.
            Err(_) => Box::pin(self.queue(patience())).await,
        }
    }

    async fn queue(&self, patience: Patience) -> Option<SemaphorePermit<'_>> {
        let Patience { overload, own, precious } = patience;
        let spared = precious.then(|| self.spared.try_acquire().ok()).flatten();
        let (began, mut turn) = (Instant::now(), std::pin::pin!(self.take()));
        loop {
            if let Ok(slot) = timeout(PROMPT.min(overload).min(own), &mut turn).await {
                return slot;
            }
            if began.elapsed() >= overload || spared.is_none() && self.is_overloaded() {
                self.overloaded_until
                    .store((self.born.elapsed() + CALM).as_millis() as u64, Relaxed);
                return None;
            }
            if began.elapsed() >= own {
                return None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    const WAIT: Duration = Duration::from_secs(5);
    const PLAIN: Patience = Patience { overload: WAIT, own: WAIT, precious: false };

    /// One slot serves ten calls a second. Gives each call's wait, and whether it got the slot.
    async fn offer(slots: &Slots, calls: u64, apart_ms: u64) -> Vec<(Duration, bool)> {
        join_all((0..calls).map(async |serial| {
            sleep(Duration::from_millis(serial * apart_ms)).await;
            let began = Instant::now();
            let slot = slots.take_within(|| PLAIN).await;
            let waited = began.elapsed();
            if slot.is_some() {
                sleep(Duration::from_millis(100)).await;
            }
            (waited, slot.is_some())
        }))
        .await
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_waits_but_an_overload_is_shed_promptly_and_keeps_the_backend_busy() {
        let slots = Slots::new(1);
        assert!(offer(&slots, 45, 0).await.iter().all(|call| call.1));

        let last_ten_seconds = &offer(&slots, 2000, 10).await[1000..];
        assert!(last_ten_seconds.iter().all(|call| call.0 <= PROMPT));
        assert!(last_ten_seconds.iter().filter(|call| call.1).count() >= 99);
        assert!(slots.is_overloaded());

        let burst = offer(&slots, 45, 0).await;
        assert!(burst[0].0.is_zero() && burst.iter().all(|call| call.1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_precious_calls_outwait_an_overload() {
        let slots = Slots::new(1);
        let held = slots.take().await;
        assert!(slots.take_within(|| PLAIN).await.is_none());
        let release = async {
            sleep(5 * PROMPT).await;
            drop(held);
        };
        let call =
            async |precious| slots.take_within(|| Patience { precious, ..PLAIN }).await.is_some();
        let (served, ()) = tokio::join!(join_all([false, true, true].map(call)), release);
        assert_eq!(served, [false, true, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_with_a_short_time_limit_gives_up_alone() {
        let slots = Slots::new(1);
        let _held = slots.take().await;
        assert!(slots.take_within(|| Patience { own: 2 * PROMPT, ..PLAIN }).await.is_none());
        assert!(!slots.is_overloaded());
    }
}
