//! A folder of the data directory: what it says that it holds, and who has it open.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use sapwood_chain::ChainKey;
use serde::{Deserialize, Serialize};

use crate::{Result, error::unusable};

const STAMP: &str = "stamp.json";
const STAMP_DRAFT: &str = "stamp.json.new";

/// A process that has just been killed holds its locks until the kernel has cleared it away.
const LOCK_ATTEMPTS: u32 = 40;
const LOCK_PAUSE: Duration = Duration::from_millis(25);

/// Kept in a plain file, so that data can be refused without being opened.
#[derive(Serialize, Deserialize)]
struct Stamp {
    format: u32,
    #[serde(default)]
    chain: String,
    #[serde(default)]
    role: String,
}

/// `DIR/{chain}/{role}/`, held by this process alone until dropped.
pub(crate) struct Folder {
    path: PathBuf,
    handle: File,
}

impl Folder {
    /// Creates the folder, or checks that it holds this chain's data for this role and format.
    pub(crate) fn claim(dir: &Path, chain: &ChainKey, role: &str, format: u32) -> Result<Self> {
        let path = dir.join(chain.to_string()).join(role);
        let stamp = Stamp { format, chain: chain.to_string(), role: role.to_owned() };
        let claim = || {
            let folder = Self::lock(&path)?;
            match fs::read(path.join(STAMP)) {
                Ok(found) => stamp.check(&found).map_err(io::Error::other)?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => folder.stamp(&stamp)?,
                Err(error) => return Err(error),
            }
            Ok(folder)
        };
        claim().map_err(|error| unusable(&path, error))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the names in the folder, and the way to it, survive a power cut.
    pub(crate) fn sync(&self) -> io::Result<()> {
        let mut folders = self.path.ancestors().take(3).filter(|path| path.is_dir());
        folders.try_for_each(|path| File::open(path)?.sync_all())
    }

    fn lock(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        let handle = File::open(path)?;
        for _ in 0..LOCK_ATTEMPTS {
            match handle.try_lock() {
                Ok(()) => return Ok(Self { path: path.to_owned(), handle }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::other("another process has it open; give each its own data directory"))
    }

    fn stamp(&self, stamp: &Stamp) -> io::Result<()> {
        for entry in fs::read_dir(&self.path)? {
            // The second is there when the folder is a volume of its own.
            if ![STAMP_DRAFT, "lost+found"].map(Into::into).contains(&entry?.file_name()) {
                return Err(io::Error::other(format!("it is not empty, and has no {STAMP}")));
            }
        }
        let mut draft = File::create(self.path.join(STAMP_DRAFT))?;
        draft.write_all(&serde_json::to_vec(stamp)?)?;
        draft.sync_all()?;
        fs::rename(self.path.join(STAMP_DRAFT), self.path.join(STAMP))?;
        self.sync()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned shares the descriptor.
        let _ = self.handle.unlock();
    }
}

impl Stamp {
    fn check(&self, found: &[u8]) -> Result<(), String> {
        let Self { format, chain, role } = serde_json::from_slice(found)
            .map_err(|error| format!("its {STAMP} is unreadable: {error}"))?;
        if format != self.format {
            let age = if format > self.format { "a newer" } else { "an older" };
            let ours = self.format;
            Err(format!("{age} Sapwood wrote it in format {format}; this one reads format {ours}"))
        } else if chain != self.chain {
            Err(format!("it holds data of chain {chain}, not of chain {}", self.chain))
        } else if role != self.role {
            Err(format!("it holds {role} data, not {} data", self.role))
        } else {
            Ok(())
        }
    }
}
