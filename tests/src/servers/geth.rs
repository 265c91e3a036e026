//! Geth, holding a chain from a file, with no peers.

use std::{path::Path, process::Command};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use http::{Request, header};
use serde_json::Value;

use crate::{Port, Process, Ready, Rpc, http, process::deref_to_process, wait::now};

const SECRET: [u8; 32] = [7; 32];

/// A running geth.
#[derive(Debug)]
pub struct Geth {
    process: Process,
    port: Port,
    engine: Port,
}
deref_to_process!(Geth);

impl Geth {
    /// Starts `program` on this genesis file and, if there is one, these blocks, with all their states.
    pub async fn start(
        program: &Path,
        genesis: &Path,
        blocks: Option<&Path>,
        flags: &[&str],
    ) -> Self {
        let (port, engine) = (Port::reserve(), Port::reserve());
        // The Engine API's port is the last to open.
        let mut process = Process::new("geth", program, Ready::Listening(engine.addr()));
        let storage = ["--datadir", "data", "--state.scheme", "hash", "--gcmode", "archive"];
        let steps = [("init", genesis)].into_iter().chain(blocks.map(|blocks| ("import", blocks)));
        for (step, file) in steps {
            let mut geth = Command::new(program);
            let ran = geth.current_dir(process.dir()).args(storage).arg(step).arg(file).output();
            let ran = ran.expect("geth");
            assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
        }
        std::fs::write(process.dir().join("secret"), alloy_primitives::hex::encode(SECRET))
            .expect("a file");
        let number = |port: &Port| port.addr().port().to_string();
        process
            .command()
            .args(storage)
            .args([
                "--nodiscover",
                "--maxpeers",
                "0",
                "--nat",
                "none",
                "--discovery.dns",
                "",
                "--ipcdisable",
            ])
            .args(["--config", "geth.toml", "--syncmode", "full"])
            .args(["--http", "--http.addr", "127.0.0.1", "--http.port", &number(&port)])
            .args(["--http.api", "eth,net,web3,debug,txpool"])
            .args(["--ws", "--ws.addr", "127.0.0.1", "--ws.port", &number(&port)])
            .args(["--ws.api", "eth,net,web3,debug,txpool"])
            .args(["--authrpc.addr", "127.0.0.1", "--authrpc.port", &number(&engine)])
            .args(["--authrpc.jwtsecret", "secret"])
            .args(flags);
        // No flag stops it from listening for peers on every interface.
        std::fs::write(
            process.dir().join("geth.toml"),
            "[Node.P2P]\nListenAddr = \"\"\nNoDial = true\n",
        )
        .expect("a file");
        process.restart().await;
        Self { process, port, engine }
    }

    /// Its URL.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// A client of it.
    pub fn rpc(&self) -> Rpc {
        Rpc::new(self.url())
    }

    /// Sends a request to its Engine API.
    pub async fn engine(&self, request: Vec<u8>) -> Value {
        let claims =
            [r#"{"alg":"HS256","typ":"JWT"}"#.to_owned(), format!(r#"{{"iat":{}}}"#, now())];
        let signed = claims.map(|part| BASE64.encode(part)).join(".");
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &SECRET);
        let token =
            format!("Bearer {signed}.{}", BASE64.encode(ring::hmac::sign(&key, signed.as_bytes())));
        let post =
            Request::post(self.engine.url()).header(header::CONTENT_TYPE, "application/json");
        let post =
            post.header(header::AUTHORIZATION, token).body(request.into()).expect("a request");
        http(post).await.expect("a reply").json()
    }
}
