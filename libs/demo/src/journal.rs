//! Keeps enough on disk to generate the same chain again: a file for each epoch, which holds the
//! state that it began with, then the time and outcome of each step.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use alloy_consensus::Header;
use alloy_primitives::{B256, Bytes};
use sapwood_evm::StateDiff;
use serde::{Deserialize, Serialize};

use crate::{Block, CHAIN_ID, Generator, Settings, generator::EPOCHS_KEPT};

const FORMAT: u32 = 1;

/// Why the demo chain could not be read from its folder, or written to it.
#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    /// The file system refused.
    #[error("cannot keep the demo chain in {dir}: {source}")]
    Io {
        /// The folder.
        dir: PathBuf,
        /// The refusal.
        source: io::Error,
    },
    /// Another version wrote it, or it is damaged. It is left as it is.
    #[error("{file} {reason}; use another data directory to start a new demo chain")]
    Unusable {
        /// The file.
        file: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
}

#[derive(Deserialize)]
struct Stamp {
    format: u32,
    chain_id: u64,
}

/// The first line of a file. Each later line is a step's time and the head that it left.
#[derive(Serialize, Deserialize)]
struct Opening {
    format: u32,
    chain_id: u64,
    settings: Settings,
    steps: u64,
    header: Header,
    state: Bytes,
}

pub(crate) struct Journal {
    dir: PathBuf,
    file: File,
}

impl Journal {
    /// The chain kept in `dir`, or a new one with these settings.
    pub(crate) fn open(dir: &Path, settings: Settings) -> Result<(Self, Generator), JournalError> {
        let failed = |source| JournalError::Io { dir: dir.into(), source };
        fs::create_dir_all(dir).map_err(failed)?;
        let mut chain = None;
        let mut last = None;
        for file in epochs(dir).map_err(failed)? {
            let text = fs::read_to_string(&file).map_err(failed)?;
            // A crash can cut the last line short, before anyone saw its step.
            let whole = &text[..text.rfind('\n').map_or(0, |end| end + 1)];
            replay(&mut chain, whole)
                .map_err(|reason| JournalError::Unusable { file: file.clone(), reason })?;
            last = Some((file, whole.len() as u64));
        }
        let chain = chain.unwrap_or_else(|| Generator::with_settings(settings));
        let file = match last.filter(|_| !chain.begins_epoch()) {
            Some((file, length)) => File::options().append(true).open(file).and_then(|file| {
                file.set_len(length)?;
                Ok(file)
            }),
            None => begin_epoch(dir, &chain),
        };
        Ok((Self { dir: dir.into(), file: file.map_err(failed)? }, chain))
    }

    /// Makes the step that `chain` has just taken at `now` durable.
    pub(crate) fn record(&mut self, chain: &Generator, now: u64) -> Result<(), JournalError> {
        let mut write = || {
            self.file.write_all(&line(&(now, chain.head().header.hash()))?)?;
            self.file.sync_data()?;
            if chain.begins_epoch() {
                self.file = begin_epoch(&self.dir, chain)?;
            }
            Ok(())
        };
        write().map_err(|source| JournalError::Io { dir: self.dir.clone(), source })
    }
}

fn line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

/// The files in `dir`, oldest first.
fn epochs(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files =
        fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "epoch"));
    files.sort();
    Ok(files)
}

fn begin_epoch(dir: &Path, chain: &Generator) -> io::Result<File> {
    let head = chain.head();
    let opening = Opening {
        format: FORMAT,
        chain_id: CHAIN_ID,
        settings: chain.settings(),
        steps: chain.steps(),
        header: head.header.inner().clone(),
        state: head.state.to_diff().to_rlp().into(),
    };
    let draft = dir.join("draft");
    let mut file = File::create(&draft)?;
    file.write_all(&line(&opening)?)?;
    file.sync_all()?;
    fs::rename(draft, dir.join(format!("{:012}.epoch", chain.steps())))?;
    File::open(dir)?.sync_all()?;
    epochs(dir)?.iter().rev().skip(EPOCHS_KEPT).rev().try_for_each(fs::remove_file)?;
    Ok(file)
}

fn replay(chain: &mut Option<Generator>, text: &str) -> Result<(), String> {
    let damaged = |error: &dyn std::error::Error| format!("is damaged ({error})");
    let mut lines = text.lines();
    let first = lines.next().unwrap_or_default();
    let Stamp { format, chain_id } = serde_json::from_str(first).map_err(|e| damaged(&e))?;
    if (format, chain_id) != (FORMAT, CHAIN_ID) {
        return Err(format!(
            "holds chain {chain_id} in format {format}, not chain {CHAIN_ID} in format {FORMAT}"
        ));
    }
    let opening: Opening = serde_json::from_str(first).map_err(|e| damaged(&e))?;
    let state = StateDiff::from_rlp(&opening.state).map_err(|e| damaged(&e))?;
    let chain = chain.get_or_insert_with(|| {
        Generator::resume(opening.settings, opening.steps, Block::bare(opening.header, state))
    });
    for line in lines {
        let (now, head): (u64, B256) = serde_json::from_str(line).map_err(|e| damaged(&e))?;
        chain.step_at(now);
        if chain.head().header.hash() != head {
            return Err("holds blocks that this version does not generate".into());
        }
    }
    Ok(())
}
