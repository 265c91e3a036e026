//! Turns Sapwood's Kafka settings into librdkafka's.

use rdkafka::{
    ClientConfig,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    error::KafkaError,
};

use super::context::Context;
use crate::{Error, KafkaConfig, Result, config::read_pem};

/// The largest record, as in Leafage.
pub(super) const MAX_RECORD_BYTES: &str = "10485760";

/// Properties that order, durability and fencing rest on, and their other spellings.
const RESERVED: [&str; 11] = [
    "acks",
    "allow.auto.create.topics",
    "auto.offset.reset",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.idempotence",
    "enable.partition.eof",
    "isolation.level",
    "request.required.acks",
    "topic.request.required.acks",
    "transactional.id",
];

const DEFAULTS: [(&str, &str); 10] = [
    ("client.id", "sapwood"),
    // The broker's own defaults would decide the number of partitions.
    ("allow.auto.create.topics", "false"),
    ("enable.metrics.push", "false"),
    ("message.max.bytes", MAX_RECORD_BYTES),
    ("socket.nagle.disable", "true"),
    ("socket.keepalive.enable", "true"),
    ("reconnect.backoff.ms", "20"),
    ("reconnect.backoff.max.ms", "500"),
    ("retry.backoff.ms", "10"),
    ("retry.backoff.max.ms", "250"),
];

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// How to reach one cluster.
#[derive(Clone)]
pub(crate) struct Cluster {
    common: ClientConfig,
    /// The operator's properties, which come last.
    properties: Vec<(String, String)>,
    /// Whether writers are fenced by a `transactional.id`.
    pub(super) transactional: bool,
}

impl Cluster {
    /// Checks the settings, without connecting.
    pub(crate) fn new(
        config: &KafkaConfig,
        brokers: &[String],
        transactional: bool,
    ) -> Result<Self> {
        // The error does not repeat them, since they may hold a password.
        if brokers.is_empty() || brokers.iter().any(|b| b.is_empty() || b.contains(['@', '/'])) {
            return Err(Error::Refused("Kafka needs one or more brokers, each HOST:PORT".into()));
        }
        if let Some(name) = config.properties.keys().find(|name| RESERVED.contains(&name.as_str()))
        {
            return Err(Error::Refused(format!("the Kafka property {name} cannot be changed")));
        }
        let mut common: ClientConfig =
            DEFAULTS.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        common.set("bootstrap.servers", brokers.join(",")).set_log_level(RDKafkaLogLevel::Info);
        secure(&mut common, config)?;
        let properties = config.properties.iter().map(|(k, v)| (k.clone(), v.0.clone())).collect();
        let cluster = Self { common, properties, transactional };
        cluster.settings(&[]).create_native_config().map_err(refused)?;
        Ok(cluster)
    }

    /// A new client, with the properties of its kind.
    pub(super) fn client<T: FromClientConfigAndContext<Context>>(
        &self,
        own: &[(&str, &str)],
    ) -> Result<T> {
        self.settings(own).create_with_context(Context::default()).map_err(refused)
    }

    fn settings(&self, own: &[(&str, &str)]) -> ClientConfig {
        let mut settings = self.common.clone();
        settings.extend(own.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        settings.extend(self.properties.iter().cloned());
        settings
    }
}

fn secure(settings: &mut ClientConfig, config: &KafkaConfig) -> Result<()> {
    let protocol = match (&config.credentials, &config.tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    settings.set("security.protocol", protocol);
    if let Some(tls) = &config.tls {
        match tls.ca.clone().or_else(|| std::env::var_os("SSL_CERT_FILE").map(Into::into)) {
            Some(ca) => settings.set("ssl.ca.pem", read_pem(&ca)?),
            // A bundled OpenSSL does not know where this system keeps its authorities.
            None => settings.set("ssl.ca.location", "probe"),
        };
        if let Some((cert, key)) = tls.identity()? {
            settings.set("ssl.certificate.pem", cert).set("ssl.key.pem", key);
        }
    }
    if let Some(credentials) = &config.credentials {
        let mechanism = config.sasl_mechanism.as_deref().unwrap_or("PLAIN").to_ascii_uppercase();
        if !MECHANISMS.contains(&mechanism.as_str()) {
            let known = MECHANISMS.join(", ");
            return Err(Error::Refused(format!(
                "SASL mechanism {mechanism} is not one of {known}"
            )));
        }
        settings.set("sasl.mechanism", mechanism);
        settings.set("sasl.username", &credentials.user);
        settings.set("sasl.password", &credentials.password.0);
    } else if config.sasl_mechanism.is_some() {
        return Err(Error::Refused("a SASL mechanism needs a Kafka user and password".into()));
    }
    Ok(())
}

fn refused(error: KafkaError) -> Error {
    Error::Refused(match error {
        // Its own text ends with the value, which may be a password.
        KafkaError::ClientConfig(_, why, name, _) => format!("bad Kafka property {name}: {why}"),
        error => format!("bad Kafka settings: {error}"),
    })
}
