//! Makes a tower layer of an async function that takes a request and the service inside it.

use std::task::{Context, Poll};

use futures::future::{BoxFuture, Either};
use tower::{Layer, Service};

use super::{Answer, Outcome};
use crate::error::Error;

/// The service inside a layer. It is always ready: which backend's capacity a call needs is known
/// only once the call has been read, so limits are applied per call.
pub(super) trait Next<R>:
    Service<R, Response = Answer, Error = Error, Future: Send + 'static> + Copy + Send + Sync + 'static
{
    fn run(mut self, request: R) -> Self::Future {
        self.call(request)
    }
}

impl<R, S> Next<R> for S where
    S: Service<R, Response = Answer, Error = Error, Future: Send + 'static>
        + Copy
        + Send
        + Sync
        + 'static
{
}

#[derive(Clone, Copy)]
pub(super) struct Around<F, S> {
    function: F,
    inner: S,
}

pub(super) fn around<F>(function: F) -> Around<F, ()> {
    Around { function, inner: () }
}

impl<F: Copy, S> Layer<S> for Around<F, ()> {
    type Service = Around<F, S>;

    fn layer(&self, inner: S) -> Self::Service {
        Around { function: self.function, inner }
    }
}

impl<R, F, S, Fut> Service<R> for Around<F, S>
where
    F: Fn(R, S) -> Fut,
    S: Copy,
    Fut: Future<Output = Outcome>,
{
    type Response = Answer;
    type Error = Error;
    type Future = Fut;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Fut {
        (self.function)(request, self.inner)
    }
}

/// The future of a layer that mostly passes requests on. An async function would hold two copies
/// of the request in every call's future, which each layer above then moves.
pub(super) type Detour<F> = Either<BoxFuture<'static, Outcome>, F>;

pub(super) fn detour<F>(work: impl Future<Output = Outcome> + Send + 'static) -> Detour<F> {
    Either::Left(Box::pin(work))
}

pub(super) fn onward<R, S: Next<R>>(request: R, next: S) -> Detour<S::Future> {
    Either::Right(next.run(request))
}
