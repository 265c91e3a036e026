//! Reads the settings again, and puts in force those that can change while it runs.

use anyhow::{Context, Result};
use sapwood_sdk::v1::ReloadResponse;

use super::{Process, check};
use crate::command;

impl Process {
    /// On an error nothing has changed.
    pub(crate) fn reload(&self) -> Result<ReloadResponse> {
        let outcome = self.try_reload();
        match &outcome {
            Ok(ReloadResponse { need_restart, .. }) if need_restart.is_empty() => {
                tracing::info!("reloaded the settings")
            }
            Ok(ReloadResponse { need_restart, .. }) => {
                tracing::warn!(
                    "reloaded the settings; these need a restart: {}",
                    need_restart.join(", ")
                );
            }
            Err(error) => tracing::error!("the settings stay as they were: {error:#}"),
        }
        outcome
    }

    fn try_reload(&self) -> Result<ReloadResponse> {
        let mut last = self.reloaded.lock();
        let (command, layered) = command::parse()?;
        let new = command.into_settings().context("this command has no settings to reload")?;
        check(&new)?;
        let (config, members) = (new.gateway_config(self.id.clone())?, new.backends.members()?);
        let (applied, _) = last.as_ref().unwrap_or(&self.settings).changes(&new)?;
        let (_, need_restart) = self.settings.changes(&new)?;
        layered.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if let Some(gateway) = &self.gateway {
            gateway.reload(self.with_own_key(config));
        }
        sapwood_upstream::set_budgets(new.clients.budget.clone());
        self.wanted.send_if_modified(|wanted| std::mem::replace(wanted, members) != *wanted);
        *last = Some(new);
        Ok(ReloadResponse { applied, need_restart })
    }

    fn with_own_key(&self, mut config: sapwood_gateway::Config) -> sapwood_gateway::Config {
        config.access.trust_own(&self.own_key);
        config
    }
}
