//! The client against a scripted query node, which can hold a reply back or vanish on demand.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::{BoxFuture, join_all},
    stream::{self, BoxStream},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use sapwood_sdk::v1::{
    ExchangeRequest, ExchangeResponse, NodeCall, NodeReply, NodeStatus, WatchNodeRequest,
    WatchNodeResponse,
    node_reply::Outcome,
    node_service_server::{NodeService, NodeServiceServer},
};
use sapwood_upstream::{Client, Endpoint, LocalNode, Options, Reply, Resend, TransportError};
use tokio::{
    net::TcpListener,
    sync::{Notify, watch},
    task::{JoinHandle, JoinSet},
    time::timeout,
};
use tonic::{Request, Response, Status, Streaming, body::Body};
use tower::ServiceExt;

#[derive(Default)]
struct Node {
    json_rpc_calls: AtomicUsize,
    holding: Notify,
}

fn serving() -> Option<NodeStatus> {
    Some(NodeStatus { serving: true, ..Default::default() })
}

impl Node {
    fn answer(&self, NodeCall { id, method, params, .. }: NodeCall) -> Option<NodeReply> {
        let outcome = match method.as_str() {
            "echo" => Outcome::Result(params),
            "hold" => {
                self.holding.notify_one();
                return None;
            }
            _ => Outcome::Error(r#"{"code":-32601,"message":"no"}"#.into()),
        };
        Some(NodeReply { id, outcome: Some(outcome) })
    }
}

struct Service(Arc<Node>);

#[tonic::async_trait]
impl NodeService for Service {
    type ExchangeStream = BoxStream<'static, Result<ExchangeResponse, Status>>;
    type WatchNodeStream = BoxStream<'static, Result<WatchNodeResponse, Status>>;

    async fn exchange(
        &self,
        request: Request<Streaming<ExchangeRequest>>,
    ) -> Result<Response<Self::ExchangeStream>, Status> {
        let node = self.0.clone();
        let replies = request.into_inner().map_ok(move |message| ExchangeResponse {
            replies: message.calls.into_iter().rev().filter_map(|call| node.answer(call)).collect(),
        });
        Ok(Response::new(replies.boxed()))
    }

    async fn watch_node(
        &self,
        _: Request<WatchNodeRequest>,
    ) -> Result<Response<Self::WatchNodeStream>, Status> {
        let first = stream::iter([Ok(WatchNodeResponse { status: serving() })]);
        Ok(Response::new(first.chain(stream::pending()).boxed()))
    }
}

impl LocalNode for Node {
    fn call<'a>(&'a self, _: &'a str, params: &'a [u8]) -> BoxFuture<'a, Reply> {
        async { Reply::Result(params.to_vec().into()) }.boxed()
    }

    fn status(&self) -> watch::Receiver<Option<NodeStatus>> {
        watch::channel(serving()).1
    }
}

struct Server {
    node: Arc<Node>,
    address: SocketAddr,
    task: JoinHandle<()>,
}

impl Server {
    /// Answers every JSON-RPC call with `version`.
    async fn start(address: &str, version: &'static str) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let (node, address) = (Arc::new(Node::default()), listener.local_addr().unwrap());
        let shared = node.clone();
        let service = hyper::service::service_fn(move |request: http::Request<_>| {
            let node = shared.clone();
            async move {
                if request.uri().path() != "/" {
                    return NodeServiceServer::new(Service(node)).oneshot(request).await;
                }
                node.json_rpc_calls.fetch_add(1, SeqCst);
                let body = format!(r#"{{"id":1,"result":"{version}"}}"#);
                Ok::<_, Infallible>(http::Response::new(Body::new(body)))
            }
        });
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (io, service) = (TokioIo::new(socket), service.clone());
                connections.spawn(async move {
                    auto::Builder::new(TokioExecutor::new()).serve_connection(io, service).await
                });
            }
        });
        Self { node, address, task }
    }

    fn client(&self) -> Client {
        let endpoint = format!("http://{}", self.address).parse().unwrap();
        Client::new(endpoint, Options { max_reply_bytes: 100, ..Options::default() })
    }

    async fn stop(self) -> String {
        self.task.abort();
        let _ = self.task.await;
        self.address.to_string()
    }
}

async fn until_node(client: &Client, is_node: bool) {
    let mut status = client.node_status();
    let changed = status.wait_for(|status| status.is_some() == is_node);
    timeout(Duration::from_secs(60), changed).await.unwrap().unwrap();
}

async fn echo(client: &Client, params: &str) -> Result<Reply, TransportError> {
    client.send("echo", params.as_bytes(), Resend::Allowed).await
}

#[tokio::test]
async fn calls_share_the_stream_and_each_gets_its_own_reply() {
    let server = Server::start("127.0.0.1:0", "sapwood/v1").await;
    let client = server.client();
    until_node(&client, true).await;
    let params: Vec<_> = (0..200).map(|n| format!("[{n}]")).chain(["1".repeat(101)]).collect();
    let mut replies = join_all(params.iter().map(|params| echo(&client, params))).await;
    assert_eq!(replies.pop(), Some(Err(TransportError::TooLarge(100))));
    for (reply, params) in replies.into_iter().zip(params) {
        assert_eq!(reply, Ok(Reply::Result(params.into())));
    }
    let refused = client.send("other", b"[]", Resend::Allowed).await;
    assert!(matches!(refused, Ok(Reply::Error(error)) if error.code == -32601));
    assert_eq!(server.node.json_rpc_calls.load(SeqCst), 1);

    let mut status = client.node_status();
    drop(client);
    status.wait_for(Option::is_none).await.unwrap();
}

#[tokio::test]
async fn a_broken_stream_fails_its_calls_and_opens_again() {
    let server = Server::start("127.0.0.1:0", "sapwood/v1").await;
    let client = server.client();
    until_node(&client, true).await;
    let (held, address) = tokio::join!(client.send("hold", b"[]", Resend::Never), async {
        server.node.holding.notified().await;
        server.stop().await
    });
    assert!(matches!(held, Err(TransportError::Broken(_))), "{held:?}");
    until_node(&client, false).await;

    let _server = Server::start(&address, "sapwood/v1").await;
    until_node(&client, true).await;
    assert_eq!(echo(&client, "[1]").await, Ok(Reply::Result("[1]".into())));
}

#[tokio::test]
async fn an_ordinary_node_is_asked_once_until_it_goes_away() {
    let server = Server::start("127.0.0.1:0", "Geth/v1").await;
    let client = server.client();
    for _ in 0..50 {
        assert_eq!(*client.node_status().borrow(), None);
        assert_eq!(echo(&client, "[]").await, Ok(Reply::Result(r#""Geth/v1""#.into())));
    }
    assert_eq!(server.node.json_rpc_calls.load(SeqCst), 51);

    let address = server.stop().await;
    while !matches!(echo(&client, "[]").await, Err(TransportError::Connect(_))) {}
    let _server = Server::start(&address, "sapwood/v1").await;
    until_node(&client, true).await;
}

#[test]
fn a_local_node_answers_without_a_runtime() {
    let endpoint = Endpoint::local("state", Arc::new(Node::default()));
    assert_eq!((endpoint.id(), endpoint.bare_url()), ("state", None));
    assert_ne!(endpoint, Endpoint::local("state", Arc::new(Node::default())));
    let client = Client::new(endpoint, Options::default());
    assert_eq!(*client.node_status().borrow(), serving());
    assert_eq!(echo(&client, "[1]").now_or_never(), Some(Ok(Reply::Result("[1]".into()))));
}
