//! Opens the side of each seam that the configuration names, when it is first needed.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use sapwood_chain::ChainKey;
use sapwood_sdk::v1::WriterRecord;

use crate::{
    Directory, Error, KafkaConfig, Log, Mesh, Objects, Registry, Result, SeamsConfig,
    embedded::{self, log::EmbeddedLog, registry::EmbeddedRegistry},
    etcd::EtcdRegistry,
    kafka::{Cluster, KafkaLog},
    s3::Buckets,
};

/// A process's seams. Clones share them.
///
/// No method waits for a server, so one that is down never stops a process from starting. An
/// error means a bad setting or an unusable folder.
#[derive(Clone)]
pub struct Seams(Arc<Shared>);

struct Shared {
    config: SeamsConfig,
    /// Those of the published and of the confirmed topics.
    clusters: Option<(Cluster, Cluster)>,
    buckets: Option<Buckets>,
    registry: Mutex<Option<Arc<dyn Registry>>>,
    logs: Mutex<BTreeMap<String, OpenLog>>,
}

/// Whose log it is. A singleton is the confirmed log of the chain without a version.
type Purpose = (ChainKey, &'static str);

/// A log, and what it was opened as.
type OpenLog = (Purpose, Arc<dyn Log>);

const PUBLISHED: &str = "published";
const CONFIRMED: &str = "confirmed";

impl Seams {
    /// Checks the settings. It touches neither the data directory nor the network.
    pub fn open(config: SeamsConfig) -> Result<Self> {
        let clusters = |kafka: &KafkaConfig| {
            let cluster = |brokers| Cluster::new(kafka, brokers, !config.leafage_compatible);
            let confirmed = Some(&kafka.confirmed_brokers).filter(|brokers| !brokers.is_empty());
            Ok::<_, Error>((
                cluster(&kafka.brokers)?,
                cluster(confirmed.unwrap_or(&kafka.brokers))?,
            ))
        };
        let etcd = config.etcd.as_ref().map(EtcdRegistry::new).transpose()?;
        Ok(Self(Arc::new(Shared {
            clusters: config.kafka.as_ref().map(clusters).transpose()?,
            buckets: config.s3.as_ref().map(Buckets::new).transpose()?,
            registry: Mutex::new(etcd.map(|etcd| Arc::new(etcd) as _)),
            logs: Mutex::default(),
            config,
        })))
    }

    /// Every seam embedded in `data_dir`, with default settings.
    pub fn embedded(data_dir: impl Into<PathBuf>) -> Result<Self> {
        Self::open(SeamsConfig { data_dir: data_dir.into(), ..SeamsConfig::default() })
    }

    /// The registry. Watch the prefix `""` to find every chain.
    pub fn registry(&self) -> Result<Arc<dyn Registry>> {
        let mut registry = self.0.registry.lock();
        if let Some(registry) = &*registry {
            return Ok(registry.clone());
        }
        Ok(registry.insert(Arc::new(EmbeddedRegistry::open(&self.0.config.data_dir)?)).clone())
    }

    /// One chain's part of the registry. It opens no other seam.
    pub fn directory(&self, chain: &ChainKey) -> Result<Directory> {
        Ok(Directory { registry: self.registry()?, chain: chain.clone() })
    }

    /// One chain's side of every seam.
    pub fn mesh(&self, chain: &ChainKey) -> Result<Mesh> {
        let topics = &self.0.config.topics;
        let published = self.log(&topics.published, (chain.clone(), PUBLISHED))?;
        let singleton = || self.log(&topics.singleton, (ChainKey::new(chain.id), CONFIRMED));
        Ok(Mesh {
            chain: chain.clone(),
            writer: self.writer(published.name()),
            published,
            confirmed: self.log(&topics.confirmed, (chain.clone(), CONFIRMED))?,
            singleton: chain.version.is_some().then(singleton).transpose()?,
            objects: self.objects(chain)?,
            directory: self.directory(chain)?,
        })
    }

    /// One chain's objects. It opens no other seam.
    pub fn objects(&self, chain: &ChainKey) -> Result<Objects> {
        let Some(Buckets { inner, outer, .. }) = &self.0.buckets else {
            return embedded::objects::open(&self.0.config.data_dir, chain);
        };
        let (inner, outer) = (inner.store.clone(), outer.store.clone());
        Ok(Objects { inner, outer, chain: chain.clone(), needs_pruning: false })
    }

    fn writer(&self, topic: &str) -> WriterRecord {
        let (buckets, kafka) = (self.0.buckets.as_ref(), self.0.config.kafka.as_ref());
        WriterRecord {
            inner_bucket: buckets.map(|s3| s3.inner.name.clone()).unwrap_or_default(),
            outer_bucket: buckets.map(|s3| s3.outer.name.clone()).unwrap_or_default(),
            region: buckets.map(|s3| s3.region.clone()).unwrap_or_default(),
            brokers: kafka.map(|kafka| kafka.brokers.clone()).unwrap_or_default(),
            topic: topic.to_owned(),
            leases_leader_key: true,
        }
    }

    fn log(&self, template: &str, purpose: Purpose) -> Result<Arc<dyn Log>> {
        let (chain, role) = &purpose;
        let name = template.replace("{chain}", &chain.joined('_'));
        let mut logs = self.0.logs.lock();
        if let Some((opened_as @ (other_chain, other_role), log)) = logs.get(&name) {
            if *opened_as == purpose {
                return Ok(log.clone());
            }
            return Err(Error::Refused(format!(
                "the topic {name} cannot be both the {other_role} log of chain {other_chain} and \
                 the {role} log of chain {chain}"
            )));
        }
        let log: Arc<dyn Log> = if let Some((published, confirmed)) = &self.0.clusters {
            let cluster = if *role == PUBLISHED { published } else { confirmed };
            Arc::new(KafkaLog::new(cluster.clone(), name.clone())?)
        } else {
            let SeamsConfig { data_dir, log_retention, .. } = &self.0.config;
            Arc::new(EmbeddedLog::open(data_dir, chain, role, name.clone(), *log_retention)?)
        };
        logs.insert(name, (purpose, log.clone()));
        Ok(log)
    }
}
