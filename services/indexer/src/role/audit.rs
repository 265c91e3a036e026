//! Compares a view of balances with the token's own `balanceOf`, a few holders at a time.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alloy_primitives::{Address, B256, Bytes};
use anyhow::Result;
use sapwood_chain::BlockId;
use sapwood_upstream::{ErrorKind, QueryError};
use serde_json::json;

use super::Role;
use crate::{
    View,
    index::{Audit, Scan, State},
    view::{Kind, Sum},
};

const INTERVAL: Duration = Duration::from_secs(15);
/// Each round takes this many of the largest holders, and as many of all holders in turn.
const HOLDERS: usize = 8;
const BALANCE_OF: &str = "0x70a08231";

impl Role {
    pub(super) async fn audit(&self, view: &View, job: &str) -> Result<()> {
        let (mut states, mut turn, mut audited) =
            (self.index.0.state.subscribe(), Vec::new(), None);
        loop {
            // With no new block, only holders that have not had their turn are worth a round.
            let due = |state: &Option<Arc<State>>| {
                let block = state.as_ref().and_then(|state| state.view_block(view));
                block.is_some() && (block != audited || !turn.is_empty())
            };
            drop(states.wait_for(due).await?);
            audited = self.audit_round(view, &mut turn).await?;
            self.working(job);
            if audited.is_some() {
                tokio::time::sleep(INTERVAL).await;
            }
        }
    }

    /// Records a verdict, and returns the block that it is for.
    async fn audit_round(&self, view: &View, turn: &mut Vec<u8>) -> Result<Option<BlockId>> {
        let scan = |largest_first, after, limit| Scan {
            prefix: view.prefix(),
            largest_first,
            after,
            limit,
        };
        let before = self.index.state()?.views.get(&view.id).map(|held| held.audit.clone());
        let mut scans = vec![
            scan(false, turn.clone(), HOLDERS),
            scan(true, Vec::new(), HOLDERS),
            // A balance below zero is certainly wrong.
            Scan::negative(view),
        ];
        let suspect = match &before {
            Some(Audit::Failed { holder, .. }) => Some(*holder),
            _ => None,
        };
        if let Some(holder) = suspect {
            let mut own = scan(false, Vec::new(), 1);
            own.prefix.extend_from_slice(holder.into_word().as_slice());
            scans.push(own);
        }
        let (state, pages) = self.index.scan(scans).await?;
        let Some(block) = state.view_block(view) else { return Ok(None) };
        let rows = pages.iter().flat_map(|page| &page.rows);
        let mut holders: BTreeMap<_, _> =
            rows.map(|(key, value)| (Address::from_word(key[0].into()), *value)).collect();
        let suspect = suspect.map(|holder| (holder, holders.remove(&holder).unwrap_or_default()));

        let mut verdict = Audit::Passed;
        for (holder, summed) in suspect.into_iter().chain(holders) {
            let stated = self.balance_of(view.contracts[0], holder, block).await?;
            if stated != Some(summed) {
                let stated = stated.map_or("no number".to_owned(), |stated| stated.to_string());
                let reason = format!(
                    "the view `{}` is refused: at block {} the token's events give {holder} \
                     {summed}, and its balanceOf gives {stated}",
                    view.name, block.number
                );
                verdict = Audit::Failed { holder, reason };
                break;
            }
        }
        turn.clone_from(&pages[0].after);
        if before.as_ref() != Some(&verdict) {
            let id = view.id;
            let recording = self.index.edit(move |edit| {
                edit.state.views.entry(id).and_modify(|held| held.audit = verdict);
                Ok(())
            });
            recording.await?;
        }
        Ok(Some(block))
    }

    /// `None` when the contract reverts or returns no number.
    async fn balance_of(
        &self,
        token: Address,
        holder: Address,
        at: BlockId,
    ) -> Result<Option<Sum>> {
        let input = format!("{BALANCE_OF}{:x}", holder.into_word());
        let params = json!([{ "to": token, "data": input }, { "blockHash": at.hash }]);
        match self.sources.gateway().await?.0.query::<Bytes>("eth_call", params).await {
            Ok(output) => {
                Ok(output.get(..32).map(|word| Kind::Uint.amount(B256::from_slice(word))))
            }
            Err(QueryError::Refused(error)) if error.kind() == ErrorKind::Revert => Ok(None),
            Err(error) => Err(anyhow::Error::from(error).context("cannot call balanceOf")),
        }
    }
}
