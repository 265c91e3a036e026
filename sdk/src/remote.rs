//! Connections to a Sapwood port, for the follower and for any generated client.

use std::{fmt, time::Duration};

use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Uri},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The `FileDescriptorSet` of `proto/`, as reflection serves it.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// What a generated client is built on, as in `AdminServiceClient::new(remote.connect())`.
pub type Connection = InterceptedService<Channel, Bearer>;

/// How to prove who is calling, and whom to trust.
#[derive(Clone, Default)]
pub struct Access {
    /// Sent with each call as a bearer token.
    pub token: Option<String>,
    /// PEM certificates to trust for `https`, in place of the system's.
    pub ca_pem: Option<Vec<u8>>,
}

/// Why a connection cannot be set up. It never repeats a URL or a token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// There is no URL, or one of another form.
    #[error("a URL has the form http://HOST:PORT or https://HOST:PORT, with an optional /CHAIN")]
    Url,
    /// Two URLs, or a URL and the request, name different chains.
    #[error("more than one chain is named")]
    ChainsDiffer,
    /// The token cannot be put in a header.
    #[error("a token holds only printable ASCII")]
    Token,
    /// There are no usable certificates to trust.
    #[error("cannot set up TLS: {0}")]
    Tls(String),
}

/// A Sapwood port. It displays as its scheme, host and port.
#[derive(Clone)]
pub struct Remote {
    endpoint: Endpoint,
    origin: String,
    chain: String,
    bearer: Bearer,
}

impl Remote {
    /// Checks `url`, without connecting.
    pub fn new(url: &str, access: &Access) -> Result<Self, SetupError> {
        let uri: Uri = url.trim().parse().map_err(|_| SetupError::Url)?;
        let (Some(scheme @ ("http" | "https")), Some(authority), None) =
            (uri.scheme_str(), uri.authority(), uri.query())
        else {
            return Err(SetupError::Url);
        };
        let (host, port) = (authority.host(), authority.port());
        let plain = port.map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"));
        if host.is_empty() || plain != authority.as_str() {
            return Err(SetupError::Url);
        }
        let origin = format!("{scheme}://{authority}");
        let mut endpoint = Endpoint::from_shared(origin.clone())
            .map_err(|_| SetupError::Url)?
            .connect_timeout(CONNECT_TIMEOUT);
        if scheme == "https" {
            let tls = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
            let tls = match &access.ca_pem {
                Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
                None => tls.with_native_roots(),
            };
            endpoint = endpoint.tls_config(tls).map_err(|e| SetupError::Tls(root_cause(&e)))?;
        }
        let bearer = Bearer(access.token.as_deref().map(authorization).transpose()?);
        Ok(Self { endpoint, origin, chain: uri.path().trim_matches('/').to_owned(), bearer })
    }

    /// The chain in the URL's path; empty when it names none.
    pub fn chain(&self) -> &str {
        &self.chain
    }

    /// A connection that opens on first use, and again after it breaks. Needs a tokio runtime.
    pub fn connect(&self) -> Connection {
        InterceptedService::new(self.endpoint.connect_lazy(), self.bearer.clone())
    }

    /// Why a call to this port failed, in one line.
    pub fn explain(&self, status: &Status) -> String {
        match std::error::Error::source(status) {
            Some(source) => format!("cannot reach {self}: {}", root_cause(source)),
            None if status.message().is_empty() => format!("{self}: {}", status.code()),
            None => format!("{self}: {}", status.message()),
        }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.origin)
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.origin)
    }
}

fn authorization(token: &str) -> Result<AsciiMetadataValue, SetupError> {
    let value = format!("Bearer {token}").parse::<AsciiMetadataValue>();
    let mut value = value.ok().filter(|_| token.is_ascii()).ok_or(SetupError::Token)?;
    value.set_sensitive(true);
    Ok(value)
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Adds the token, if there is one, to each call.
#[derive(Clone, Debug)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}
