//! One conformance suite for each seam, run against its embedded side and its real server, then
//! what only a server can do: refuse credentials, stall, restart and forget.

mod election;
mod etcd;
mod kafka;
mod log;
mod objects;
mod registry;
mod s3;

use std::sync::atomic::{AtomicU64, Ordering};

use sapwood_chain::ChainKey;
use sapwood_mesh::{Credentials, Error, Mesh, Seams, SeamsConfig, Tls};
use sapwood_tests::{Certs, PASSWORD, USER};
use tempfile::TempDir;

/// The seams of one process.
struct Side {
    seams: Seams,
    _dir: TempDir,
}

impl Side {
    fn open(config: SeamsConfig) -> Self {
        let dir = TempDir::new().unwrap();
        let config = SeamsConfig { data_dir: dir.path().into(), ..config };
        Self { seams: Seams::open(config).unwrap(), _dir: dir }
    }

    fn embedded() -> Self {
        Self::open(SeamsConfig::default())
    }

    /// A chain that nothing has used.
    fn fresh(&self) -> Mesh {
        static NEXT: AtomicU64 = AtomicU64::new(1000);
        self.mesh(&ChainKey::new(NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    fn mesh(&self, chain: &ChainKey) -> Mesh {
        self.seams.mesh(chain).unwrap()
    }
}

fn trusting(certs: &Certs) -> Option<Tls> {
    Some(Tls { ca: Some(certs.ca.clone()), ..Tls::default() })
}

fn login(password: &str) -> Option<Credentials> {
    Some(Credentials { user: USER.into(), password: password.into() })
}

/// The server could not be used, and the error gives this cause and no password.
#[track_caller]
fn is_unavailable<T>(outcome: Result<T, Error>, cause: &str) {
    let Err(error @ Error::Unavailable { .. }) = outcome else {
        panic!("expected {cause:?}, got {:?}", outcome.map(drop));
    };
    let text = error.to_string();
    assert!(text.contains(cause) && !text.contains(PASSWORD), "{text}");
}

/// Runs each case on a chain of its own.
macro_rules! cases {
    ($side:expr; $($case:ident),+ $(,)?) => {$(
        println!("case: {}", stringify!($case));
        Box::pin(sapwood_tests::within(stringify!($case), $case($side.fresh()))).await;
    )+};
}
pub(crate) use cases;

#[tokio::test]
async fn the_embedded_log_conforms() {
    let side = Side::embedded();
    log::conforms(&side).await;
    log::taking_the_writer_is_what_fences(side.fresh()).await;
}

#[tokio::test]
async fn the_embedded_registry_conforms() {
    let side = Side::embedded();
    registry::conforms(&side).await;
    election::conforms(&side).await;
}

#[tokio::test]
async fn the_embedded_objects_conform() {
    objects::conforms(&Side::embedded()).await;
}
