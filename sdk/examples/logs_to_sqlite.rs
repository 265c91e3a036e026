//! Keeps a table of every event log in SQLite, through reorgs, outages and its own crashes.
//!
//! `cargo run -p sapwood-sdk --example logs_to_sqlite -- http://127.0.0.1:8663 logs.db`

use rusqlite::{Connection, OptionalExtension, params};
use sapwood_sdk::{
    Follower, Start,
    v1::{LogFilter, Step},
};

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[tokio::main]
async fn main() -> Result<(), Failure> {
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [url, file] => index(url, file).await,
        _ => Err("usage: logs_to_sqlite URL FILE".into()),
    }
}

pub(crate) async fn index(url: &str, file: &str) -> Result<(), Failure> {
    let mut db = Connection::open(file)?;
    db.execute_batch(
        "CREATE TABLE IF NOT EXISTS position (id INTEGER PRIMARY KEY, cursor TEXT);
         CREATE TABLE IF NOT EXISTS logs (
             block INTEGER, log_index INTEGER, address BLOB, topics BLOB, data BLOB,
             PRIMARY KEY (block, log_index));",
    )?;
    let cursor = db.query_row("SELECT cursor FROM position", [], |row| row.get(0)).optional()?;
    let start = cursor.map_or(Start::Height(0), Start::Cursor);
    let mut follower = Follower::builder([url]).start(start).logs(LogFilter::default()).build()?;
    loop {
        let step = follower.next().await?;
        let block = i64::try_from(step.number())?;
        // The rows and the cursor commit together, so a crash neither loses nor repeats a step.
        let change = db.transaction()?;
        match step.step() {
            Step::New => {
                let mut insert = change.prepare("INSERT INTO logs VALUES (?, ?, ?, ?, ?)")?;
                for log in &step.logs {
                    let (address, topics, data) = (&*log.address, log.topics.concat(), &*log.data);
                    insert.execute(params![block, log.log_index, address, topics, data])?;
                }
            }
            Step::Undo => drop(change.execute("DELETE FROM logs WHERE block = ?", [block])?),
            Step::Final | Step::Unspecified => {}
        }
        change.execute("REPLACE INTO position VALUES (0, ?)", [&step.cursor])?;
        change.commit()?;
    }
}
