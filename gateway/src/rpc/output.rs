//! Writes responses. Large results are passed on without being copied.

use std::{
    collections::VecDeque,
    convert::Infallible,
    mem,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use sapwood_upstream::Reply;

use crate::error::Error;

const WORTH_COPYING: usize = 16 << 10;

/// JSON text in pieces; an HTTP body.
#[derive(Debug, Default)]
pub(crate) struct Output {
    whole: VecDeque<Bytes>,
    open: Vec<u8>,
}

impl Output {
    pub(crate) fn len(&self) -> usize {
        self.open.len() + self.whole.iter().map(Bytes::len).sum::<usize>()
    }

    /// All of it, in one piece.
    pub(crate) fn into_vec(self) -> Vec<u8> {
        if self.whole.is_empty() {
            return self.open;
        }
        self.whole
            .iter()
            .map(|piece| &piece[..])
            .chain([&self.open[..]])
            .collect::<Vec<_>>()
            .concat()
    }

    pub(crate) fn punctuate(&mut self, mark: u8) {
        self.open.push(mark);
    }

    /// Appends a response object.
    pub(crate) fn response(&mut self, id: &[u8], outcome: Result<&Reply, &Error>) {
        let own;
        let (member, json): (&[u8], _) = match outcome {
            Ok(Reply::Result(json)) => (br#","result":"#, json),
            Ok(Reply::Error(error)) => (br#","error":"#, &error.json),
            Err(error) => {
                own = Bytes::from(error.to_json());
                (br#","error":"#, &own)
            }
        };
        self.open.reserve(40 + id.len() + json.len().min(WORTH_COPYING));
        self.open.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
        self.open.extend_from_slice(id);
        self.open.extend_from_slice(member);
        if json.len() <= WORTH_COPYING {
            self.open.extend_from_slice(json);
        } else {
            self.whole.extend([mem::take(&mut self.open).into(), json.clone()]);
        }
        self.open.push(b'}');
    }
}

impl Body for Output {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let piece = self.whole.pop_front().unwrap_or_else(|| mem::take(&mut self.open).into());
        Poll::Ready((!piece.is_empty()).then(|| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.whole.is_empty() && self.open.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.len() as u64)
    }
}
