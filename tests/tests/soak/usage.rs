//! Watches each process's memory and descriptors.

use std::{collections::BTreeMap, fs};

use sapwood_tests::Sapwood;

/// A life of fewer faults than this is mostly the filling of caches, and is not judged.
const LONG_LIFE: usize = 80;
/// Fewer samples than this, as a leader or as a standby, have no medians worth comparing.
const LONG_TERM: usize = 12;

struct Sample {
    /// Its own resident memory, mapped files aside.
    mb: u64,
    descriptors: u64,
    standby: bool,
}

/// By role and process id.
#[derive(Default)]
pub(crate) struct Usage(BTreeMap<(String, u32), Vec<Sample>>);

impl Usage {
    pub(crate) async fn sample<'a>(
        &mut self,
        processes: impl Iterator<Item = (String, &'a Sapwood)>,
    ) {
        for (name, process) in processes {
            let folder = format!("/proc/{}/fd", process.pid());
            let sample = Sample {
                mb: process.memory_mb("RssAnon") as u64,
                descriptors: fs::read_dir(folder).unwrap().count() as u64,
                standby: process.status().await.roles.first().is_some_and(|role| role.standby),
            };
            self.0.entry((name, process.pid())).or_default().push(sample);
        }
    }

    pub(crate) fn judge(&self, is_long: bool) -> Vec<String> {
        let lives: Vec<_> = self.0.iter().filter(|(_, life)| life.len() >= LONG_LIFE).collect();
        let judged = lives.len();
        let mut breaches = Vec::new();
        if is_long && judged < 7 {
            breaches.push(format!(
                "only {judged} processes outlived {LONG_LIFE} faults: raise SOAK_SECONDS"
            ));
        }
        for ((name, _), life) in lives {
            breaches.extend(growth(name, life.iter().map(|sample| sample.mb).collect(), "MB", 4));
            // A leader has many more descriptors than a standby, and the two change places.
            for (standby, unit) in [(false, "descriptors"), (true, "descriptors as a standby")] {
                let term = life.iter().filter(|sample| sample.standby == standby);
                let counts: Vec<_> = term.map(|sample| sample.descriptors).collect();
                if counts.len() >= LONG_TERM {
                    breaches.extend(growth(name, counts, unit, 16));
                }
            }
        }
        breaches
    }
}

/// Prints each quarter's median, and holds the last against the second.
fn growth(name: &str, mut values: Vec<u64>, unit: &str, slack: u64) -> Option<String> {
    let count = values.len();
    let quarters = [0, 1, 2, 3].map(|index| {
        let quarter = &mut values[count * index / 4..count * (index + 1) / 4];
        *quarter.select_nth_unstable(quarter.len() / 2).1
    });
    println!("{name}: {quarters:?} {unit}");
    let grows = quarters[3] > quarters[1] * 9 / 8 + slack;
    grows.then(|| format!("{name} keeps growing: {quarters:?} {unit}"))
}
