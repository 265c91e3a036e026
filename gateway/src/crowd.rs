//! Keeps idle and slow clients from using up the process's descriptors. When connections take
//! their share, those that have gone longest without being sent anything are closed. So is any that
//! has carried nothing for [`IDLE`], or has been sent nothing for twice that.

use std::{
    collections::BTreeMap,
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::task::AtomicWaker;
use parking_lot::Mutex;
use rustix::{
    net::sockopt::set_tcp_user_timeout,
    process::{Resource, getrlimit},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

const MOST_CONNECTIONS: u64 = 100_000;
/// The kernel closes a connection whose client has taken nothing of its reply for this long.
const STALL: Duration = Duration::from_secs(120);

/// Longer than the idle limits of the common load balancers, so that they close first.
const IDLE: Duration = Duration::from_secs(620);

/// Counts the connections and sweeps so far, and serves as a clock that is cheap to read.
static ARRIVALS: AtomicU64 = AtomicU64::new(0);
/// Those of every port, by their arrival.
static SEATS: Mutex<BTreeMap<u64, Arc<Seat>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Seat {
    /// When it arrived, or was last sent something.
    served: AtomicU64,
    /// When it last sent something.
    heard: AtomicU64,
    lost: AtomicBool,
    waker: AtomicWaker,
}

/// A connection that fails once it has lost its seat.
pub(crate) struct Seated {
    socket: TcpStream,
    arrival: u64,
    seat: Arc<Seat>,
}

impl Seated {
    pub(crate) fn new(socket: TcpStream) -> Self {
        // A socket that refuses these has closed, which serving it will find.
        let _ = socket.set_nodelay(true);
        let _ = set_tcp_user_timeout(&socket, STALL.as_millis() as u32);
        // The rest is for backends and stores.
        let share = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |files| files / 4 * 3);
        let room = share.min(MOST_CONNECTIONS) as usize;
        let arrival = ARRIVALS.fetch_add(1, Relaxed);
        let seat = Arc::new(Seat { served: arrival.into(), ..Seat::default() });
        let mut seats = SEATS.lock();
        if seats.len() >= room {
            // Several at once, so that a flood does not pay for a sort with each connection.
            keep_latest(&mut seats, room - room.div_ceil(16));
        }
        seats.insert(arrival, seat.clone());
        Self { socket, arrival, seat }
    }

    fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        io: impl FnOnce(Pin<&mut TcpStream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let outcome = io(Pin::new(&mut self.socket), cx);
        if outcome.is_pending() {
            self.seat.waker.register(cx.waker());
        }
        match self.seat.lost.load(SeqCst) {
            true => Poll::Ready(Err(io::Error::other("it was closed for being idle"))),
            false => outcome,
        }
    }
}

fn keep_latest(seats: &mut BTreeMap<u64, Arc<Seat>>, count: usize) {
    let mut order: Vec<_> =
        seats.iter().map(|(id, seat)| (seat.served.load(Relaxed), *id)).collect();
    order.sort_unstable();
    order.truncate(order.len() - count);
    tracing::debug!("closing {} idle connections", order.len());
    order.iter().filter_map(|(_, id)| seats.remove(id)).for_each(Seat::lose);
}

impl Seat {
    fn lose(self: Arc<Self>) {
        self.lost.store(true, SeqCst);
        self.waker.wake();
    }
}

/// Closes idle connections on every port. While one sweeps, any other waits its turn.
pub(crate) async fn sweep() {
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let (_turn, mut earlier) = (TURN.lock().await, None);
    loop {
        let began = ARRIVALS.fetch_add(1, Relaxed);
        tokio::time::sleep(IDLE).await;
        close_idle(began, earlier.replace(began));
    }
}

/// Being heard since the `last` sweep spares a request that has just come. It does not spare a
/// client that has been sent nothing since the `earlier` one: that request never ends.
fn close_idle(last: u64, earlier: Option<u64>) {
    let idle = |_: &u64, seat: &mut Arc<Seat>| {
        let served = seat.served.load(Relaxed);
        served.max(seat.heard.load(Relaxed)) <= last || Some(served) <= earlier
    };
    SEATS.lock().extract_if(.., idle).for_each(|(_, seat)| seat.lose());
}

impl Drop for Seated {
    fn drop(&mut self) {
        SEATS.lock().remove(&self.arrival);
    }
}

impl AsyncRead for Seated {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let outcome = self.poll(cx, |socket, cx| socket.poll_read(cx, buffer));
        if outcome.is_ready() {
            self.seat.heard.store(ARRIVALS.load(Relaxed), Relaxed);
        }
        outcome
    }
}

impl AsyncWrite for Seated {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = self.poll(cx, |socket, cx| match pieces {
            // The kernel has a shorter way for this.
            [only] => socket.poll_write(cx, only),
            _ => socket.poll_write_vectored(cx, pieces),
        });
        if outcome.is_ready() {
            self.seat.served.store(ARRIVALS.load(Relaxed), Relaxed);
        }
        outcome
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    fn is_closed(socket: &mut Seated) -> bool {
        futures::FutureExt::now_or_never(socket.read_u8()).is_some_and(|read| read.is_err())
    }

    #[tokio::test]
    async fn one_sweep_closes_an_idle_connection_and_two_close_a_trickling_one() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let connect = async || {
            let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            (client, Seated::new(listener.accept().await.unwrap().0))
        };
        let (mut idle, mut slow, mut used) = (connect().await, connect().await, connect().await);
        let mut earlier = None;
        for _ in 0..2 {
            let began = ARRIVALS.fetch_add(1, Relaxed);
            slow.0.write_all(b"x").await.unwrap();
            slow.1.read_u8().await.unwrap();
            used.1.write_all(b"x").await.unwrap();
            close_idle(began, earlier.replace(began));
            assert!(is_closed(&mut idle.1));
        }
        used.1.write_all(b"x").await.unwrap();
        assert!(is_closed(&mut slow.1));
    }
}
