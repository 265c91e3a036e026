//! Opens the side of each seam that the configuration names, when it is first needed.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use sapwood_chain::ChainKey;
use sapwood_sdk::v1::WriterRecord;

use crate::{
    Directory, Error, Log, Mesh, Registry, Result, SeamsConfig,
    embedded::{self, log::EmbeddedLog, registry::EmbeddedRegistry},
};

/// A process's seams. Clones share them.
///
/// No method waits for a server, so one that is down never stops a process from starting. An
/// error means a bad setting or an unusable folder.
#[derive(Clone)]
pub struct Seams(Arc<Shared>);

struct Shared {
    config: SeamsConfig,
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
        if config.etcd.is_some() || config.kafka.is_some() || config.s3.is_some() {
            return Err(Error::Refused("this build has the embedded seams only".into()));
        }
        Ok(Self(Arc::new(Shared { config, registry: Mutex::default(), logs: Mutex::default() })))
    }

    /// Every seam embedded in `data_dir`, with default settings.
    pub fn embedded(data_dir: impl Into<std::path::PathBuf>) -> Result<Self> {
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
        let SeamsConfig { data_dir, topics, .. } = &self.0.config;
        let published = self.log(&topics.published, (chain.clone(), PUBLISHED))?;
        let singleton = || self.log(&topics.singleton, (ChainKey::new(chain.id), CONFIRMED));
        Ok(Mesh {
            chain: chain.clone(),
            writer: WriterRecord {
                topic: published.name().to_owned(),
                leases_leader_key: true,
                ..WriterRecord::default()
            },
            published,
            confirmed: self.log(&topics.confirmed, (chain.clone(), CONFIRMED))?,
            singleton: chain.version.is_some().then(singleton).transpose()?,
            objects: embedded::objects::open(data_dir, chain)?,
            directory: self.directory(chain)?,
        })
    }

    fn log(&self, template: &str, purpose: Purpose) -> Result<Arc<dyn Log>> {
        let (config, (chain, role)) = (&self.0.config, &purpose);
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
        let (dir, retention) = (&config.data_dir, config.log_retention);
        let log = Arc::new(EmbeddedLog::open(dir, chain, role, name.clone(), retention)?);
        logs.insert(name, (purpose, log.clone()));
        Ok(log)
    }
}
