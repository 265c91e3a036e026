//! In version mode, makes the topic that all versions share follow this version's confirmed chain,
//! for as long as this is the chosen version. Taking over and keeping up are the same alignment.

use std::convert::Infallible;

use sapwood_chain::{BlockRef, parse_hash};
use sapwood_mesh::{Election, Leadership, Log, Result, codec};
use sapwood_sdk::v1::{self, ConfirmedRecord};
use tokio::time::sleep;

use crate::{
    role::{Context, RETRY},
    store::View,
};

/// How much of the shared topic's chain is remembered, which bounds the fork that can be undone.
const WINDOW: usize = 4096;

pub(crate) async fn run(context: &Context) -> Infallible {
    let mesh = &context.mesh;
    let Some((log, election)) = mesh.singleton.as_ref().zip(Election::singleton(&mesh.directory))
    else {
        return std::future::pending().await;
    };
    loop {
        let lock = election.campaign().await;
        tracing::info!("this version now writes {}", log.name());
        while !lock.is_lost() {
            tokio::select! {
                biased;
                () = lock.lost() => {}
                Err(error) = write(context, &**log, &lock) => {
                    tracing::warn!("cannot write {}: {error}", log.name());
                    sleep(RETRY * 4).await;
                }
            }
        }
    }
}

async fn write(context: &Context, log: &dyn Log, lock: &Leadership) -> Result<Infallible> {
    let mut writer = lock.writer(log).await?;
    let (mut shared, mut stored) = (Shared::default(), context.stored.subscribe());
    let tail = log.tail(WINDOW).await?;
    log.decode(&tail.records).iter().for_each(|record| shared.fold(record));
    loop {
        let records = shared.align(&context.blocks.view()?, context.mesh.chain.id)?;
        if records.is_empty() {
            // It cannot fail: the context holds the sender.
            let _ = stored.changed().await;
            continue;
        }
        writer.append(records.iter().map(codec::encode).collect::<Result<_>>()?).await?;
        records.iter().for_each(|record| shared.fold(record));
    }
}

/// The end of the shared topic's chain, ascending.
#[derive(Default)]
pub(crate) struct Shared(std::collections::VecDeque<v1::BlockRef>);

impl Shared {
    pub(crate) fn fold(&mut self, record: &ConfirmedRecord) {
        let Some(block) = &record.block else { return };
        let at = self.0.partition_point(|held| held.number < block.number);
        if !record.is_fork || self.0.get(at).is_some_and(|held| held.hash == block.hash) {
            self.0.truncate(at);
        }
        if !record.is_fork {
            self.0.push_back(block.clone());
        }
        self.0.drain(..self.0.len().saturating_sub(WINDOW));
    }

    /// The next records that bring it to the store's head. None while it is ahead of that.
    pub(crate) fn align(&self, store: &View<'_>, chain_id: u64) -> Result<Vec<ConfirmedRecord>> {
        let (Some(latest), position) = (store.latest()?, store.position()?) else {
            return Ok(Vec::new());
        };
        let record = |block, is_fork, finalized| ConfirmedRecord {
            chain_id,
            block: Some(block),
            is_fork,
            finalized,
            epoch: position.epoch,
        };
        let (mut records, mut from) = (Vec::new(), latest.block.number);
        for block in self.0.iter().rev() {
            let known = parse_hash(&block.hash).map_or(Ok(None), |hash| store.find(hash))?;
            if known.is_none() && block.number > latest.block.number {
                return Ok(Vec::new());
            }
            from = block.number + 1;
            let rival = known.map_or(store.at(block.number)?.is_some(), |known| known.is_fork);
            if !rival {
                break;
            }
            from = block.number;
            records.push(record(block.clone(), true, None));
        }
        let mut blocks: Vec<BlockRef> = Vec::new();
        for number in from..=latest.block.number {
            match store.at(number)? {
                Some(stored) => blocks.push(stored.block),
                None if number == from => {
                    tracing::warn!("this version began after block {from}: the topic has a gap");
                }
                None => {}
            }
            if blocks.len() == WINDOW {
                break;
            }
        }
        records.extend(blocks.into_iter().map(|block| {
            let finalized = position.finalized.filter(|id| id.number <= block.number);
            record(block.into(), false, finalized.map(Into::into))
        }));
        Ok(records)
    }
}
