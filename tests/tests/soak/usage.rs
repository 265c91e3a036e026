//! Watches each process's memory and descriptors.

use std::{collections::BTreeMap, fs};

use sapwood_tests::Sapwood;

/// A life of fewer faults than this is mostly the filling of caches, and is not judged.
const LONG_LIFE: usize = 80;

/// By role and process id: its own resident MB, mapped files aside, and its descriptors.
#[derive(Default)]
pub(crate) struct Usage(BTreeMap<(String, u32), Vec<[u64; 2]>>);

impl Usage {
    pub(crate) fn sample<'a>(&mut self, processes: impl Iterator<Item = (String, &'a Sapwood)>) {
        for (name, process) in processes {
            let files = fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap().count();
            let sample = [process.memory_mb("RssAnon") as u64, files as u64];
            self.0.entry((name, process.pid())).or_default().push(sample);
        }
    }

    /// Prints each long life's median in each quarter, and holds the last against the first half.
    pub(crate) fn judge(&self, is_long: bool) -> Vec<String> {
        let judged = self.0.values().filter(|life| life.len() >= LONG_LIFE).count();
        assert!(!is_long || judged >= 7, "only {judged} processes lived long enough to be judged");
        let mut breaches = Vec::new();
        for ((name, _), samples) in self.0.iter().filter(|(_, life)| life.len() >= LONG_LIFE) {
            for (column, (unit, slack)) in [("MB", 4), ("descriptors", 16)].into_iter().enumerate()
            {
                let median = |quarter: &[[u64; 2]]| {
                    let mut values: Vec<_> = quarter.iter().map(|sample| sample[column]).collect();
                    values.sort_unstable();
                    values[values.len() / 2]
                };
                let quarters: Vec<_> =
                    samples.chunks(samples.len().div_ceil(4)).map(median).collect();
                println!("{name}: {quarters:?} {unit}");
                // A leader has many more descriptors than a standby, and the two change places.
                let early = samples[..samples.len() / 2].iter().map(|sample| sample[column]);
                let base = if unit == "MB" { quarters[1] } else { early.max().unwrap() };
                if quarters[3] > base * 9 / 8 + slack {
                    breaches.push(format!("{name} keeps growing: {quarters:?} {unit}"));
                }
            }
        }
        breaches
    }
}
