//! A TCP relay that can delay, cut or stall what passes through it.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split},
    net::TcpStream,
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};
use tokio_rustls::TlsAcceptor;

use crate::{Certs, listener::Listener};

#[derive(Clone, Copy, Default)]
struct Faults {
    delay: Duration,
    blackhole: bool,
}

/// A port that relays to another.
pub struct Link {
    listener: Listener,
    faults: watch::Sender<Faults>,
    scheme: &'static str,
}

impl Link {
    /// A healthy link to `target`.
    pub async fn to(target: SocketAddr) -> Self {
        Self::start(target, None).await
    }

    /// A link that takes TLS, and relays plain bytes to `target`.
    pub async fn tls_to(target: SocketAddr, certs: &Certs) -> Self {
        Self::start(target, Some(certs.acceptor())).await
    }

    async fn start(target: SocketAddr, tls: Option<TlsAcceptor>) -> Self {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let (faults, watching) = watch::channel(Faults::default());
        let listener = Listener::start(move |tcp| {
            let (tls, faults) = (tls.clone(), watching.clone());
            async move {
                // However a connection ends, both of its sides are closed.
                let _ = match tls {
                    Some(tls) => {
                        async { relay(tls.accept(tcp).await?, target, faults).await }.await
                    }
                    None => relay(tcp, target, faults).await,
                };
            }
        });
        Self { listener: listener.await, faults, scheme }
    }

    /// The address to connect to.
    pub fn addr(&self) -> SocketAddr {
        self.listener.port.addr()
    }

    /// The same as an `http://` or `https://` URL.
    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.addr())
    }

    /// Delays all bytes, in each direction, by this much.
    pub fn delay(&self, delay: Duration) {
        self.faults.send_modify(|faults| faults.delay = delay);
    }

    /// Closes every connection and refuses new ones.
    pub async fn cut(&self) {
        self.listener.close().await;
    }

    /// Keeps connections open and accepts new ones, but delivers nothing until it is healed.
    pub fn blackhole(&self) {
        self.faults.send_modify(|faults| faults.blackhole = true);
    }

    /// Removes every fault.
    pub async fn heal(&self) {
        self.faults.send_replace(Faults::default());
        self.listener.open().await;
    }
}

async fn relay(
    client: impl AsyncRead + AsyncWrite,
    target: SocketAddr,
    faults: watch::Receiver<Faults>,
) -> io::Result<()> {
    let server = TcpStream::connect(target).await?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = split(client);
    let (from_server, to_server) = split(server);
    let up = pump(from_client, to_server, faults.clone());
    tokio::try_join!(up, pump(from_server, to_client, faults)).map(drop)
}

/// Reads ahead of the writes, so that a delay adds latency and does not limit throughput.
async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut faults: watch::Receiver<Faults>,
) -> io::Result<()> {
    let (queue, mut queued) = mpsc::channel(1024);
    let read = async move {
        loop {
            let mut chunk = Vec::with_capacity(16 << 10);
            // An empty chunk stands for the end, which a fault holds back like any other.
            let ended = from.read_buf(&mut chunk).await.unwrap_or(0) == 0;
            if queue.send((Instant::now(), chunk)).await.is_err() || ended {
                return Ok(());
            }
        }
    };
    let write = async {
        while let Some((sent, chunk)) = queued.recv().await {
            let passing = faults.wait_for(|faults| !faults.blackhole);
            let delay = passing.await.map_err(io::Error::other)?.delay;
            if !delay.is_zero() {
                sleep_until(sent + delay).await;
            }
            to.write_all(&chunk).await?;
            to.flush().await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
