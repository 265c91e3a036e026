//! Rebuilds damaged segments from nodes.

use std::pin::pin;

use anyhow::{Result, ensure};
use futures::TryStreamExt;

use super::Role;
use crate::{cut::Cut, row::Groups, segment::Manifest, source::Selection};

pub(super) const JOB: &str = "rebuilding a segment";

impl Role {
    /// Looks for files that are missing or cut short, and then waits for queries to find others.
    pub(super) async fn repair(&self) -> Result<()> {
        let mut damaged = self.index.0.damaged.subscribe();
        // Segments that are sealed during the listing may not be in it.
        let (end, mut next) = (self.index.state()?.unsealed, 0);
        let is_there = self.index.segments()?.survey().await?;
        while let Some(manifest) = self.index.manifest(next)?.filter(|it| it.last.number < end) {
            if !is_there(&manifest) {
                self.index.mark_damaged(&manifest);
            }
            next = manifest.last.number + 1;
        }
        loop {
            let first = damaged.borrow_and_update().first().copied();
            let Some(last) = first else {
                self.working(JOB);
                damaged.changed().await?;
                continue;
            };
            if let Some(manifest) = self.index.manifest(last)? {
                let manifest = self.rebuild(manifest).await?;
                self.index.edit(move |edit| edit.put_manifest(&manifest)).await?;
            }
            self.index.0.damaged.send_if_modified(|damaged| damaged.remove(&last));
        }
    }

    async fn rebuild(&self, sealed: Manifest) -> Result<Manifest> {
        let (segments, state) = (self.index.segments()?, self.index.state()?);
        if let Some(theirs) = segments.intact_copy(&sealed).await {
            return Ok(theirs);
        }
        let selection = Selection { contracts: state.scope.contracts.clone(), events: Vec::new() };
        let mut runs = pin!(self.sources.history(sealed.from, sealed.last, selection).await?);
        let mut rows = Groups::default();
        while let Some((run, _)) = runs.try_next().await? {
            run.iter().filter(|row| state.scope.keeps(row)).for_each(|row| rows.push(row));
        }
        let name = sealed.name();
        ensure!(
            rows.digest() == sealed.rows_sha256,
            "a node gives other logs than those of {name}"
        );
        let cut = Cut { from: sealed.from, last: sealed.last.number, rows };
        let built = self.index.clone().build(cut, sealed.last.hash).await?;
        segments.put(&built).await?;
        self.metrics.rebuilt(self.chain());
        tracing::info!("chain {}: rebuilt the segment {name}", self.chain());
        Ok(built.manifest)
    }
}
