//! The log in Kafka. A broker is slow to start, so each test runs several cases on one.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication},
    client::DefaultClientContext,
    producer::{BaseProducer, BaseRecord, Producer},
};
use sapwood_mesh::{Error, KafkaConfig, Mesh, SeamsConfig, Tls};
use sapwood_tests::{Certs, Kafka, Link, PASSWORD, PATIENCE, eventually, within};

use crate::{
    Side, is_unavailable,
    log::{self, batch, last},
    login, trusting,
};

fn at(brokers: String) -> KafkaConfig {
    KafkaConfig { brokers: vec![brokers], ..KafkaConfig::default() }
}

fn side(kafka: KafkaConfig) -> Side {
    Side::open(SeamsConfig { kafka: Some(kafka), ..SeamsConfig::default() })
}

fn client(kafka: &Kafka) -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", kafka.brokers()).clone()
}

fn admin(kafka: &Kafka) -> AdminClient<DefaultClientContext> {
    client(kafka).create().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn kafka_conforms_over_tls_with_credentials() {
    let certs = Certs::generate();
    // A topic that the broker made by itself would have these partitions.
    let kafka = Kafka::start_with(Some(&certs), "auto.create.topics.enable=true\nnum.partitions=3");
    let kafka = kafka.await;
    let tls = trusting(&certs);
    let sasl = KafkaConfig { tls, credentials: login(PASSWORD), ..at(kafka.sasl_brokers()) };
    log::conforms(&side(sasl.clone())).await;
    log::taking_the_writer_is_what_fences(side(sasl.clone()).fresh()).await;

    let (cert, key) = (Some(certs.cert.clone()), Some(certs.key.clone()));
    let mutual = Some(Tls { ca: Some(certs.ca.clone()), cert, key });
    let scram = |bits| Some(format!("SCRAM-SHA-{bits}"));
    for config in [
        KafkaConfig { tls: mutual, ..at(kafka.tls_brokers()) },
        KafkaConfig { sasl_mechanism: scram(256), ..sasl.clone() },
        KafkaConfig { sasl_mechanism: scram(512), ..sasl.clone() },
    ] {
        let side = side(config);
        let log = side.fresh().published;
        log.writer().await.unwrap().append(batch(&["a"])).await.unwrap();
        assert_eq!(last(&*log, 9).await, ["a"]);
    }

    let is_turned_away = async |config, cause| {
        let side = side(config);
        let log = side.fresh().published;
        let (writer, tail) = tokio::join!(log.writer(), log.tail(1));
        is_unavailable(writer, cause);
        is_unavailable(tail, cause);
    };
    let stranger = Certs::generate();
    let wrong = KafkaConfig { credentials: login(&format!("not-{PASSWORD}")), ..sasl.clone() };
    let slow = Link::to(kafka.sasl_brokers().parse().unwrap()).await;
    slow.blackhole();
    let slowly = KafkaConfig { brokers: vec![slow.addr().to_string()], ..wrong.clone() };
    tokio::join!(
        is_turned_away(wrong, "Authentication failed"),
        is_turned_away(slowly, "Authentication failed"),
        tokio::time::sleep(Duration::from_secs(4)).then(|()| slow.heal()),
        is_turned_away(KafkaConfig { tls: trusting(&stranger), ..sasl.clone() }, "certificate"),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn kafka_topics_transactions_and_outages() {
    let mut kafka = Kafka::start().await;
    let plain = side(at(kafka.brokers()));
    a_missing_topic_is_made_to_keep_everything(&kafka, plain.fresh()).await;
    several_partitions_are_refused_by_name(&kafka, plain.fresh()).await;
    a_dead_writers_open_transaction_is_never_read(&kafka, plain.fresh()).await;
    a_reader_behind_retention_is_told_where_the_topic_begins(&kafka, plain.fresh()).await;

    let config = Some(at(kafka.brokers()));
    let compatible =
        Side::open(SeamsConfig { kafka: config, leafage_compatible: true, ..Default::default() });
    log::conforms(&compatible).await;
    // Leafage takes whatever is just below the end for the last record.
    assert_eq!(offsets_after_the_last_record(compatible.fresh()).await, 0);
    assert_eq!(offsets_after_the_last_record(plain.fresh()).await, 1);

    an_outage_is_reported_and_loses_nothing(&mut kafka, plain.fresh()).await;
}

async fn offsets_after_the_last_record(mesh: Mesh) -> u64 {
    mesh.published.writer().await.unwrap().append(batch(&["a", "b"])).await.unwrap();
    let tail = mesh.published.tail(1).await.unwrap();
    tail.next - 1 - tail.records[0].offset
}

async fn a_missing_topic_is_made_to_keep_everything(kafka: &Kafka, mesh: Mesh) {
    let (first, second) = tokio::join!(mesh.confirmed.tail(1), mesh.confirmed.writer());
    first.and(second).unwrap();
    let name = format!("pipeline_{}", mesh.chain);
    let (topic, options) = (ResourceSpecifier::Topic(&name), AdminOptions::new());
    let described = admin(kafka).describe_configs([&topic], &options).await.unwrap();
    let value = |key| described[0].as_ref().unwrap().get(key).unwrap().value.clone().unwrap();
    assert_eq!([value("retention.ms"), value("cleanup.policy")], ["-1", "delete"]);
}

async fn several_partitions_are_refused_by_name(kafka: &Kafka, mesh: Mesh) {
    let (log, name) = (&mesh.published, format!("nodex_pipeline_{}", mesh.chain));
    let topic = NewTopic::new(&name, 2, TopicReplication::Fixed(1));
    admin(kafka).create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    let read = log.read(0).next().await.unwrap();
    for error in [log.writer().await.err(), log.tail(1).await.err(), read.err()] {
        let Some(Error::Refused(reason)) = error else { panic!("not refused: {error:?}") };
        assert!(reason.contains(&format!("{name} has 2 partitions")), "{reason}");
    }
}

async fn a_dead_writers_open_transaction_is_never_read(kafka: &Kafka, mesh: Mesh) {
    let (log, topic) = (&*mesh.published, mesh.published.name());
    log.writer().await.unwrap().append(batch(&["a"])).await.unwrap();
    let mut reader = log.read(0).map(|record| record.unwrap().value);
    let dying: BaseProducer =
        client(kafka).set("transactional.id", format!("sapwood-{topic}")).create().unwrap();
    dying.init_transactions(PATIENCE).and_then(|()| dying.begin_transaction()).unwrap();
    for _ in 0..40 {
        dying.send(BaseRecord::<(), _>::to(topic).payload("uncommitted")).unwrap();
    }
    dying.flush(PATIENCE).unwrap();
    assert_eq!(last(log, 1).await, ["a"]);

    let mut successor = log.writer().await.unwrap();
    dying.commit_transaction(Duration::from_secs(10)).unwrap_err();
    assert_eq!(last(log, 1).await, ["a"]);
    successor.append(batch(&["b"])).await.unwrap();
    assert_eq!(
        within("two records", reader.by_ref().take(2).collect::<Vec<_>>()).await,
        ["a", "b"]
    );
}

async fn a_reader_behind_retention_is_told_where_the_topic_begins(kafka: &Kafka, mesh: Mesh) {
    let log = &*mesh.published;
    let mut writer = log.writer().await.unwrap();
    writer.append(batch(&["a", "b", "c"])).await.unwrap();
    let delete_below = async |offset: u64| {
        let mut below = TopicPartitionList::new();
        below.add_partition_offset(log.name(), 0, Offset::Offset(offset as i64)).unwrap();
        admin(kafka).delete_records(&below, &AdminOptions::new()).await.unwrap();
    };
    delete_below(2).await;
    let first = log.read(0).next().await.unwrap();
    assert!(matches!(first, Err(Error::Expired { offset: 0, oldest: 2, .. })), "{first:?}");
    assert_eq!(last(log, 9).await, ["c"]);

    delete_below(log.tail(0).await.unwrap().next).await;
    assert_eq!(log.tail(1).await.unwrap().records, []);
}

async fn an_outage_is_reported_and_loses_nothing(kafka: &mut Kafka, mesh: Mesh) {
    let log = &*mesh.published;
    let mut writer = log.writer().await.unwrap();
    writer.append(batch(&["a"])).await.unwrap();
    let mut reader = log.read(0);
    let a = reader.next().await.unwrap().unwrap();

    kafka.pause();
    let stalled = async { tokio::join!(writer.append(batch(&["b"])), reader.next(), log.tail(1)) };
    let (append, read, tail) = within("a stalled broker to be noticed", stalled).await;
    is_unavailable(append, "Kafka");
    is_unavailable(read.unwrap(), "Kafka");
    is_unavailable(tail, "Kafka");

    kafka.restart().await;
    let mut writer = eventually("a writer", async || log.writer().await.ok()).await;
    assert_eq!(last(log, 9).await, ["a"]);
    writer.append(batch(&["c"])).await.unwrap();
    assert_eq!(log.read(a.offset + 1).next().await.unwrap().unwrap().value, "c");
}
