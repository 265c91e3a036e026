//! Keys, tokens and rate limits.

use std::time::{SystemTime, UNIX_EPOCH};

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use sapwood_sdk::{
    Access, Remote,
    v1::{
        GetBalanceRequest, SubscribeBlocksRequest, block_service_client::BlockServiceClient,
        query_service_client::QueryServiceClient,
    },
};
use sapwood_tests::{Rpc, Socket, eventually};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tonic::Code;

use crate::{assert_error, call, single};

const READER: &str = "reader-0123456789";
const SLOW: &str = "slow-0123456789abc";
const SECRET: &str = "a secret of thirty-two bytes or more";

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn keys() -> NamedTempFile {
    file(&format!(
        "- {{name: reader, key: {READER}, allow: [eth_*, SubscribeBlocks], deny: [eth_send*]}}\n- {{name: slow, key: {SLOW}, rate: 5}}"
    ))
}

/// How many of a batch of this many calls are answered.
async fn answered(rpc: &Rpc, count: usize) -> usize {
    let replies = rpc
        .post(json!(vec![Rpc::request(1, "eth_chainId", json!([])); count]).to_string())
        .await
        .json();
    replies.as_array().unwrap().iter().filter(|reply| reply["result"].is_string()).count()
}

#[tokio::test]
async fn a_key_is_needed_on_every_transport_and_its_rules_and_rate_hold_on_each() {
    let keys = keys();
    let (node, sapwood) =
        single(&["--api-keys", keys.path().to_str().unwrap(), "--log-errors"]).await;
    let (url, request) = (sapwood.url(), Rpc::request(1, "eth_chainId", json!([])).to_string());
    assert_eq!(sapwood.rpc().post(request.clone()).await.status, 401);
    assert_eq!(sapwood.rpc().with("x-api-key", "wrong").post(request.clone()).await.status, 401);
    assert_eq!(Socket::try_open(&url, &[]).await.err(), Some(401));
    assert_eq!(sapwood.rpc().get("/readyz").await.unwrap().status, 200);
    let bearer = sapwood.rpc().with("authorization", &format!("Bearer {READER}"));
    for reader in
        [bearer, sapwood.rpc().with("x-api-key", READER), Rpc::new(format!("{url}/?key={READER}"))]
    {
        assert_eq!(reader.call("eth_call", json!([call(0)])).await, json!(node.head().hash));
        for method in ["net_version", "eth_sendRawTransaction"] {
            assert_error(&reader.error(method, json!(["0x01"])).await, -32601, "not allowed");
        }
    }
    let grpc = |key: Option<&str>| {
        Remote::new(&url, &Access { token: key.map(Into::into), ca_pem: None }).unwrap().connect()
    };
    let balance = async |key| {
        let request = GetBalanceRequest { address: vec![0; 20].into(), ..Default::default() };
        QueryServiceClient::new(grpc(key))
            .get_balance(request)
            .await
            .err()
            .map(|status| status.code())
    };
    assert_eq!(
        (balance(None).await, balance(Some(READER)).await),
        (Some(Code::Unauthenticated), None)
    );
    let refused = BlockServiceClient::new(grpc(None))
        .subscribe_blocks(SubscribeBlocksRequest::default())
        .await;
    assert_eq!(refused.unwrap_err().code(), Code::Unauthenticated);

    // Each item, message and call counts, and all against one allowance.
    let slow = sapwood.rpc().with("x-api-key", SLOW);
    assert!((5..20).contains(&answered(&slow, 50).await));
    let limited = eventually("a refusal", async || {
        answered(&slow, 5).await;
        Some(slow.post(request.clone()).await).filter(|reply| reply.status == 429)
    });
    assert_eq!(limited.await.headers["retry-after"], "1");
    let mut socket = Socket::open(&format!("{url}/?key={SLOW}")).await;
    eventually("a refused message", async || {
        answered(&slow, 5).await;
        (socket.call("eth_chainId", json!([])).await["error"]["code"] == -32005).then_some(())
    })
    .await;
    eventually("a refused gRPC call", async || {
        answered(&slow, 5).await;
        (balance(Some(SLOW)).await == Some(Code::ResourceExhausted)).then_some(())
    })
    .await;
    assert_eq!(answered(&sapwood.rpc().with("x-api-key", READER), 50).await, 50);
    assert!(
        sapwood.log().contains(r#"name="slow""#)
            && !(sapwood.log() + &sapwood.metrics().await).contains("0123456789")
    );
}

#[tokio::test]
async fn a_key_that_is_removed_loses_its_sockets_and_streams() {
    let keys = keys();
    let (node, mut sapwood) = single(&["--api-keys", keys.path().to_str().unwrap()]).await;
    let mut socket = Socket::open(&format!("{}/?key={READER}", sapwood.url())).await;
    socket.call("eth_subscribe", json!(["newHeads"])).await;
    let remote =
        Remote::new(&sapwood.url(), &Access { token: Some(READER.into()), ca_pem: None }).unwrap();
    let mut stream = BlockServiceClient::new(remote.connect())
        .subscribe_blocks(SubscribeBlocksRequest::default())
        .await
        .unwrap()
        .into_inner();
    std::fs::write(&keys, format!("- {{name: slow, key: {SLOW}}}")).unwrap();
    sapwood.signal("HUP");
    let closed = eventually("the socket to close", async || {
        node.extend(1);
        socket.receive().await.err()
    });
    assert_eq!(closed.await.0, 1008);
    assert_eq!(
        eventually("the stream to end", async || stream.message().await.err()).await.code(),
        Code::Unauthenticated
    );
}

#[tokio::test]
async fn a_token_needs_the_right_signature_audience_and_time() {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let (public, rules) =
        (file(&pair.public_key_pem()), file("- {name: limited, deny: [eth_chainId]}"));
    let by_secret = (Algorithm::HS256, EncodingKey::from_secret(SECRET.as_bytes()));
    let by_pair =
        (Algorithm::ES256, EncodingKey::from_ec_pem(pair.serialize_pem().as_bytes()).unwrap());
    // A public key is no secret, so a token that uses it as one proves nothing.
    let confused = (Algorithm::HS256, EncodingKey::from_secret(pair.public_key_pem().as_bytes()));
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    for (flag, value, right) in [
        ("--jwt-secret", SECRET, &by_secret),
        ("--jwt-public-key", public.path().to_str().unwrap(), &by_pair),
    ] {
        let (_node, sapwood) = single(&[
            flag,
            value,
            "--jwt-audience",
            "rpc",
            "--api-keys",
            rules.path().to_str().unwrap(),
        ])
        .await;
        let code = async |(algorithm, key): &(Algorithm, EncodingKey), claims: Value| {
            let token = jsonwebtoken::encode(&Header::new(*algorithm), &claims, key).unwrap();
            let outcome = sapwood
                .rpc()
                .with("authorization", &format!("Bearer {token}"))
                .try_call("eth_chainId", json!([]))
                .await;
            outcome.err().and_then(|error| error["code"].as_i64())
        };
        let claims = |sub, aud: Value, exp: Value| json!({ "sub": sub, "aud": aud, "exp": exp });
        let (rpc, later) = (|| json!("rpc"), || json!(now + 600));
        assert_eq!(code(right, claims("a", rpc(), later())).await, None);
        assert_eq!(code(right, claims("limited", rpc(), later())).await, Some(-32601));
        assert_eq!(code(&confused, claims("a", rpc(), later())).await, Some(-32600));
        for (aud, exp) in [
            (rpc(), json!(now - 60)),
            (rpc(), Value::Null),
            (json!("other"), later()),
            (Value::Null, later()),
        ] {
            assert_eq!(code(right, claims("a", aud, exp)).await, Some(-32600));
        }
    }
}

#[tokio::test]
async fn a_forwarded_address_counts_only_from_a_trusted_proxy() {
    for (proxy, is_trusted) in [("127.0.0.0/8", true), ("10.0.0.1", false)] {
        let (_node, sapwood) = single(&["--client-rate", "2", "--trusted-proxy", proxy]).await;
        let from =
            async |hops: String| answered(&sapwood.rpc().with("x-forwarded-for", &hops), 2).await;
        let (mut distinct, mut invented) = (0, 0);
        for index in 0..20 {
            distinct += from(format!("192.0.2.{index}")).await;
            invented += from(format!("192.0.2.{index}, 198.51.100.1")).await;
        }
        assert!((distinct == 40) == is_trusted && invented < 40, "{distinct} {invented}");
    }
}

#[tokio::test]
async fn a_methods_rate_is_each_chains_own() {
    let mut nodes = Vec::new();
    for id in [1, 2] {
        nodes.push(sapwood_tests::ScriptedChain::new(id, 3).node().await);
    }
    let upstreams = [("--upstream", &nodes[0]), ("--upstream", &nodes[1])];
    let up = sapwood_tests::Sapwood::up().flag("--method-rate", "eth_chainId=1");
    let sapwood =
        upstreams.iter().fold(up, |up, (flag, node)| up.flag(flag, node.url())).start().await;
    let chains = [1, 2].map(|id| Rpc::new(format!("{}/{id}", sapwood.url())));
    for (rpc, node) in chains.iter().zip(&nodes) {
        rpc.reaches(node.head()).await;
    }
    let batch = json!(vec![Rpc::request(1, "eth_chainId", json!([])); 50]).to_string();
    for rpc in &chains {
        let replies = rpc.post(batch.clone()).await.text().to_string();
        assert!(replies.contains("result") && replies.contains("-32005"), "{replies}");
    }
}
