//! Unpacks gzip within a limit.

use std::io::{self, ErrorKind::FileTooLarge, Read};

use flate2::read::MultiGzDecoder;

/// Stops with [`FileTooLarge`] as soon as the output passes `limit`.
pub fn gunzip(packed: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    MultiGzDecoder::new(packed).take(limit as u64 + 1).read_to_end(&mut plain)?;
    fits_unpacked(&plain, limit)?;
    Ok(plain)
}

/// Refuses what [`gunzip`] would refuse under the same `limit`.
pub fn fits_unpacked(plain: &[u8], limit: usize) -> io::Result<()> {
    let refusal = || format!("it is larger than {} MiB unpacked", limit >> 20);
    (plain.len() <= limit).then_some(()).ok_or_else(|| io::Error::new(FileTooLarge, refusal()))
}
