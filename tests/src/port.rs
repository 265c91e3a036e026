//! Loopback ports that stay reserved while their servers start, die and start again.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use tokio::net::TcpSocket;

/// A free loopback port, which displays as `127.0.0.1:N`. Connections are refused until something
/// listens on it.
///
/// It holds a socket that is bound but does not listen. Linux then gives the port to nobody who
/// asks for a free one, yet lets a server bind it with `SO_REUSEADDR`. Other systems refuse that
/// bind, so there the port is only known to have been free.
#[derive(Clone, Debug)]
pub struct Port {
    addr: SocketAddr,
    _reservation: Option<Arc<TcpSocket>>,
}

impl Port {
    /// Reserves a port until the last clone is dropped.
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().expect("a socket");
        socket.set_reuseaddr(true).expect("SO_REUSEADDR");
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).expect("a free port");
        let addr = socket.local_addr().expect("a bound address");
        Self { addr, _reservation: cfg!(target_os = "linux").then(|| Arc::new(socket)) }
    }

    /// Its address.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// `http://127.0.0.1:N`.
    pub fn url(&self) -> String {
        format!("http://{self}")
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.addr.fmt(f)
    }
}
