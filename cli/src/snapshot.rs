//! `sapwood node snapshot`.

use anyhow::{Result, bail};
use sapwood_node::snapshot::{export, import};

use crate::{command::SnapshotCommand, output, run::check};

pub(crate) async fn run(command: SnapshotCommand) -> Result<()> {
    let (SnapshotCommand::Export(settings) | SnapshotCommand::Import(settings)) = &command;
    let [id] = settings.backends.chain_id[..] else { bail!("name one chain with --chain-id") };
    let objects = check(settings)?.objects(&settings.backends.key(id))?;
    let config = settings.node_config(String::new(), id, None)?;
    output::line(match command {
        SnapshotCommand::Export(_) => format!("exported block {}", export(&config, objects).await?),
        SnapshotCommand::Import(_) => format!("imported block {}", import(&config, objects).await?),
    })
}
