//! Shows long work: as bars on a terminal, and otherwise as a line in the log now and then.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressStyle};
use sapwood_sdk::v1::Progress;

use super::Process;

const REDRAW: Duration = Duration::from_millis(250);
const REDRAWS_PER_LINE: u64 = 40;
const STYLE: &str = "{prefix} [{wide_bar}] {human_pos}/{human_len} blocks, {eta} left";

pub(super) async fn show(process: &Process) -> Infallible {
    let (screen, mut bars) = (MultiProgress::new(), BTreeMap::<String, ProgressBar>::new());
    let style = ProgressStyle::with_template(STYLE).expect("a constant template");
    let mut redraws = 0;
    loop {
        tokio::time::sleep(REDRAW).await;
        redraws += 1;
        let mut finished = std::mem::take(&mut bars);
        for status in process.statuses() {
            for Progress { task, done, total } in status.progress {
                let name = format!("chain {}: {task}", status.chain);
                let new =
                    || ProgressBar::new(total).with_style(style.clone()).with_prefix(name.clone());
                let bar =
                    finished.remove(&name).unwrap_or_else(|| screen.add(new().with_position(done)));
                bar.set_length(total);
                bar.set_position(done);
                if screen.is_hidden() && redraws % REDRAWS_PER_LINE == 0 {
                    tracing::info!(
                        "{name}: {done} of {total} blocks, {} left",
                        HumanDuration(bar.eta())
                    );
                }
                bars.insert(name, bar);
            }
        }
        finished.into_values().for_each(|bar| bar.finish_and_clear());
    }
}
