//! A throwaway certificate authority, and a certificate for loopback that it signed.

use std::{fs, path::PathBuf, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;

/// PEM files for `localhost` and `127.0.0.1`, good for servers and clients alike.
#[derive(Debug)]
pub struct Certs {
    /// The authority's certificate, as for `SSL_CERT_FILE`.
    pub ca: PathBuf,
    /// The certificate.
    pub cert: PathBuf,
    /// Its PKCS #8 key.
    pub key: PathBuf,
    _dir: TempDir,
}

impl Certs {
    /// Makes a new authority, which nothing trusts yet.
    pub fn generate() -> Self {
        let params = |name: &str| {
            let hosts = ["localhost".to_owned(), "127.0.0.1".to_owned()];
            let mut params = CertificateParams::new(hosts).expect("valid names");
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let new_key = || KeyPair::generate().expect("a key");
        let mut authority = params("Sapwood test authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, new_key()).expect("an authority");
        let key = new_key();
        let cert = params("localhost").signed_by(&key, &authority).expect("a certificate");

        let dir = TempDir::with_prefix("sapwood-certs-").expect("a temporary folder");
        let write = |name: &str, pem: String| {
            let path = dir.path().join(name);
            fs::write(&path, pem).expect("a PEM file");
            path
        };
        Self {
            ca: write("ca.pem", authority.pem()),
            cert: write("cert.pem", cert.pem()),
            key: write("key.pem", key.serialize_pem()),
            _dir: dir,
        }
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        let cert = CertificateDer::from_pem_file(&self.cert).expect("the certificate");
        let key = PrivateKeyDer::from_pem_file(&self.key).expect("the key");
        #[expect(deprecated, reason = "ring is the workspace's one provider")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![cert], key));
        Arc::new(config.expect("a TLS configuration")).into()
    }
}
