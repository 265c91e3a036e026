//! `sapwood admin`, and the way to a process's AdminService.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand};
use sapwood_chain::Violation;
use sapwood_sdk::{
    Connection, Remote,
    v1::{RecoverRequest, SwitchLeaderRequest, admin_service_client::AdminServiceClient},
};
use tonic::{Code, Response, Status};

use crate::{
    output::{self, printable},
    settings::{Secret, access},
};

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Args)]
pub(crate) struct AdminPort {
    /// The process's admin port
    #[arg(
        long,
        visible_alias = "url",
        value_name = "URL",
        default_value = "http://127.0.0.1:8664"
    )]
    admin_url: String,
    /// The token that it was given
    #[arg(long, value_name = "TOKEN")]
    admin_token: Option<Secret>,
    /// Certificates to trust, in place of the system's
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

impl AdminPort {
    /// Makes one call, which is also handed the chain in the URL's path.
    pub(super) async fn call<T>(
        &self,
        call: impl AsyncFnOnce(AdminServiceClient<Connection>, String) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let access = access(self.admin_token.as_ref(), self.tls_ca.as_deref())?;
        let remote = Remote::new(&self.admin_url, &access)?;
        let calling = call(AdminServiceClient::new(remote.connect()), remote.chain().to_owned());
        let reply = tokio::time::timeout(TIMEOUT, calling).await.ok();
        let reply = reply.with_context(|| format!("{remote} did not answer in {TIMEOUT:?}"))?;
        reply.map(Response::into_inner).map_err(|status| match status.code() {
            Code::Unimplemented => anyhow!("{remote} is not an admin port; see --admin-listen"),
            _ => anyhow!(remote.explain(&status)),
        })
    }
}

#[derive(Args)]
pub(crate) struct Target {
    /// The chain, when the process has several: its id, or ID-VERSION
    #[arg(long)]
    chain: Option<String>,
    #[command(flatten)]
    port: AdminPort,
}

#[derive(Subcommand)]
pub(crate) enum AdminCommand {
    /// Lifts a halt: the chain accepts the upstreams' branch, even below the finalized block
    Recover(Target),
    /// Makes another running publisher the leader
    SwitchLeader {
        /// The id of the publisher that should lead, as its `sapwood status` shows it
        publisher: String,
        #[command(flatten)]
        target: Target,
    },
}

impl AdminCommand {
    pub(crate) async fn run(self) -> Result<()> {
        match self {
            Self::Recover(Target { chain, port }) => {
                let reply = port.call(async |mut admin, in_url| {
                    admin.recover(RecoverRequest { chain: chain.unwrap_or(in_url) }).await
                });
                let halt = reply.await?.halt.unwrap_or_default();
                let cause = Violation::try_from(&halt).map(|violation| format!(": {violation}"));
                output::line(format!("lifted the halt{}", cause.unwrap_or_default()))
            }
            Self::SwitchLeader { publisher, target: Target { chain, port } } => {
                let reply = port.call(async |mut admin, in_url| {
                    let (chain, publisher) = (chain.unwrap_or(in_url), publisher.clone());
                    admin.switch_leader(SwitchLeaderRequest { chain, publisher }).await
                });
                let previous = reply.await?.previous;
                let previous = if previous.is_empty() { "nobody" } else { &previous };
                output::line(printable(&format!("{publisher} takes over from {previous}")))
            }
        }
    }
}
