//! The state in the embedded store. Each value is a version under its key and block, newest first,
//! so that any block's value is one seek away. A block can be undone for as long as its journal,
//! the list of the keys that it wrote, is kept. A State node drops older versions with the journal.

use std::{
    cmp::Reverse,
    ops::Bound,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use alloy_primitives::{B256, Bytes as OwnedBytes, U256};
use sapwood_chain::{BlockId, ChainKey};
use sapwood_evm::{AccountDiff, CodeDiff, SlotDiff, StateDiff, StorageDiff};
use sapwood_mesh::{
    Error, Result, Snapshot, Store, Table,
    heed::{
        RoTxn, RwTxn,
        byteorder::BigEndian,
        types::{Bytes, Str, U64},
    },
};
use serde::{Deserialize, Serialize};

use super::{
    Changes, Layer, REVERSIBLE,
    layer::{Account, SlotKey},
};

const FORMAT: u32 = 1;
const WATERMARK: &str = "watermark";
/// What `BLOCKHASH` can reach.
const ANCESTORS: u64 = 256;
/// How many blocks' keys are sorted and pruned at a time.
const SETTLED_TOGETHER: usize = 64;
const ACCOUNT: u8 = 0;
const SLOT: u8 = 1;

type Height = U64<BigEndian>;

pub(crate) struct Disk {
    store: Store,
    /// An address hash, [`ACCOUNT`] or [`SLOT`] and a slot hash, then the inverted height.
    versions: Table,
    code: Table,
    /// A block's hash, then its header.
    headers: Table<Height, Bytes>,
    heights: Table<Bytes, Height>,
    journals: Table<Height, Bytes>,
    meta: Table<Str, Bytes>,
    pub(crate) keeps_history: bool,
    /// Each is raised before the write that it stands for, so a reader that has its snapshot and
    /// then finds them unmoved has read nothing of that write.
    reverts: AtomicU64,
    pruned_below: AtomicU64,
}

/// What must survive a restart besides the state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Watermark {
    pub(crate) finalized: Option<BlockId>,
    pub(crate) epoch: u64,
}

/// An account's version.
#[derive(Clone, Copy, Default)]
pub(crate) struct Row {
    pub(crate) account: Option<Account>,
    /// Slots written below this height are gone.
    pub(crate) wiped_at: u64,
}

impl Row {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = self.wiped_at.to_be_bytes().to_vec();
        if let Some(Account { balance, nonce, code_hash }) = self.account {
            bytes.extend(nonce.to_be_bytes());
            bytes.extend(code_hash);
            bytes.extend(balance.to_be_bytes_trimmed_vec());
        }
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let account = |bytes: &[u8]| {
            let (nonce, rest) = bytes.split_first_chunk()?;
            let (code_hash, balance) = rest.split_first_chunk()?;
            let (nonce, balance) = (u64::from_be_bytes(*nonce), U256::try_from_be_slice(balance)?);
            Some(Account { balance, nonce, code_hash: B256::new(*code_hash) })
        };
        let (wiped_at, rest) = bytes.split_first_chunk().ok_or_else(|| damaged("a short row"))?;
        let account = (!rest.is_empty()).then(|| account(rest).ok_or_else(|| damaged("a bad row")));
        Ok(Self { account: account.transpose()?, wiped_at: u64::from_be_bytes(*wiped_at) })
    }
}

type Key = smallvec::SmallVec<[u8; 80]>;

fn account_key(address: &B256) -> Key {
    Key::from_iter(address.iter().copied().chain([ACCOUNT]))
}

fn slot_key(slot: &SlotKey) -> Key {
    let mut key = Key::from_slice(&slot[..]);
    key.insert(32, SLOT);
    key
}

fn versioned(key: &[u8], number: u64) -> Key {
    let mut key = Key::from_slice(key);
    key.extend_from_slice(&(!number).to_be_bytes());
    key
}

fn split(key: &[u8]) -> Result<(&[u8], u64)> {
    let (key, version) = key.split_last_chunk().ok_or_else(|| damaged("a short key"))?;
    Ok((key, !u64::from_be_bytes(*version)))
}

fn word(bytes: &[u8]) -> Result<U256> {
    U256::try_from_be_slice(bytes).ok_or_else(|| damaged("a long value"))
}

fn damaged(reason: impl ToString) -> Error {
    Error::Decode { what: "the node's store", reason: reason.to_string() }
}

/// Reading.
impl Disk {
    pub(crate) fn open(dir: &Path, chain: &ChainKey, keeps_history: bool) -> Result<Self> {
        let role = if keeps_history { "archive" } else { "state" };
        let store = Store::open_large(dir, chain, role, FORMAT)?;
        Ok(Self {
            versions: store.table("versions")?,
            code: store.table("code")?,
            headers: store.table("headers")?,
            heights: store.table("heights")?,
            journals: store.table("journals")?,
            meta: store.table("meta")?,
            store,
            keeps_history,
            reverts: AtomicU64::new(0),
            pruned_below: AtomicU64::new(0),
        })
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        self.store.snapshot()
    }

    pub(crate) fn reverts(&self) -> u64 {
        self.reverts.load(SeqCst)
    }

    /// Whether a snapshot taken before this call has block `number` as it was after so many reverts.
    pub(crate) fn still_has(&self, number: u64, reverts: u64) -> bool {
        self.reverts() == reverts && self.pruned_below.load(SeqCst) <= number
    }

    /// The newest version at or below `number`, and its height.
    fn version<'t>(
        &self,
        txn: &'t RoTxn<'_>,
        key: &[u8],
        number: u64,
    ) -> Result<Option<(u64, &'t [u8])>> {
        let found = self.versions.get_greater_than_or_equal_to(txn, &versioned(key, number))?;
        let Some((found, value)) = found else { return Ok(None) };
        let (found, version) = split(found)?;
        Ok((found == key).then_some((version, value)))
    }

    pub(crate) fn account(&self, txn: &RoTxn<'_>, address: &B256, number: u64) -> Result<Row> {
        let found = self.version(txn, &account_key(address), number)?;
        found.map_or(Ok(Row::default()), |(_, row)| Row::decode(row))
    }

    pub(crate) fn slot(
        &self,
        txn: &RoTxn<'_>,
        key: &SlotKey,
        number: u64,
        wiped_at: u64,
    ) -> Result<U256> {
        let found = self.version(txn, &slot_key(key), number)?;
        found.filter(|(version, _)| *version >= wiped_at).map_or(Ok(U256::ZERO), |(_, v)| word(v))
    }

    pub(crate) fn code(&self, txn: &RoTxn<'_>, hash: &B256) -> Result<OwnedBytes> {
        let code = self.code.get(txn, hash.as_slice())?.map(OwnedBytes::copy_from_slice);
        code.ok_or_else(|| damaged(format!("it lacks the code {hash}")))
    }

    /// A canonical block's hash and header.
    pub(crate) fn header<'t>(
        &self,
        txn: &'t RoTxn<'_>,
        number: u64,
    ) -> Result<Option<(B256, &'t str)>> {
        let decode = |row: &'t [u8]| {
            let (hash, json) = row.split_first_chunk().ok_or_else(|| damaged("a short header"))?;
            Ok((B256::new(*hash), str::from_utf8(json).map_err(damaged)?))
        };
        self.headers.get(txn, &number)?.map(decode).transpose()
    }

    pub(crate) fn height(&self, txn: &RoTxn<'_>, hash: &B256) -> Result<Option<u64>> {
        Ok(self.heights.get(txn, hash.as_slice())?)
    }

    /// The lowest block that it can go back to, and the last one written.
    pub(crate) fn reach(&self, txn: &RoTxn<'_>) -> Result<Option<(u64, u64)>> {
        let Some((tip, _)) = self.headers.last(txn)? else { return Ok(None) };
        Ok(Some((self.journals.first(txn)?.map_or(tip, |(number, _)| number - 1), tip)))
    }

    pub(crate) fn watermark(&self, txn: &RoTxn<'_>) -> Result<Watermark> {
        let stored = self.meta.get(txn, WATERMARK)?.map(serde_json::from_slice);
        Ok(stored.transpose().map_err(damaged)?.unwrap_or_default())
    }

    /// Gives the whole state after block `number` to `take`, in parts of about `entries` values.
    pub(crate) fn export(
        &self,
        txn: &RoTxn<'_>,
        (number, entries): (u64, usize),
        mut take: impl FnMut(StateDiff) -> Result<()>,
    ) -> Result<()> {
        let (mut part, mut size) = (StateDiff::default(), 0);
        let mut grew = |part: &mut StateDiff, by: usize| {
            size += by;
            if size < entries {
                return Ok(());
            }
            size = 0;
            take(std::mem::take(part))
        };
        let (mut last, mut wipe) = (&[][..], (B256::ZERO, 0));
        for row in self.versions.iter(txn)? {
            let (key, value) = row?;
            let (key, version) = split(key)?;
            if version > number || std::mem::replace(&mut last, key) == key {
                continue;
            }
            let address_hash = B256::from_slice(&key[..32]);
            if key[32] == ACCOUNT {
                let row = Row::decode(value)?;
                wipe = (address_hash, row.wiped_at);
                part.accounts.extend(row.account.map(|Account { balance, nonce, code_hash }| {
                    AccountDiff { address_hash, balance, nonce, code_hash }
                }));
            } else if !value.is_empty() && (wipe.0 != address_hash || version >= wipe.1) {
                let slot =
                    SlotDiff { slot_hash: B256::from_slice(&key[33..]), value: word(value)? };
                match part.storage.last_mut().filter(|last| last.address_hash == address_hash) {
                    Some(storage) => storage.slots.push(slot),
                    None => part.storage.push(StorageDiff { address_hash, slots: vec![slot] }),
                }
            }
            grew(&mut part, 1)?;
        }
        for row in self.code.iter(txn)? {
            let (hash, code) = row?;
            part.code.push(CodeDiff { hash: B256::from_slice(hash), code: code.to_vec().into() });
            grew(&mut part, code.len() / 64)?;
        }
        grew(&mut part, entries)
    }
}

/// Writing. Each call is one transaction.
impl Disk {
    /// Adds blocks above the last, and lets go of what finality has made needless.
    pub(crate) fn append(&self, layers: &[Arc<Layer>], watermark: Watermark) -> Result<()> {
        self.store.write_blocking(|txn| {
            let changes = layers.iter().map(|layer| (layer.link().number, &***layer));
            self.put_state(txn, changes)?;
            for layer in layers {
                let accounts = layer.accounts.keys().map(account_key);
                let keys = accounts.chain(layer.slots.keys().map(slot_key));
                let keys: Vec<OwnedBytes> = keys.map(|key| key.to_vec().into()).collect();
                self.journals.put(txn, &layer.link().number, &alloy_rlp::encode(keys))?;
                self.put_header(txn, layer.link().id(), &layer.block.json)?;
            }
            self.put_watermark(txn, watermark)?;
            let tip = self.headers.last(txn)?.map_or(0, |(number, _)| number);
            let finalized = watermark.finalized.map_or(0, |block| block.number.min(tip));
            self.settle(txn, finalized.saturating_sub(REVERSIBLE))
        })
    }

    /// Adds a part of the first block's state. The store counts as empty until [`Self::found`].
    pub(crate) fn seed(&self, number: u64, part: &Changes, first_part: bool) -> Result<()> {
        self.store.write_blocking(|txn| {
            if first_part {
                self.versions.clear(txn)?;
                self.code.clear(txn)?;
            }
            self.put_state(txn, [(number, part)].into_iter())
        })
    }

    /// Completes the first block, whose header is the last of these.
    pub(crate) fn found<'a>(
        &self,
        headers: impl IntoIterator<Item = (BlockId, &'a str)>,
    ) -> Result<()> {
        self.store.write_blocking(|txn| {
            let mut finalized = None;
            for (block, json) in headers {
                self.put_header(txn, block, json)?;
                finalized = Some(block);
            }
            self.put_watermark(txn, Watermark { finalized, epoch: 0 })
        })
    }

    /// Undoes the blocks above `number`, which [`Self::reach`] must allow.
    pub(crate) fn revert(&self, number: u64) -> Result<()> {
        self.reverts.fetch_add(1, SeqCst);
        self.store.write_blocking(|txn| {
            while let Some((top, journal)) =
                self.journals.last(txn)?.filter(|(top, _)| *top > number)
            {
                for key in journal_keys(journal)? {
                    self.versions.delete(txn, &versioned(&key, top))?;
                }
                self.journals.delete(txn, &top)?;
                self.delete_header(txn, top)?;
            }
            Ok(())
        })
    }

    /// Writes in the order of the keys, whichever block each is from, so that a page is visited once.
    fn put_state<'a>(
        &self,
        txn: &mut RwTxn<'_>,
        blocks: impl Iterator<Item = (u64, &'a Changes)>,
    ) -> Result<()> {
        let (mut accounts, mut slots) = (Vec::new(), Vec::new());
        for (number, changes) in blocks {
            let each = changes.accounts.iter();
            accounts.extend(each.map(|(key, new)| (key, number, new, changes.wiped.contains(key))));
            slots.extend(changes.slots.iter().map(|(key, value)| (key, Reverse(number), value)));
            for (hash, code) in &changes.code {
                self.code.put(txn, hash.as_slice(), code.original_byte_slice())?;
            }
        }
        accounts.sort_unstable_by_key(|(address, number, ..)| (*address, *number));
        slots.sort_unstable();
        for (address, number, &account, wiped) in accounts {
            let wiped_at =
                if wiped { number } else { self.account(txn, address, number)?.wiped_at };
            let row = Row { account, wiped_at }.encode();
            self.versions.put(txn, &versioned(&account_key(address), number), &row)?;
        }
        for (key, Reverse(number), value) in slots {
            let value = value.to_be_bytes_trimmed_vec();
            self.versions.put(txn, &versioned(&slot_key(key), number), &value)?;
        }
        Ok(())
    }

    fn put_header(&self, txn: &mut RwTxn<'_>, block: BlockId, json: &str) -> Result<()> {
        self.headers.put(txn, &block.number, &[block.hash.as_slice(), json.as_bytes()].concat())?;
        Ok(self.heights.put(txn, block.hash.as_slice(), &block.number)?)
    }

    fn delete_header(&self, txn: &mut RwTxn<'_>, number: u64) -> Result<()> {
        if let Some((hash, _)) = self.header(txn, number)? {
            self.heights.delete(txn, hash.as_slice())?;
            self.headers.delete(txn, &number)?;
        }
        Ok(())
    }

    fn put_watermark(&self, txn: &mut RwTxn<'_>, watermark: Watermark) -> Result<()> {
        Ok(self.meta.put(txn, WATERMARK, &serde_json::to_vec(&watermark).map_err(damaged)?)?)
    }

    /// Makes the blocks up to `through` permanent.
    fn settle(&self, txn: &mut RwTxn<'_>, through: u64) -> Result<()> {
        loop {
            let due = self.journals.range(txn, &(..=through))?.take(SETTLED_TOGETHER);
            let (mut numbers, mut written) = (Vec::new(), Vec::new());
            for row in due {
                let (number, journal) = row?;
                numbers.push(number);
                if !self.keeps_history {
                    written.extend(journal_keys(journal)?.into_iter().map(|key| (key, number)));
                }
            }
            if numbers.is_empty() {
                return Ok(());
            }
            for number in numbers {
                self.journals.delete(txn, &number)?;
                if !self.keeps_history {
                    self.pruned_below.fetch_max(number, SeqCst);
                    let old = number.checked_sub(ANCESTORS + 1);
                    old.map(|old| self.delete_header(txn, old)).transpose()?;
                }
            }
            written.sort_unstable();
            written.iter().try_for_each(|(key, number)| self.prune(txn, key, *number))?;
        }
    }

    /// Removes what block `number`'s version of `key` hides, and that version too if it is nothing.
    fn prune(&self, txn: &mut RwTxn<'_>, key: &[u8], number: u64) -> Result<()> {
        let (own, oldest) = (versioned(key, number), versioned(key, 0));
        let span = (Bound::Included(&own[..]), Bound::Included(&oldest[..]));
        let mut versions = self.versions.range(txn, &span)?;
        // A later wipe, pruned first, may have taken them all.
        let Some((_, value)) = versions.next().transpose()? else { return Ok(()) };
        let hides_any = versions.next().is_some();
        drop(versions);
        let row = (key[32] == ACCOUNT).then(|| Row::decode(value)).transpose()?;
        let is_nothing = row.map_or(value.is_empty(), |row| row.account.is_none());
        if row.is_some_and(|row| row.wiped_at == number) {
            let slots = self.versions.prefix_iter(txn, &[&key[..32], &[SLOT]].concat())?;
            let keys = slots.map(|row| Ok(row?.0.to_vec())).collect::<Result<Vec<_>>>()?;
            for key in keys {
                if split(&key)?.1 < number {
                    self.versions.delete(txn, &key)?;
                }
            }
        }
        let from = if is_nothing { Bound::Included(&own[..]) } else { Bound::Excluded(&own[..]) };
        if is_nothing || hides_any {
            self.versions.delete_range(txn, &(from, span.1))?;
        }
        Ok(())
    }
}

fn journal_keys(journal: &[u8]) -> Result<Vec<OwnedBytes>> {
    alloy_rlp::decode_exact(journal).map_err(damaged)
}
