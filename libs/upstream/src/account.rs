//! What this process asks of each node, whichever role asks: the counts, and the budget.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{Allowance, Endpoint, TransportError};

static ACCOUNTS: Mutex<BTreeMap<String, Arc<Account>>> = Mutex::new(BTreeMap::new());
static BUDGETS: Mutex<Vec<(String, u32)>> = Mutex::new(Vec::new());

/// Why a call is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A client made it.
    Client,
    /// A client's call failed elsewhere.
    Failover,
    /// A client's call is slow elsewhere.
    Hedge,
    /// A query node fetches state.
    Warm,
    /// A gateway finds out what the node holds.
    Probe,
    /// The publisher follows or executes the chain.
    Publish,
    /// The checker waits for a block.
    Confirm,
    /// The indexer reads history.
    Index,
}

const LARGEST_DEBT: std::time::Duration = std::time::Duration::from_secs(2);
const CAUSES: [&str; 8] =
    ["client", "failover", "hedge", "warm", "probe", "publish", "confirm", "index"];

#[derive(Default)]
pub(crate) struct Account {
    host: String,
    /// Calls a second; zero is no limit.
    budget: AtomicU32,
    allowance: Allowance,
    calls: Mutex<HashMap<Box<str>, [u64; CAUSES.len()]>>,
}

impl Account {
    pub(crate) fn of(endpoint: &Endpoint) -> Arc<Self> {
        let mut accounts = ACCOUNTS.lock();
        let open = || Arc::new(Self { host: endpoint.host().to_owned(), ..Self::default() });
        let account = accounts.entry(endpoint.id().to_owned()).or_insert_with(open);
        account.find_budget(endpoint.id());
        account.clone()
    }

    fn find_budget(&self, id: &str) {
        let budgets = BUDGETS.lock();
        let named = |name: &str| budgets.iter().find(|(known, _)| known == name).map(|b| b.1);
        self.budget.store(named(id).or(named(&self.host)).unwrap_or(0), Relaxed);
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.budget.load(Relaxed) > 0
    }

    /// Following the chain comes first: it is never refused, and clients get what it leaves.
    pub(crate) fn charge(&self, method: &str, cause: Cause) -> Result<(), TransportError> {
        let spent = |wait| TransportError::Status { status: 429, retry_after: Some(wait) };
        match (self.budget.load(Relaxed), cause) {
            (0, _) => {}
            (rate, Cause::Probe | Cause::Publish | Cause::Confirm) => {
                if self.allowance.take(rate).is_err_and(|wait| wait < LARGEST_DEBT) {
                    self.allowance.overdraw(1, rate);
                }
            }
            (rate, _) => self.allowance.take(rate).map_err(spent)?,
        }
        let mut calls = self.calls.lock();
        match calls.get_mut(method) {
            Some(counts) => counts[cause as usize] += 1,
            None => calls.entry(method.into()).or_default()[cause as usize] += 1,
        }
        Ok(())
    }
}

/// Sets the calls a second that nodes may be sent, each named by its id or its host.
pub fn set_budgets(budgets: Vec<(String, u32)>) {
    *BUDGETS.lock() = budgets;
    ACCOUNTS.lock().iter().for_each(|(id, account)| account.find_budget(id));
}

/// Gives each count of calls so far, with its node, method and cause.
pub fn each_count(mut visit: impl FnMut(&str, &str, &'static str, u64)) {
    for (id, account) in ACCOUNTS.lock().iter() {
        for (method, counts) in account.calls.lock().iter() {
            let counts = CAUSES.into_iter().zip(*counts).filter(|(_, count)| *count > 0);
            counts.for_each(|(cause, count)| visit(id, method, cause, count));
        }
    }
}
