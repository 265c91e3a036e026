//! The demo chain, as the one backend of a `sapwood up` that was given none.

use std::time::Duration;

use anyhow::Result;
use sapwood_demo::{CHAIN_ID, Config, Demo, sample_call};
use sapwood_sdk::v1::Pool;
use sapwood_upstream::Member;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Process;
use crate::{output, settings::Settings};

pub(super) async fn start(settings: &Settings, stop: CancellationToken) -> Result<Member> {
    let config = Config {
        block_time: Some(Duration::from_millis(settings.demo_block_ms)),
        dir: Some(settings.data_dir.join(CHAIN_ID.to_string()).join("demo")),
        ..Config::default()
    };
    let demo = Demo::start(config, stop).await?;
    Ok(Member { endpoint: demo.url().parse()?, pool: Pool::Unspecified })
}

/// Says what to try, as soon as that works.
pub(super) async fn greet(process: &Process, url: &str) {
    while !process.statuses().iter().any(crate::admin::is_ready) {
        sleep(Duration::from_millis(10)).await;
    }
    // As it was typed, so that the line works when the binary is not on the PATH.
    let program = std::env::args_os().next().unwrap_or_default();
    let (program, call) = (shell_word(&program.to_string_lossy()), shell_word(&sample_call()));
    let url = shell_word(url);
    // The chain is still worth serving when nobody reads this.
    let _ = output::line(format!(
        "\nNo backend was given, so this is a demo chain (id {CHAIN_ID}), with a token, transfers \
         and an occasional reorg.\nFor a real chain, add --upstream URL. In another terminal, try:\
         \n\n  curl {url} -H 'content-type: application/json' -d {call}\
         \n\n  {program} watch --url {url}\n"
    ));
}

fn shell_word(text: &str) -> String {
    match text.chars().all(|c| c.is_ascii_alphanumeric() || "/.:_-".contains(c)) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
