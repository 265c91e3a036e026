//! The process's one TLS client setup: ring, and the system's roots or `SSL_CERT_FILE`.

use std::sync::{Arc, LazyLock, OnceLock};

use rustls::{
    ClientConfig, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};

/// Makes ring the provider for every library in this process that uses rustls, and returns it.
#[expect(deprecated, reason = "jsonrpsee links ring in any case, and one provider is enough")]
pub fn install_provider() -> Arc<CryptoProvider> {
    let provider = rustls::crypto::ring::default_provider();
    // An error means that it is installed already.
    let _ = provider.clone().install_default();
    Arc::new(provider)
}

pub(crate) static OWN_ROOTS: OnceLock<Vec<u8>> = OnceLock::new();

/// Also trusts these PEM certificates. It must come before the first connection.
pub fn trust(pem: Vec<u8>) {
    OWN_ROOTS.get_or_init(|| pem);
}

pub(crate) static CONFIG: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    let found = rustls_native_certs::load_native_certs();
    for error in found.errors {
        tracing::warn!("cannot load TLS roots: {error}");
    }
    roots.add_parsable_certificates(found.certs);
    let own = OWN_ROOTS.get().into_iter().flat_map(|pem| CertificateDer::pem_slice_iter(pem));
    roots.add_parsable_certificates(own.flatten());
    let builder = ClientConfig::builder_with_provider(install_provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports TLS 1.2 and 1.3");
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth())
});
