//! Which side of each seam to use, and how to reach it.

use std::{
    collections::BTreeMap,
    fmt,
    num::NonZeroU64,
    path::{Path, PathBuf},
};

use crate::{Error, Result, error::unusable};

/// The settings of all three seams. A seam whose server is not named is embedded.
#[derive(Clone, Debug)]
pub struct SeamsConfig {
    /// Where the embedded seams keep their data. Nothing is created there until one is used.
    pub data_dir: PathBuf,
    /// The registry's server.
    pub etcd: Option<EtcdConfig>,
    /// The logs' server.
    pub kafka: Option<KafkaConfig>,
    /// The objects' server.
    pub s3: Option<S3Config>,
    /// The logs' names.
    pub topics: Topics,
    /// How many records each embedded log keeps.
    pub log_retention: NonZeroU64,
    /// Writes to Kafka without transactions, because Leafage's writer and checker cannot read the
    /// tail of a topic that ends in a transaction marker. The broker then fences no one. A writer
    /// stops when it finds that another has appended, but one that stalls between that check and
    /// its send can still land that one append after its successor's. An append of several records
    /// may also land in part.
    pub leafage_compatible: bool,
}

impl Default for SeamsConfig {
    fn default() -> Self {
        Self {
            data_dir: "sapwood-data".into(),
            etcd: None,
            kafka: None,
            s3: None,
            topics: Topics::default(),
            log_retention: const { NonZeroU64::new(1_000_000).unwrap() },
            leafage_compatible: false,
        }
    }
}

/// The logs' names. `{chain}` stands for the chain id, or for `{id}_{version}` in version mode.
#[derive(Clone, Debug)]
pub struct Topics {
    /// Leafage's inner topic.
    pub published: String,
    /// Leafage's outer topic; in version mode, the version's own.
    pub confirmed: String,
    /// In version mode, the outer topic that all versions share. Here `{chain}` is the bare id.
    pub singleton: String,
}

impl Default for Topics {
    fn default() -> Self {
        Self {
            published: "nodex_pipeline_{chain}".into(),
            confirmed: "pipeline_{chain}".into(),
            singleton: "pipeline_{chain}".into(),
        }
    }
}

/// How to reach etcd.
#[derive(Clone, Debug, Default)]
pub struct EtcdConfig {
    /// Its members, each a URL or `host:port`. `https://` turns TLS on.
    pub endpoints: Vec<String>,
    /// Put before every key, as it is. Leafage's writer and checker need it empty.
    pub prefix: String,
    /// Turns TLS on.
    pub tls: Option<Tls>,
    /// An etcd user.
    pub credentials: Option<Credentials>,
}

/// How to reach Kafka.
#[derive(Clone, Debug, Default)]
pub struct KafkaConfig {
    /// Brokers to start from, each `host:port`.
    pub brokers: Vec<String>,
    /// The brokers of the confirmed topics, when those are in another cluster.
    pub confirmed_brokers: Vec<String>,
    /// Turns TLS on.
    pub tls: Option<Tls>,
    /// Turns SASL on.
    pub credentials: Option<Credentials>,
    /// `PLAIN` (the default), `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    pub sasl_mechanism: Option<String>,
    /// Further librdkafka properties. Those that the guarantees rest on are refused.
    pub properties: BTreeMap<String, Secret>,
}

/// How to reach S3. The endpoint, region and credentials come from the usual `AWS_*` variables.
#[derive(Clone, Debug, Default)]
pub struct S3Config {
    /// `s3://BUCKET` or `s3://BUCKET/PREFIX`: Leafage's inner bucket.
    pub url: String,
    /// Leafage's outer bucket, when it is another.
    pub outer_url: Option<String>,
    /// Values that replace `AWS_*` variables, by the same names.
    pub variables: BTreeMap<String, Secret>,
}

/// PEM files for TLS to a server.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// This client's certificate, for a server that asks for one.
    pub cert: Option<PathBuf>,
    /// That certificate's private key.
    pub key: Option<PathBuf>,
}

/// A user and password.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// The user's name.
    pub user: String,
    /// The password.
    pub password: Secret,
}

/// Text that is never printed.
#[derive(Clone)]
pub struct Secret(pub String);

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl Tls {
    /// The client's certificate and key, as PEM.
    pub(crate) fn identity(&self) -> Result<Option<(String, String)>> {
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Ok(Some((read_pem(cert)?, read_pem(key)?))),
            (None, None) => Ok(None),
            _ => Err(Error::Refused("a TLS certificate and its key are given together".into())),
        }
    }
}

pub(crate) fn read_pem(path: &Path) -> Result<String> {
    match std::fs::read_to_string(path) {
        Ok(pem) if pem.contains("-----BEGIN ") => Ok(pem),
        Ok(_) => Err(unusable(path, "it is not a PEM file")),
        Err(error) => Err(unusable(path, error)),
    }
}
