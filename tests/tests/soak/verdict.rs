//! Holds a history against the nine guarantees. Each rule gives the cases that break it.

use std::time::Duration;

use sapwood_chain::BlockRef;
use sapwood_sdk::v1::{Health, Step};
use tokio::time::Instant;

use crate::{
    cluster::{FINAL_LAG, FINALITY, Role},
    faults::{Fault, NOTICE, Part, Vice},
    history::{History, Period, Read, Wanted},
};

/// `--check-timeout-ms`: no member that answers leaves the quorum sooner.
const PATIENCE: Duration = Duration::from_secs(2);
const CASES_SHOWN: usize = 3;

type Rule = fn(&History) -> Vec<String>;

pub(crate) fn judge(history: &History) -> Vec<String> {
    let kinds = |kind: fn(&Wanted) -> bool| history.reads.iter().any(|read| kind(&read.wanted));
    assert!(kinds(|w| matches!(w, Wanted::Heard(_))) && kinds(|w| matches!(w, Wanted::Written(_))));
    let rules: [(&str, Rule); 9] = [
        ("servable", servable),
        ("one block per answer", one_block),
        ("read your writes", read_your_writes),
        ("confirmed means quorum", quorum),
        ("ordered, exactly once", ordered),
        ("convergence", convergence),
        ("finality halts loudly", finality),
        ("chains are isolated", isolation),
        ("never silently stale", freshness),
    ];
    let breach = |((name, rule), number): (&(&str, Rule), u8)| {
        let cases = rule(history);
        let shown = cases.iter().take(CASES_SHOWN).map(|case| format!("\n    {case:.700}"));
        let (count, shown) = (cases.len(), shown.collect::<String>());
        (count > 0).then(|| format!("guarantee {number}, {name}, is broken {count} times:{shown}"))
    };
    rules.iter().zip(1..).filter_map(breach).collect()
}

impl History {
    fn faults_during<'a>(&'a self, read: &'a Read) -> impl Iterator<Item = Fault> + 'a {
        let overlaps =
            |period: &&Period| period.began <= read.answered && read.asked <= period.ended;
        self.periods.iter().filter(overlaps).map(|period| period.fault)
    }

    /// Whether the gateway that was asked was itself dead or stopped.
    pub(crate) fn was_struck(&self, read: &Read) -> bool {
        let part = Part::Role(Role::Gateway);
        let strikes = |fault| fault == Fault::Kill(part) || fault == Fault::Stop(part);
        read.gateway == 1 && self.faults_during(read).any(strikes)
    }

    fn stood(&self, block: BlockRef, at: Instant) -> bool {
        self.lives.get(&block.hash).is_some_and(|life| life.dropped.is_none_or(|then| then > at))
    }

    /// Whether the gateway said that it was not well, at some time from `from` to `to`.
    fn complained(&self, gateway: usize, from: Instant, to: Instant) -> bool {
        let samples = &self.healths[gateway];
        let since = samples[samples.partition_point(|sample| sample.0 < from)..].iter();
        since.take_while(|sample| sample.0 <= to).any(|sample| sample.1 != Health::Ok)
    }

    fn reads_where(&self, wrong: impl Fn(&Read) -> bool) -> Vec<String> {
        let describe = |read: &Read| {
            let (faults, took) =
                (self.faults_during(read).collect::<Vec<_>>(), read.answered - read.asked);
            let blocks =
                |blocks: &Vec<BlockRef>| blocks.iter().map(BlockRef::to_string).collect::<Vec<_>>();
            let (Read { gateway, wanted, .. }, outcome) = (read, read.outcome.as_ref().map(blocks));
            format!(
                "in {faults:?}, gateway {gateway} took {took:.0?} and gave {outcome:?} for {wanted:?}"
            )
        };
        self.reads.iter().filter(|read| wrong(read)).map(describe).collect()
    }

    fn failed(&self, read: &Read) -> bool {
        read.outcome.is_err()
            && !self.was_struck(read)
            && !matches!(read.wanted, Wanted::Heard(block) if !self.stood(block, read.answered))
    }
}

fn blocks(read: &Read) -> &[BlockRef] {
    read.outcome.as_deref().unwrap_or_default()
}

/// No read fails, whatever the fault, unless its gateway is down or its block has been dropped.
fn servable(history: &History) -> Vec<String> {
    history.reads_where(|read| history.failed(read))
}

fn one_block(history: &History) -> Vec<String> {
    let foreign = |block: &BlockRef| !history.lives.contains_key(&block.hash);
    let mixed = history.reads_where(|read| match (read.wanted, blocks(read)) {
        (_, blocks) if blocks.iter().any(foreign) => true,
        (Wanted::Heard(block), &[by_number, by_hash]) => {
            let stood = history.stood(block, read.answered);
            by_hash != block || by_number.number != block.number || stood && by_number != block
        }
        (_, blocks) => blocks.windows(2).any(|pair| pair[0] != pair[1]),
    });
    [mixed, history.mismatches.clone()].concat()
}

fn read_your_writes(history: &History) -> Vec<String> {
    let below = |read: &Read, seen: BlockRef| {
        history.stood(seen, read.answered) && blocks(read).iter().any(|b| b.number < seen.number)
    };
    // Across gateways it is promised only in a healthy cluster.
    let healthy = |read: &Read| {
        let (from, to) = (read.asked - PATIENCE, read.answered + PATIENCE);
        !history.was_struck(read) && !(0..2).any(|gateway| history.complained(gateway, from, to))
    };
    let mut cases = history.reads_where(|read| match read.wanted {
        Wanted::Written(block) => below(read, block) && (read.gateway == 0 || healthy(read)),
        Wanted::After(block) => below(read, block) && healthy(read),
        _ => false,
    });
    // The head goes back only in a reorg. Reads are in the order of their answers.
    for gateway in 0..2 {
        let heads = history.reads.iter().filter(|read| {
            read.gateway == gateway && matches!(read.wanted, Wanted::Latest) && read.outcome.is_ok()
        });
        let heads: Vec<_> = heads.collect();
        for read in &heads {
            let earlier =
                heads[..heads.partition_point(|other| other.answered < read.asked)].last();
            if let Some(seen) = earlier.map(|earlier| blocks(earlier)[0])
                && below(read, seen)
                && !history.was_struck(read)
            {
                cases.extend(history.reads_where(|other| std::ptr::eq(*read, other)));
            }
        }
    }
    cases
}

fn quorum(history: &History) -> Vec<String> {
    let withheld =
        |period: &&Period| matches!(period.fault, Fault::Backend(Vice::Lags | Vice::Forks));
    let events = history.events.iter().filter(|event| event.step == Step::New);
    let wrong = events.filter(|event| {
        let early = |period: &Period| {
            let born = history.lives[&event.block.hash].born;
            born > period.struck
                && event.block.number > period.height
                && event.at < period.struck + PATIENCE
        };
        !history.lives.contains_key(&event.block.hash)
            || history.periods.iter().filter(withheld).any(early)
    });
    wrong.map(|event| format!("{} was confirmed while a member lacked it", event.block)).collect()
}

fn ordered(history: &History) -> Vec<String> {
    let (mut chain, mut finals) = (history.canonical[..1].to_vec(), 1);
    for event in &history.events {
        let (block, tip) = (event.block, chain[chain.len() - 1]);
        match event.step {
            Step::New | Step::Undo if event.logs != [block.hash] => {
                return vec![format!("{event:?} has other logs than its block's")];
            }
            Step::New if block.parent() == Some(tip.id()) => chain.push(block),
            Step::Undo if block == tip && chain.len() > finals => drop(chain.pop()),
            Step::Final if chain.get(finals) == Some(&block) => finals += 1,
            step => return vec![format!("{step:?} {block} came at {tip}, with {finals} final")],
        }
    }
    let mut cases = history.refusals.clone();
    cases.extend((chain != history.canonical).then(|| "it ends on another branch".to_owned()));
    let open = (chain.len() - finals) as u64;
    cases
        .extend((open > FINALITY + FINAL_LAG).then(|| format!("{open} blocks never became final")));
    let mute =
        (0..2).filter(|gateway| history.events.iter().all(|event| event.gateway != *gateway));
    cases.extend(mute.map(|gateway| format!("gateway {gateway} never streamed")));
    cases
}

fn convergence(history: &History) -> Vec<String> {
    let wanted: Vec<_> = history.canonical[1..].iter().map(|block| block.hash).collect();
    let wrong = history.remains.iter().filter(|(_, hashes)| *hashes != wanted);
    let describe = |(name, hashes): &(String, Vec<_>)| {
        let same = hashes.iter().zip(&wanted).take_while(|(a, b)| a == b).count();
        format!("{name} differs from the source at block {}", same + 1)
    };
    wrong.map(describe).collect()
}

fn finality(history: &History) -> Vec<String> {
    let finals = history.events.iter().filter(|event| event.step == Step::Final);
    let early = finals.filter(|event| {
        let finalized = history.lives.get(&event.block.hash).and_then(|life| life.finalized);
        finalized.is_none_or(|then| then > event.at)
    });
    let quiet = history.halts.iter().filter(|halt| {
        let refusal = halt.refusal.as_deref().unwrap_or_default();
        halt.streamed_on || !halt.hashes.iter().all(|hash| refusal.contains(&hash.to_string()))
    });
    let early = early.map(|event| format!("{} was final before the source said so", event.block));
    early.chain(quiet.map(|halt| format!("{halt:?}"))).collect()
}

/// The second chain's halt fails no read of the first, and does not hold up its stream.
fn isolation(history: &History) -> Vec<String> {
    let halted = |read: &Read| history.faults_during(read).any(|f| f == Fault::ReorgBelowFinality);
    let mut cases = history.reads_where(|read| history.failed(read) && halted(read));
    let periods = history.periods.iter().filter(|period| period.fault == Fault::ReorgBelowFinality);
    let stalled = periods.filter(|period| {
        !history.events.iter().any(|event| (period.struck..period.lifted).contains(&event.at))
    });
    cases.extend(stalled.map(|_| "the stream stood still during the other's halt".to_owned()));
    cases
}

fn freshness(history: &History) -> Vec<String> {
    let mut cases = history.reads_where(|read| {
        let passed = blocks(read).iter().filter_map(|block| history.lives.get(&block.hash)?.passed);
        !matches!(read.wanted, Wanted::Heard(_))
            && !history.was_struck(read)
            && passed.into_iter().any(|then| then + NOTICE < read.asked)
    });
    let silent = history.periods.iter().filter(|period| {
        period.fault.stops_confirmation()
            && !(0..2).all(|gateway| history.complained(gateway, period.struck, period.lifted))
    });
    cases.extend(silent.map(|period| format!("a gateway said nothing of {:?}", period.fault)));
    cases
}
