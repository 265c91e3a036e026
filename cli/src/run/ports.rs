//! The listening sockets, and how others name them.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::{
    ServerConfig,
    pki_types::{PrivateKeyDer, pem::PemObject},
};
use sapwood_upstream::tls::install_provider;
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;

use super::Roles;
use crate::settings::{self, Advertised, certificates};

/// The kernel lowers it to its own limit.
const BACKLOG: u32 = 65_535;

pub(super) struct Ports {
    /// A publisher has no clients.
    pub(super) client: Option<Port>,
    pub(super) admin: Port,
}

pub(super) struct Port {
    pub(super) listener: TcpListener,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) address: SocketAddr,
}

impl Ports {
    pub(super) fn bind(roles: Roles, settings: &settings::Ports) -> Result<Self> {
        // Each connection takes a descriptor, and many systems start a process with 1024.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        let tls = acceptor(settings)?;
        let client = || Port::bind("--listen", settings.listen, tls.clone());
        let client = (roles != Roles::Publisher).then(client).transpose()?;
        let tls = tls.filter(|_| settings.admin_tls);
        let admin = Port::bind("--admin-listen", settings.admin_listen, tls)?;
        if let Some(client) = &client {
            tracing::info!("serving clients on {}", client.url_of(client.address));
        }
        tracing::info!("serving operators on {}", admin.url_of(admin.address));
        Ok(Self { client, admin })
    }
}

impl Port {
    fn bind(flag: &str, address: SocketAddr, tls: Option<TlsAcceptor>) -> Result<Self> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let listener = listen().map_err(|error: io::Error| {
            let reason = match error.kind() {
                io::ErrorKind::AddrInUse => "the port is in use".to_owned(),
                _ => error.to_string(),
            };
            anyhow!("cannot listen on {address}: {reason}; choose another with {flag}")
        })?;
        Ok(Self { address: listener.local_addr()?, listener, tls })
    }

    fn url_of(&self, host: impl std::fmt::Display) -> String {
        format!("{}://{host}", if self.tls.is_some() { "https" } else { "http" })
    }

    /// Its URL from this machine.
    pub(super) fn url(&self) -> String {
        match self.address.ip().is_unspecified() {
            true => self.url_of(SocketAddr::from((Ipv4Addr::LOCALHOST, self.address.port()))),
            false => self.url_of(self.address),
        }
    }

    /// Its URL for other processes.
    pub(super) fn advertised(&self, given: Option<&Advertised>) -> String {
        match given {
            Some(given) => given.url(self.tls.is_some(), self.address.port()),
            None if self.address.ip().is_unspecified() => {
                self.url_of(format_args!("{}:{}", host_name(), self.address.port()))
            }
            None => self.url(),
        }
    }
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub(super) fn acceptor(settings: &settings::Ports) -> Result<Option<TlsAcceptor>> {
    let (cert, key) = match (&settings.tls_cert, &settings.tls_key) {
        (Some(cert), Some(key)) => (cert, key),
        (None, None) if settings.admin_tls => bail!("--admin-tls needs --tls-cert and --tls-key"),
        (None, None) => return Ok(None),
        _ => bail!("--tls-cert and --tls-key are given together"),
    };
    let chain = certificates(cert)?;
    let private = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read a private key from {}", key.display()))?;
    let mut config = ServerConfig::builder_with_provider(install_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private)
        .with_context(|| format!("{} is not the key of {}", key.display(), cert.display()))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Some(Arc::new(config).into()))
}
