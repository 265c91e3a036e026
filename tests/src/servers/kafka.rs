//! Apache Kafka in KRaft mode: one process that is both broker and controller.

use std::{fs, net::SocketAddr, process::Stdio};

use futures::future::join_all;
use tokio::process::Command;

use super::{PASSWORD, USER};
use crate::{Certs, Link, Port, Process, Ready, process::deref_to_process, tool, within};

/// Settings for a quick, small broker on which transactions work. Topics are not created on first
/// use, so that a client which relies on that is found out.
const SETTINGS: &str = "\
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT

auto.create.topics.enable=false
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=5000
controller.quorum.election.timeout.ms=200
log.cleaner.dedupe.buffer.size=2097152
log.index.size.max.bytes=65536
num.network.threads=1
num.io.threads=2
";

const PROTOCOLS: &str = "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL";

/// A running broker.
#[derive(Debug)]
pub struct Kafka {
    process: Process,
    plain: Port,
    tls: Port,
    sasl: Port,
    _others: Vec<Port>,
}
deref_to_process!(Kafka);

impl Kafka {
    /// Starts one with no topics.
    pub async fn start() -> Self {
        Self::start_with(None, "").await
    }

    /// Starts one with a listener behind each of `N` links. It tells a client that comes by a link
    /// to go on using that link.
    pub async fn start_linked<const N: usize>() -> (Self, [Link; N]) {
        let ports: Vec<_> = (0..N).map(|_| Port::reserve()).collect();
        let links = join_all(ports.iter().map(|port| Link::to(port.addr()))).await;
        let linked = ports.into_iter().zip(links.iter().map(Link::addr)).collect();
        (Self::launch(None, "", linked).await, links.try_into().ok().expect("a link for each port"))
    }

    /// Starts one with more lines of broker settings. With `certs` it also listens on
    /// [`Self::tls_brokers`] and [`Self::sasl_brokers`].
    pub async fn start_with(certs: Option<&Certs>, more_settings: &str) -> Self {
        Self::launch(certs, more_settings, Vec::new()).await
    }

    async fn launch(
        certs: Option<&Certs>,
        more_settings: &str,
        linked: Vec<(Port, SocketAddr)>,
    ) -> Self {
        let [plain, tls, sasl, controller] = std::array::from_fn(|_| Port::reserve());
        let mut process =
            Process::new("kafka", tool("kafka"), Ready::Printed("Kafka Server started"));
        let dir = process.dir().to_owned();
        let mut listeners = format!("PLAINTEXT://{plain}");
        let mut settings = SETTINGS.to_owned();
        let mut users = Vec::new();
        if let Some(certs) = certs {
            listeners += &format!(",SSL://{tls},SASL_SSL://{sasl}");
            let pem = [&certs.key, &certs.cert].map(|path| fs::read(path).expect("a PEM file"));
            fs::write(dir.join("keystore.pem"), pem.concat()).expect("a key store");
            settings += &security_settings(certs);
            users = ["256", "512"]
                .map(|bits| {
                    format!("--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]")
                })
                .into();
        }
        let (mut advertised, mut protocols) = (listeners.clone(), PROTOCOLS.to_owned());
        for (index, (port, link)) in linked.iter().enumerate() {
            listeners += &format!(",LINK{index}://{port}");
            advertised += &format!(",LINK{index}://{link}");
            protocols += &format!(",LINK{index}:PLAINTEXT");
        }
        settings += &format!(
            "listeners={listeners},CONTROLLER://{controller}\nadvertised.listeners={advertised}\n\
             listener.security.protocol.map={protocols}\n\
             controller.quorum.voters=1@{controller}\nlog.dirs={}\n{more_settings}\n",
            dir.join("data").display(),
        );
        fs::write(dir.join("server.properties"), settings).expect("a settings file");
        process.command().args(["kafka.Kafka", "server.properties"]);

        let others = linked.into_iter().map(|(port, _)| port).chain([controller]).collect();
        let mut kafka = Self { process, plain, tls, sasl, _others: others };
        let mut format = vec!["format", "-c", "server.properties", "-t", "c2Fwd29vZC10ZXN0cy0wMQ"];
        format.extend(users.iter().map(String::as_str));
        kafka.run_tool("kafka.tools.StorageTool", &format).await;
        kafka.restart().await;
        kafka
    }

    /// `host:port` of its plain listener.
    pub fn brokers(&self) -> String {
        self.plain.to_string()
    }

    /// `host:port` of its `SSL` listener, which asks for a client certificate but needs none.
    pub fn tls_brokers(&self) -> String {
        self.tls.to_string()
    }

    /// `host:port` of its `SASL_SSL` listener, which takes [`USER`] and [`PASSWORD`] by `PLAIN`,
    /// `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    pub fn sasl_brokers(&self) -> String {
        self.sasl.to_string()
    }

    /// Runs one of Kafka's own tools by class name, such as
    /// `org.apache.kafka.tools.consumer.ConsoleConsumer`, and returns its standard output.
    pub async fn run_tool(&self, class: &str, args: &[&str]) -> Vec<u8> {
        let mut command = Command::new(tool("kafka"));
        command.arg(class).args(args).current_dir(self.dir()).stdin(Stdio::null());
        let output = within(class, command.kill_on_drop(true).output()).await.expect("a JVM");
        let [out, err] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        assert!(output.status.success(), "{class} failed: {out}{err}");
        output.stdout
    }
}

fn security_settings(certs: &Certs) -> String {
    let (listener, modules) = ("listener.name.sasl_ssl", "org.apache.kafka.common.security");
    format!(
        "ssl.keystore.type=PEM\nssl.keystore.location=keystore.pem\n\
         ssl.truststore.type=PEM\nssl.truststore.location={}\nssl.client.auth=requested\n\
         sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512\n\
         {listener}.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required \
         user_{USER}=\"{PASSWORD}\";\n\
         {listener}.scram-sha-256.sasl.jaas.config={modules}.scram.ScramLoginModule required;\n\
         {listener}.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;\n",
        certs.ca.display(),
    )
}
