//! What must hold of each of Sapwood's own parsers, for any input. Each function says whether its
//! input was accepted, and has a target and a folder of seeds of the same name.

use std::fmt::Debug;

use sapwood_evm::StateDiff;
pub use sapwood_gateway::fuzzing::{cursor, request};
use sapwood_mesh::{
    BlockValidation, Execution,
    codec::{self, Encoding},
};
use sapwood_sdk::v1;

/// A diff has one encoding, so what is read is written back byte for byte.
pub fn state_diff(input: &[u8]) -> bool {
    StateDiff::from_rlp(input).inspect(|diff| assert_eq!(diff.to_rlp(), input)).is_ok()
}

/// The logs' notifications, the registry's entries and the small objects, both packed and plain.
pub fn record(input: &[u8]) -> bool {
    let packed = codec::gzip(input, usize::MAX).expect("no limit");
    let checks = [
        survives::<v1::PublishedRecord>,
        survives::<v1::ConfirmedRecord>,
        survives::<v1::HeadRecord>,
        survives::<v1::NodeRecord>,
        survives::<v1::HaltRecord>,
        survives::<v1::RoutingRecord>,
        survives::<v1::Header>,
        survives::<v1::BlockLogs>,
        survives::<BlockValidation>,
        survives::<Execution>,
    ];
    checks.iter().filter(|check| check(input) | check(&packed)).count() > 0
}

/// A refusal names the kind of record. What is read means the same once it is written again.
fn survives<T: Encoding + PartialEq + Debug>(stored: &[u8]) -> bool {
    let read = codec::decode::<T>(stored);
    let record = read.inspect_err(|error| assert!(error.to_string().contains(T::NAME), "{error}"));
    let again = |record: &T| codec::decode::<T>(&codec::encode(record)?);
    record.inspect(|record| assert_eq!(again(record).expect("a round trip"), *record)).is_ok()
}

/// The manifest of a snapshot, or of a segment.
pub fn manifest(input: &[u8]) -> bool {
    sapwood_node::snapshot::fuzz_manifest(input) | sapwood_indexer::fuzz_manifest(input)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    fn mutate(name: &str, check: fn(&[u8]) -> bool) {
        let (mut rng, mut refused) = (ChaCha8Rng::seed_from_u64(1), 0);
        let seeds = fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let mut seeds: Vec<_> = seeds.map(|entry| entry.unwrap().path()).collect();
        seeds.sort();
        for path in seeds {
            let seed = fs::read(&path).unwrap();
            assert!(check(&seed), "{path:?} is refused");
            for _ in 0..200 {
                let mut input = seed.clone();
                let (at, from) = (rng.random_range(0..seed.len()), rng.random_range(0..seed.len()));
                match rng.random_range(0..4) {
                    0 => input[at] = rng.random(),
                    1 => input[at] = seed[from],
                    2 => drop(input.drain(at..at.max(from))),
                    _ => drop(input.splice(at..at, seed[from..].iter().copied().take(12))),
                }
                refused += usize::from(!check(&input));
            }
        }
        assert!(refused > 0, "{name} refused nothing");
    }

    #[test]
    fn each_seed_is_accepted_and_its_mutations_break_no_rule() {
        mutate("request", super::request);
        mutate("cursor", super::cursor);
        mutate("state_diff", super::state_diff);
        mutate("record", super::record);
        mutate("manifest", super::manifest);
    }
}
