//! A cluster under load and a seeded schedule of faults. Clients record all that they see, and the
//! record is then held against the source chain, guarantee by guarantee.
//!
//! `SOAK_SECONDS` repeats the whole list of faults for that long; without it a short list runs once.
//! `SOAK_SEED` orders them, and `SOAK_ONLY` keeps those whose name holds that text.
//! `SOAK_BLOCK_MS` is the time between the first chain's blocks.

mod clients;
mod cluster;
mod executed;
mod faults;
mod history;
mod usage;
mod verdict;

use std::{env, sync::Arc, time::Duration};

use cluster::Cluster;
use executed::Executed;
use faults::Fault;
use history::Recorder;
use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use sapwood_tests::Anvil;
use tokio::time::Instant;

fn number(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

fn block_time() -> Duration {
    Duration::from_millis(number("SOAK_BLOCK_MS").unwrap_or(300))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_nine_guarantees_hold_under_faults() {
    faults::survive_full_disks();
    let (length, seed) = (number("SOAK_SECONDS"), number("SOAK_SEED").unwrap_or(1));
    let (mut rng, only) = (ChaCha8Rng::seed_from_u64(seed), env::var("SOAK_ONLY").ok());
    let mut faults =
        if length.or(only.as_ref().map(|_| 0)).is_some() { Fault::all() } else { Fault::few() };
    faults.retain(|fault| only.as_ref().is_none_or(|text| format!("{fault:?}").contains(text)));
    assert!(!faults.is_empty(), "no fault has that name");

    let (mut cluster, anvil) = tokio::join!(Cluster::start(), Anvil::start_with(&executed::ANVIL));
    let anvil = anvil.one_at_a_time().await;
    let mut executed = Executed::start(&cluster, &anvil, seed).await;
    let recorder = Arc::new(Recorder::new(cluster.source.clone()));
    let mut clients = clients::start(&cluster, &recorder, seed);
    let (mut usage, end) =
        (usage::Usage::default(), Instant::now() + Duration::from_secs(length.unwrap_or(0)));
    'rounds: loop {
        faults.shuffle(&mut rng);
        for fault in &faults {
            faults::deal(fault, &mut cluster, &mut executed, &recorder, &mut rng).await;
            usage.sample(cluster.processes().chain(executed.processes())).await;
            assert!(clients.try_join_next().is_none(), "a client has failed");
            if length.is_some() && Instant::now() > end {
                break 'rounds;
            }
        }
        if length.is_none() {
            break;
        }
    }
    clients::finish(&cluster, &recorder).await;
    clients.shutdown().await;

    let history = recorder.take();
    println!("seed {seed}: {}", history.summary());
    let mut breaches = verdict::judge(&history);
    breaches.append(&mut executed.failures);
    breaches.extend(usage.judge(length >= Some(1800)));
    assert!(breaches.is_empty(), "\n{}", breaches.join("\n"));
}
