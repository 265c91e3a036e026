//! Bad settings are refused before any server is asked, and the error repeats no secret.

use sapwood_chain::ChainKey;
use sapwood_mesh::{
    Credentials, Error, EtcdConfig, KafkaConfig, S3Config, Seams, SeamsConfig, Tls, Topics,
};

const SECRET: &str = "hunter2";

#[track_caller]
fn is_refused(config: SeamsConfig, reason: &str) {
    let Err(Error::Refused(text)) = Seams::open(config) else { panic!("not refused") };
    assert!(text.contains(reason) && !text.contains(SECRET), "{text}");
}

fn kafka(change: impl FnOnce(&mut KafkaConfig)) -> SeamsConfig {
    let mut kafka = KafkaConfig { brokers: vec!["localhost:9092".into()], ..Default::default() };
    change(&mut kafka);
    SeamsConfig { kafka: Some(kafka), ..Default::default() }
}

#[test]
fn etcd_endpoints_and_certificates() {
    let etcd = |endpoint: &str, tls| {
        let etcd = EtcdConfig { endpoints: vec![endpoint.into()], tls, ..Default::default() };
        SeamsConfig { etcd: Some(etcd), ..Default::default() }
    };
    is_refused(etcd(&format!("http://root:{SECRET}@localhost:2379"), None), "credentials");
    is_refused(etcd(&format!("ftp://localhost/{SECRET}"), None), "must be HOST:PORT");
    is_refused(etcd("http://localhost:2379", Some(Tls::default())), "must be https://");
    let missing = Tls { ca: Some("missing.pem".into()), ..Default::default() };
    is_refused(etcd("localhost:2379", Some(missing)), "cannot use missing.pem");
    let keyless = Tls { cert: Some("cert.pem".into()), ..Default::default() };
    is_refused(etcd("localhost:2379", Some(keyless)), "are given together");
}

#[test]
fn kafka_brokers_properties_and_mechanisms() {
    is_refused(kafka(|k| k.brokers = vec![format!("u:{SECRET}@localhost:1")]), "HOST:PORT");
    let property = |name: &str| kafka(|k| k.properties = [(name.into(), SECRET.into())].into());
    is_refused(property("acks"), "acks cannot be changed");
    is_refused(property("sasl.pasword"), "bad Kafka property sasl.pasword");
    is_refused(kafka(|k| k.sasl_mechanism = Some("PLAIN".into())), "needs a Kafka user");
    let unknown = kafka(|kafka| {
        kafka.credentials = Some(Credentials { user: "u".into(), password: SECRET.into() });
        kafka.sasl_mechanism = Some("gssapi".into());
    });
    assert!(!format!("{unknown:?}").contains(SECRET));
    is_refused(unknown, "GSSAPI is not one of");
}

#[test]
fn a_topic_name_that_kafka_would_refuse() {
    let topics = Topics { published: "blocks of {chain}".into(), ..Default::default() };
    let seams = Seams::open(SeamsConfig { topics, ..kafka(|_| {}) }).unwrap();
    let error = seams.mesh(&ChainKey::new(1)).err().unwrap().to_string();
    assert!(error.contains("the topic name \"blocks of 1\""), "{error}");
}

#[test]
fn buckets_endpoints_and_missing_keys() {
    let s3 = |url: &str, endpoint: &str, key: &str| {
        let variables = [
            ("AWS_ENDPOINT_URL_S3", endpoint),
            ("AWS_ACCESS_KEY_ID", key),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
        let s3 = S3Config { url: url.into(), outer_url: None, variables };
        SeamsConfig { s3: Some(s3), ..Default::default() }
    };
    let endpoint = "http://localhost:9000";
    is_refused(s3(&format!("s3://id:{SECRET}@bucket"), endpoint, "id"), "s3://BUCKET");
    is_refused(s3("bucket", endpoint, "id"), "s3://BUCKET");
    is_refused(s3("s3://b", &format!("http://id:{SECRET}@localhost"), "id"), "without credentials");
    is_refused(s3("s3://b", endpoint, ""), "set AWS_ACCESS_KEY_ID");
}
