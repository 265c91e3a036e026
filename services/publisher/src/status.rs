//! What the publisher tells operators.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use sapwood_chain::{BlockId, Chain, Report};
use sapwood_sdk::v1::{ChainStatus, Health, RoleStatus};

use crate::{ledger::MAX_WINDOW, metrics::Meters};

/// Unfinalized blocks are never forgotten or pruned, so this many are reported.
const STUCK_FINALITY: u64 = 8 * MAX_WINDOW;

/// The parts that report problems, each replacing its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Log,
    Upstreams,
    Record,
    Finality,
    Pruning,
    Execution,
}

pub(crate) struct Status {
    pub(crate) meters: Meters,
    /// `None` on a standby.
    leading: Mutex<Option<Leading>>,
}

#[derive(Default)]
struct Leading {
    published: Option<BlockId>,
    finalized: Option<BlockId>,
    problems: BTreeMap<Part, Vec<String>>,
}

impl Status {
    pub(crate) fn new(meters: Meters) -> Self {
        Self { meters, leading: Mutex::default() }
    }

    pub(crate) fn set_leading(&self, leading: bool) {
        self.meters.leading.set(leading.into());
        *self.leading.lock() = leading.then(Leading::default);
    }

    pub(crate) fn set_published(&self, chain: &Chain) {
        let height = |number| i64::try_from(number).unwrap_or(i64::MAX);
        self.meters.head.set(height(chain.tip().number));
        let finalized = chain.finalized().map_or(0, |block| block.number);
        self.meters.finalized.set(height(finalized));
        let stuck = chain.tip().number - finalized.max(chain.root().number) > STUCK_FINALITY;
        let problem = || format!("finality is stuck at block {finalized}; set a finality depth");
        self.set_problems(Part::Finality, stuck.then(problem));
        if let Some(leading) = &mut *self.leading.lock() {
            (leading.published, leading.finalized) = (Some(chain.tip().id()), chain.finalized());
        }
    }

    /// Replaces this part's problems. They are logged when their count grows, since their text
    /// can change with every block.
    pub(crate) fn set_problems(&self, part: Part, problems: impl IntoIterator<Item = String>) {
        let Some(leading) = &mut *self.leading.lock() else { return };
        let problems: Vec<_> = problems.into_iter().collect();
        let known = leading.problems.entry(part).or_default();
        if problems.len() > known.len() {
            for problem in problems.iter().filter(|problem| !known.contains(problem)) {
                tracing::warn!("{problem}");
            }
        }
        *known = problems;
    }

    pub(crate) fn report(&self, id: &str, status: &mut ChainStatus) {
        let leading = self.leading.lock();
        let standby = leading.is_none();
        status.roles.push(RoleStatus { role: crate::role::NAME.into(), id: id.into(), standby });
        let Some(leading) = &*leading else { return };
        if let Some(published) = leading.published {
            status.published = Some(published.into());
        }
        // Another role's is the confirmed watermark, which is the one that clients see.
        status.finalized = status.finalized.take().or(leading.finalized.map(Into::into));
        for problem in leading.problems.values().flatten() {
            status.problem(Health::Degraded, problem);
        }
    }
}
