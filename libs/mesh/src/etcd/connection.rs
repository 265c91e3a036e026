//! Talks to one etcd member at a time, and moves to the next when it fails or falls silent.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tonic::Code;
use url::Url;

use crate::{Error, EtcdConfig, Result, Tls, config::read_pem, error::with_causes};

/// The longest wait for an answer.
pub(super) const TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Connection {
    members: Vec<(String, ConnectOptions)>,
    current: Mutex<Arc<Session>>,
    /// Whether the last failure has been logged, and nothing has succeeded since.
    failing: AtomicBool,
}

/// One connection to one member.
#[derive(Default)]
pub(super) struct Session {
    member: usize,
    client: OnceCell<Client>,
    /// Held by the watch that sends heartbeats.
    pub(super) heartbeat: tokio::sync::Mutex<()>,
    /// Cancelled when a heartbeat fails.
    pub(super) silent: CancellationToken,
}

impl Session {
    fn new(member: usize) -> Arc<Self> {
        Arc::new(Self { member, ..Self::default() })
    }
}

impl Connection {
    pub(super) fn new(config: &EtcdConfig) -> Result<Self> {
        // Without a leader, a member cut off from the rest would keep its watches open and idle.
        let mut options = ConnectOptions::new().with_require_leader(true);
        if let Some(credentials) = &config.credentials {
            let (user, password) = (&credentials.user, &credentials.password.0);
            options = options.with_user(user, password).with_auto_token_refresh(true);
        }
        let member = |endpoint: &String| {
            let url = member_url(endpoint, config.tls.is_some())?;
            if !url.starts_with("https:") {
                return Ok((url, options.clone()));
            }
            let tls = tls_options(&config.tls.clone().unwrap_or_default())?;
            Ok((url, options.clone().with_tls(tls)))
        };
        let members: Vec<_> = config.endpoints.iter().map(member).collect::<Result<_>>()?;
        if members.is_empty() {
            return Err(Error::Refused("etcd needs at least one endpoint".into()));
        }
        Ok(Self { members, current: Mutex::new(Session::new(0)), failing: false.into() })
    }

    pub(super) fn has_spare_member(&self) -> bool {
        self.members.len() > 1
    }

    pub(super) fn session(&self) -> Arc<Session> {
        self.current.lock().clone()
    }

    /// Makes one request of the current member. It is never repeated: a write may have landed.
    pub(super) async fn call<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        timeout: Duration,
        request: impl FnOnce(Client) -> F,
    ) -> Result<T> {
        self.call_on(&self.session(), timeout, request).await
    }

    pub(super) async fn call_on<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        session: &Arc<Session>,
        timeout: Duration,
        request: impl FnOnce(Client) -> F,
    ) -> Result<T> {
        let (url, options) = &self.members[session.member];
        let attempt = async {
            let connect = || Client::connect([url], Some(options.clone()));
            let client = session.client.get_or_try_init(connect).await.map_err(describe)?;
            Ok(request(client.clone()).await)
        };
        let reason = match tokio::time::timeout(timeout, attempt).await {
            Ok(Ok(Ok(answer))) => {
                if self.failing.swap(false, Ordering::Relaxed) {
                    tracing::info!("etcd answers again, at {url}");
                }
                return Ok(answer);
            }
            Ok(Ok(Err(error))) => match refusal(&error) {
                Some(refusal) => return Err(refusal),
                None => describe(error),
            },
            Ok(Err(reason)) => reason,
            Err(_) => format!("no answer in {timeout:.1?}"),
        };
        Err(self.abandon(session, &reason))
    }

    /// Sends later requests over a new connection, to the next member.
    pub(super) fn abandon(&self, session: &Arc<Session>, reason: &str) -> Error {
        let mut current = self.current.lock();
        if Arc::ptr_eq(&current, session) {
            *current = Session::new((session.member + 1) % self.members.len());
        }
        let error = unavailable(format!("{}: {reason}", self.members[session.member].0));
        if !self.failing.swap(true, Ordering::Relaxed) {
            tracing::warn!("{error}");
        }
        error
    }
}

fn unavailable(reason: String) -> Error {
    Error::Unavailable { service: "etcd", reason }
}

/// The error for a request that a healthy member turned down.
fn refusal(error: &etcd_client::Error) -> Option<Error> {
    let etcd_client::Error::GRpcStatus(status) = error else { return None };
    let message = status.message();
    match status.code() {
        // A lease that has ended.
        Code::NotFound => Some(unavailable(message.to_owned())),
        // A change of users or roles makes a token stale, and a new connection brings a new one.
        Code::InvalidArgument if message.contains("auth") || message.contains("user") => None,
        Code::InvalidArgument => Some(Error::Refused(format!("etcd refused: {message}"))),
        _ => None,
    }
}

pub(super) fn describe(error: etcd_client::Error) -> String {
    match error {
        etcd_client::Error::GRpcStatus(status) => {
            with_causes(status.message(), std::error::Error::source(&status))
        }
        etcd_client::Error::TransportError(error) => with_causes("cannot connect", Some(&error)),
        error => error.to_string(),
    }
}

/// No error repeats the endpoint, which may hold a password.
fn member_url(endpoint: &str, tls: bool) -> Result<String> {
    let refuse = |rule| Err(Error::Refused(format!("an etcd endpoint {rule}")));
    let scheme = match endpoint.contains("://") {
        true => "",
        false if tls => "https://",
        false => "http://",
    };
    match Url::parse(&format!("{scheme}{endpoint}")) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            refuse("cannot hold credentials; give the etcd user and password as settings")
        }
        Ok(url) if tls && url.scheme() == "http" => refuse("must be https:// when TLS is set"),
        Ok(url) if ["http", "https"].contains(&url.scheme()) && url.path() == "/" => {
            Ok(url.origin().ascii_serialization())
        }
        _ => refuse("must be HOST:PORT, http://HOST:PORT or https://HOST:PORT"),
    }
}

fn tls_options(tls: &Tls) -> Result<TlsOptions> {
    let options = match &tls.ca {
        Some(ca) => TlsOptions::new().ca_certificate(Certificate::from_pem(read_pem(ca)?)),
        None => TlsOptions::new().with_native_roots(),
    };
    Ok(match tls.identity()? {
        Some((cert, key)) => options.identity(Identity::from_pem(cert, key)),
        None => options,
    })
}
