//! MinIO as an S3 server, with one bucket.

use std::{fs, net::SocketAddr};

use super::{PASSWORD, USER};
use crate::{Port, Process, Ready, process::deref_to_process, tool};

/// A running S3 server. For TLS, put [`Link::tls_to`](crate::Link::tls_to) in front of it.
#[derive(Debug)]
pub struct S3 {
    process: Process,
    port: Port,
}
deref_to_process!(S3);

impl S3 {
    /// The bucket that exists from the start.
    pub const BUCKET: &str = "sapwood";

    /// Starts one whose bucket is empty.
    pub async fn start() -> Self {
        let port = Port::reserve();
        let ready = Ready::Http(format!("{}/minio/health/cluster", port.url()));
        let mut process = Process::new("minio", tool("minio"), ready);
        process.command().args(["server", "data", "--quiet", "--address", &port.to_string()]).envs(
            [
                ("MINIO_ROOT_USER", USER),
                ("MINIO_ROOT_PASSWORD", PASSWORD),
                ("MINIO_UPDATE", "off"),
                ("MINIO_CALLHOME_ENABLE", "off"),
                ("MINIO_BROWSER", "off"),
                // Keeps it from setting aside gigabytes of buffers.
                ("MINIO_CI_CD", "on"),
            ],
        );
        let mut s3 = Self { process, port };
        s3.create_bucket(Self::BUCKET);
        s3.restart().await;
        s3
    }

    /// Adds an empty bucket.
    pub fn create_bucket(&self, name: &str) {
        fs::create_dir_all(self.dir().join("data").join(name)).expect("a bucket's folder");
    }

    /// Its address.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// Its `http://` endpoint.
    pub fn endpoint(&self) -> String {
        self.port.url()
    }

    /// `s3://` and the bucket.
    pub fn url(&self) -> String {
        format!("s3://{}", Self::BUCKET)
    }

    /// The `AWS_*` variables that point a client at this server and at nothing else.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT_URL", self.endpoint()),
            ("AWS_ACCESS_KEY_ID", USER.into()),
            ("AWS_SECRET_ACCESS_KEY", PASSWORD.into()),
            ("AWS_REGION", "us-east-1".into()),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ]
    }
}
