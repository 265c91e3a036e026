//! The settings of etcd, Kafka and S3.

use std::{num::NonZeroU64, path::PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use sapwood_mesh::{
    Credentials, EtcdConfig, KafkaConfig, S3Config, SeamsConfig, Tls, Topics, UsageTopic,
};
use serde::Serialize;

use super::{
    Settings,
    values::{Property, Secret, name},
};

#[derive(Args, Serialize)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Seams {
    /// Keeps the registry in etcd; https:// turns TLS on
    #[arg(long, value_name = "URL")]
    pub(crate) etcd: Vec<String>,
    /// Put before every etcd key
    #[arg(long, value_name = "PREFIX")]
    etcd_prefix: Option<String>,
    /// An etcd user
    #[arg(long, value_name = "USER")]
    etcd_user: Option<String>,
    /// That user's password
    #[arg(long, value_name = "PASSWORD")]
    etcd_password: Option<Secret>,
    /// Certificates to trust for etcd, in place of the system's
    #[arg(long, value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, value_name = "FILE")]
    etcd_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE")]
    etcd_key: Option<PathBuf>,

    /// Keeps the logs in Kafka
    #[arg(long, value_name = "HOSTS")]
    pub(crate) kafka: Vec<String>,
    /// The brokers of the confirmed topics, when those are in another cluster
    #[arg(long, value_name = "HOSTS")]
    kafka_confirmed: Vec<String>,
    /// Reaches Kafka over TLS, as --kafka-ca and --kafka-cert also do
    #[arg(long)]
    kafka_tls: bool,
    /// Certificates to trust for Kafka, in place of the system's
    #[arg(long, value_name = "FILE")]
    kafka_ca: Option<PathBuf>,
    /// A client certificate for Kafka
    #[arg(long, value_name = "FILE")]
    kafka_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE")]
    kafka_key: Option<PathBuf>,
    /// A SASL user
    #[arg(long, value_name = "USER")]
    kafka_user: Option<String>,
    /// That user's password
    #[arg(long, value_name = "PASSWORD")]
    kafka_password: Option<Secret>,
    /// PLAIN (the default), SCRAM-SHA-256 or SCRAM-SHA-512
    #[arg(long, value_name = "NAME")]
    kafka_mechanism: Option<String>,
    /// A further librdkafka property; repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    kafka_property: Vec<Property>,
    /// The log of published blocks
    #[arg(long, value_name = "TOPIC", default_value_t = Topics::default().published)]
    published_topic: String,
    /// The log of confirmed blocks
    #[arg(long, value_name = "TOPIC", default_value_t = Topics::default().confirmed)]
    confirmed_topic: String,
    /// With --chain-version, the log of confirmed blocks that all versions share
    #[arg(long, value_name = "TOPIC", default_value_t = Topics::default().singleton)]
    singleton_topic: String,
    /// The records that each log keeps, when it is not in Kafka
    #[arg(long, value_name = "N", default_value_t = SeamsConfig::default().log_retention)]
    log_retention: NonZeroU64,

    /// Keeps objects in S3, reached as the AWS_* variables say
    #[arg(long, value_name = "s3://BUCKET")]
    pub(crate) s3: Option<String>,
    /// The bucket of block files and validations, when it is another
    #[arg(long, value_name = "s3://BUCKET")]
    s3_outer: Option<String>,
    /// Replaces AWS_REGION
    #[arg(long, value_name = "REGION", value_parser = name)]
    s3_region: Option<String>,

    /// For a cluster that still holds Leafage's parts: no Kafka transactions, and only rising tips
    #[arg(long)]
    pub(super) leafage_compatible: bool,
}

impl Settings {
    pub(crate) fn seams_config(&self) -> Result<SeamsConfig> {
        let seams = &self.seams;
        Ok(SeamsConfig {
            data_dir: self.data_dir.clone(),
            etcd: seams.etcd()?,
            kafka: seams.kafka(!self.records.usage_kafka.is_empty())?,
            s3: seams.s3()?,
            topics: Topics {
                published: seams.published_topic.clone(),
                confirmed: seams.confirmed_topic.clone(),
                singleton: seams.singleton_topic.clone(),
            },
            log_retention: seams.log_retention,
            leafage_compatible: seams.leafage_compatible,
        })
    }
}

impl Settings {
    /// The usage brokers are reached as those of the logs are.
    pub(crate) fn usage_topic(&self) -> Result<Option<UsageTopic>> {
        let (brokers, topic) = (self.records.usage_kafka.clone(), self.records.usage_topic.clone());
        let config = KafkaConfig { brokers, ..self.seams.kafka_config()? };
        Ok((!config.brokers.is_empty()).then(|| UsageTopic::open(&config, topic)).transpose()?)
    }
}

impl Seams {
    fn etcd(&self) -> Result<Option<EtcdConfig>> {
        let tls = tls(false, [&self.etcd_ca, &self.etcd_cert, &self.etcd_key]);
        let credentials = credentials("etcd", &self.etcd_user, &self.etcd_password)?;
        if self.etcd.is_empty() {
            let unused = tls.is_some() || credentials.is_some() || self.etcd_prefix.is_some();
            ensure!(!unused, "the --etcd-* settings need --etcd");
            return Ok(None);
        }
        let prefix = self.etcd_prefix.clone().unwrap_or_default();
        Ok(Some(EtcdConfig { endpoints: self.etcd.clone(), prefix, tls, credentials }))
    }

    fn kafka_config(&self) -> Result<KafkaConfig> {
        let properties = self.kafka_property.iter();
        Ok(KafkaConfig {
            brokers: self.kafka.clone(),
            confirmed_brokers: self.kafka_confirmed.clone(),
            tls: tls(self.kafka_tls, [&self.kafka_ca, &self.kafka_cert, &self.kafka_key]),
            credentials: credentials("kafka", &self.kafka_user, &self.kafka_password)?,
            sasl_mechanism: self.kafka_mechanism.clone(),
            properties: properties.map(|p| (p.name.clone(), p.value.reveal().into())).collect(),
        })
    }

    fn kafka(&self, for_usage: bool) -> Result<Option<KafkaConfig>> {
        let config = self.kafka_config()?;
        if self.kafka.is_empty() {
            let listed = !config.confirmed_brokers.is_empty() || !config.properties.is_empty();
            let secured = config.tls.is_some() || config.credentials.is_some();
            ensure!(for_usage || !listed && !secured, "the --kafka-* settings need --kafka");
            return Ok(None);
        }
        Ok(Some(config))
    }

    /// One bucket alone is both the inner and the outer.
    fn s3(&self) -> Result<Option<S3Config>> {
        let Some(url) = self.s3.clone().or_else(|| self.s3_outer.clone()) else {
            ensure!(self.s3_region.is_none(), "--s3-region needs --s3");
            return Ok(None);
        };
        let region = self.s3_region.iter().map(|region| ("AWS_REGION".to_owned(), region.into()));
        Ok(Some(S3Config { url, outer_url: self.s3_outer.clone(), variables: region.collect() }))
    }
}

fn tls(on: bool, files: [&Option<PathBuf>; 3]) -> Option<Tls> {
    let on = on || files.iter().any(|file| file.is_some());
    let [ca, cert, key] = files.map(Clone::clone);
    on.then_some(Tls { ca, cert, key })
}

fn credentials(
    server: &str,
    user: &Option<String>,
    password: &Option<Secret>,
) -> Result<Option<Credentials>> {
    match (user.clone(), password) {
        (Some(user), Some(password)) => {
            Ok(Some(Credentials { user, password: password.reveal().into() }))
        }
        (None, None) => Ok(None),
        _ => bail!("--{server}-user and --{server}-password are given together"),
    }
}
