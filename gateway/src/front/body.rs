//! HTTP bodies: read within a limit, and compressed either way.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, HeaderValue, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use sapwood_mesh::codec::gzip;
use sapwood_upstream::gunzip;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    task::spawn_blocking,
    time::timeout,
};

use crate::{error::Error, rpc::output::Output};

/// How long a client may take to send a body.
const SENDING: Duration = Duration::from_secs(60);
const LINGER: Duration = Duration::from_secs(10);

/// The KB that unpacked bodies may hold at once. Unlike plain ones, they cost their sender little.
static UNPACKED: Semaphore = Semaphore::const_new(UNPACKED_KB);
const UNPACKED_KB: usize = 512 << 10;

/// `room` is to be kept for as long as the body is.
pub(super) async fn read(
    mut body: Incoming,
    coding: Option<HeaderValue>,
    limit: usize,
    room: &mut Option<SemaphorePermit<'static>>,
) -> Result<Bytes, Error> {
    // Most bodies arrive whole with their head, and need no timer.
    let first =
        body.frame().now_or_never().flatten().and_then(|frame| frame.ok()?.into_data().ok());
    let whole = match first.unwrap_or_default() {
        whole if body.is_end_stream() && whole.len() <= limit => whole,
        start => Box::pin(timeout(SENDING, rest(start.into(), body, limit)))
            .await
            .map_err(|_| broken())??,
    };
    let invalid = |reason: String| Error::InvalidRequest(reason.into());
    match coding {
        Some(coding) if coding.as_bytes().eq_ignore_ascii_case(b"gzip") => {
            let unpack = move || {
                gunzip(&whole, limit).map_err(|why| invalid(format!("cannot unpack it: {why}")))
            };
            let most = UNPACKED.acquire_many((limit >> 10).min(UNPACKED_KB) as u32);
            let mut most = Box::pin(timeout(LINGER, most))
                .await
                .ok()
                .and_then(Result::ok)
                .ok_or(Error::Overloaded)?;
            let unpacked = spawn_blocking(unpack).await.map_err(|_| broken())??;
            *room = most.split((unpacked.len() >> 10).min(most.num_permits()));
            Ok(unpacked.into())
        }
        Some(coding) if coding != "identity" => Err(invalid("its encoding is not gzip".into())),
        _ => Ok(whole),
    }
}

fn broken() -> Error {
    Error::InvalidRequest("its body did not arrive".into())
}

async fn rest(mut whole: Vec<u8>, mut body: Incoming, limit: usize) -> Result<Bytes, Error> {
    while body.size_hint().lower().saturating_add(whole.len() as u64) <= limit as u64 {
        let Some(frame) = body.frame().await else { return Ok(whole.into()) };
        whole.extend_from_slice(&frame.map_err(|_| broken())?.into_data().unwrap_or_default());
    }
    discard(body);
    Err(Error::BodyTooLarge(limit))
}

/// Closing a connection with data unread resets it, and the client would not see its refusal.
pub(super) fn discard(mut body: Incoming) {
    tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
}

pub(super) fn takes_gzip(headers: &HeaderMap) -> bool {
    let accepted = headers.get(header::ACCEPT_ENCODING).and_then(|value| value.to_str().ok());
    accepted.into_iter().flat_map(|list| list.split(',')).any(|item| {
        let (coding, quality) = item.split_once(';').unwrap_or((item, ""));
        let refused = quality.trim().strip_prefix("q=").is_some_and(|q| q.parse() == Ok(0.0));
        coding.trim().eq_ignore_ascii_case("gzip") && !refused
    })
}

pub(super) async fn compress(output: Output) -> Bytes {
    let pack = move || gzip(&output.into_vec(), usize::MAX).unwrap_or_default();
    spawn_blocking(pack).await.unwrap_or_default().into()
}
