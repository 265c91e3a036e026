//! Objects in S3.

use sapwood_mesh::{S3Config, SeamsConfig};
use sapwood_tests::{Certs, Link, PASSWORD, S3, eventually};

use crate::{
    Side, is_unavailable,
    objects::{self, HASH, header},
};

fn side(s3: &S3, url: &str, changes: &[(&'static str, String)]) -> Side {
    let variables = s3.env().into_iter().chain(changes.iter().cloned());
    let variables = variables.map(|(name, value)| (name.into(), value.into())).collect();
    let s3 = S3Config { url: url.into(), outer_url: None, variables };
    Side::open(SeamsConfig { s3: Some(s3), ..SeamsConfig::default() })
}

#[tokio::test]
async fn s3_conforms_over_tls_with_credentials() {
    let (s3, certs, stranger) = (S3::start().await, Certs::generate(), Certs::generate());
    let link = Link::tls_to(s3.addr(), &certs).await;
    let trusting = |certs: &Certs| {
        [("AWS_ENDPOINT_URL", link.url()), ("AWS_CA_BUNDLE", certs.ca.display().to_string())]
    };
    objects::conforms(&side(&s3, &s3.url(), &trusting(&certs))).await;

    let get = async |side: Side| side.fresh().objects.header(HASH).await;
    is_unavailable(get(side(&s3, &s3.url(), &trusting(&stranger))).await, "certificate");
    let wrong = [("AWS_SECRET_ACCESS_KEY", format!("not-{PASSWORD}"))];
    is_unavailable(get(side(&s3, &s3.url(), &wrong)).await, "SignatureDoesNotMatch");
    is_unavailable(get(side(&s3, "s3://missing", &[])).await, "NoSuchBucket");
}

#[tokio::test]
async fn an_outage_is_not_a_miss_and_a_prefix_comes_before_leafages_key() {
    let mut s3 = S3::start().await;
    let side = side(&s3, &format!("{}/prod", s3.url()), &[]);
    let objects = side.mesh(&"1-a-b".parse().unwrap()).objects;
    objects.put_header(HASH, &header()).await.unwrap();
    assert!(s3.dir().join(format!("data/{}/prod/1/a-b/{HASH}/block", S3::BUCKET)).exists());

    s3.kill();
    is_unavailable(objects.header(HASH).await, "the object store");
    is_unavailable(objects.put_header(HASH, &header()).await, "the object store");
    s3.restart().await;
    assert_eq!(eventually("S3", async || objects.header(HASH).await.ok()).await, Some(header()));
}
