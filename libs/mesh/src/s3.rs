//! Objects in S3, or in a server that speaks its protocol.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use object_store::{
    BackoffConfig, Certificate, ClientOptions, ObjectStore, RetryConfig, aws::AmazonS3Builder,
    prefix::PrefixStore,
};
use url::Url;

use crate::{Error, Result, S3Config, config::read_pem};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest silence within a request.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_millis(500),
        base: 2.0,
    },
    max_retries: 3,
    retry_timeout: Duration::from_secs(5),
};

/// Each of these spares the client from asking the instance's metadata service for credentials.
const CREDENTIAL_SOURCES: [&[&str]; 4] = [
    &["AWS_ACCESS_KEY_ID"],
    &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
    &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
];

/// The buckets that all chains share.
pub(crate) struct Buckets {
    pub(crate) inner: Bucket,
    pub(crate) outer: Bucket,
    pub(crate) region: String,
}

#[derive(Clone)]
pub(crate) struct Bucket {
    pub(crate) name: String,
    pub(crate) store: Arc<dyn ObjectStore>,
}

/// The `AWS_*` variables that are set and not empty.
struct Variables(BTreeMap<String, String>);

impl Buckets {
    /// Checks the settings, without connecting.
    pub(crate) fn new(config: &S3Config) -> Result<Self> {
        let variables = Variables::read(config);
        let builder = variables.builder()?;
        let inner = bucket(builder.clone(), &config.url)?;
        let outer = config.outer_url.as_ref().map(|url| bucket(builder, url)).transpose()?;
        let region = variables.first(&["AWS_REGION", "AWS_DEFAULT_REGION"]).unwrap_or("us-east-1");
        Ok(Self { outer: outer.unwrap_or_else(|| inner.clone()), inner, region: region.to_owned() })
    }
}

fn bucket(builder: AmazonS3Builder, url: &str) -> Result<Bucket> {
    // The error does not repeat the URL, which may hold a key.
    let malformed =
        || Error::Refused("a bucket is named as s3://BUCKET or s3://BUCKET/PREFIX".into());
    let place = url.strip_prefix("s3://").ok_or_else(malformed)?;
    let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if name.is_empty() || !name.chars().all(allowed) || prefix.contains(['?', '#']) {
        return Err(malformed());
    }
    let prefix = object_store::path::Path::parse(prefix).map_err(|_| malformed())?;
    let store = builder.with_bucket_name(name).build().map_err(refused)?;
    Ok(Bucket { name: name.to_owned(), store: Arc::new(PrefixStore::new(store, prefix)) })
}

fn refused(reason: impl std::fmt::Display) -> Error {
    Error::Refused(format!("bad S3 settings: {reason}"))
}

impl Variables {
    fn read(config: &S3Config) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let mut all: BTreeMap<_, _> = std::env::vars_os().filter_map(text).collect();
        all.extend(config.variables.iter().map(|(name, value)| (name.clone(), value.0.clone())));
        all.retain(|name, value| name.starts_with("AWS_") && !value.is_empty());
        Self(all)
    }

    fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|&name| self.0.get(name)).map(String::as_str)
    }

    fn is_true(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn builder(&self) -> Result<AmazonS3Builder> {
        let is_set = |names: &&[&str]| names.iter().all(|&name| self.0.contains_key(name));
        if self.is_true("AWS_EC2_METADATA_DISABLED")
            && !self.is_true("AWS_SKIP_SIGNATURE")
            && !CREDENTIAL_SOURCES.iter().any(is_set)
        {
            return Err(refused("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
        }
        sapwood_upstream::tls::install_provider();
        let builder = AmazonS3Builder::new().with_client_options(self.client()?).with_retry(RETRY);
        Ok(self.0.iter().fold(builder, |builder, (name, value)| {
            match name.to_ascii_lowercase().parse() {
                Ok(key) => builder.with_config(key, value),
                Err(_) => builder,
            }
        }))
    }

    fn client(&self) -> Result<ClientOptions> {
        let mut client = ClientOptions::new()
            .with_connect_timeout(CONNECT_TIMEOUT)
            .with_read_timeout(READ_TIMEOUT);
        let endpoint = self.first(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]);
        if let Some(endpoint) = endpoint {
            let usable = |url: &Url| {
                let bare = url.username().is_empty() && url.password().is_none();
                ["http", "https"].contains(&url.scheme()) && bare && url.query().is_none()
            };
            let Some(url) = Url::parse(endpoint).ok().filter(usable) else {
                return Err(refused("the endpoint must be an http(s) URL without credentials"));
            };
            client = client.with_allow_http(url.scheme() == "http");
        }
        if let Some(bundle) = self.0.get("AWS_CA_BUNDLE") {
            let pem = read_pem(Path::new(bundle))?;
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).map_err(refused)?;
            client = client.with_no_system_certificates(true);
            client = roots.into_iter().fold(client, ClientOptions::with_root_certificate);
        }
        Ok(client)
    }
}
