//! A gateway that plays a script for each call, to show faults on demand.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use sapwood_sdk::v1::{
    BlockStep, Header, Heartbeat, Step, SubscribeBlocksRequest, SubscribeBlocksResponse,
    block_service_server::{BlockService, BlockServiceServer},
    subscribe_blocks_response::Event,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tonic::{Request, Response, Status};

/// What one call is sent. Unless it ends in an error, the call then stays open and silent.
pub(crate) type Script = Vec<Result<Event, Status>>;

pub(crate) fn step(number: u64) -> BlockStep {
    BlockStep {
        step: Step::New.into(),
        header: Some(Header { number, ..Header::default() }),
        logs: Vec::new(),
        cursor: format!("after-{number}"),
    }
}

pub(crate) fn block(number: u64) -> Result<Event, Status> {
    Ok(Event::Block(step(number)))
}

pub(crate) fn heartbeat(interval_ms: u32, paused: bool) -> Result<Event, Status> {
    Ok(Event::Heartbeat(Heartbeat { interval_ms, paused }))
}

#[derive(Default)]
pub(crate) struct Gateway {
    pub(crate) url: String,
    scripts: Mutex<VecDeque<Script>>,
    calls: Mutex<Vec<Request<SubscribeBlocksRequest>>>,
}

impl Gateway {
    pub(crate) async fn playing(scripts: impl Into<VecDeque<Script>>) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let gateway = Arc::new(Self { url, scripts: scripts.into().into(), ..Self::default() });
        let service = TowerToHyperService::new(BlockServiceServer::from_arc(gateway.clone()));
        tokio::spawn(async move {
            let http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(http.serve_connection(TokioIo::new(socket), service.clone()));
            }
        });
        gateway
    }

    pub(crate) fn requests(&self) -> Vec<SubscribeBlocksRequest> {
        self.calls.lock().unwrap().iter().map(|call| call.get_ref().clone()).collect()
    }

    pub(crate) fn authorization(&self) -> String {
        let calls = self.calls.lock().unwrap();
        calls[0].metadata().get("authorization").unwrap().to_str().unwrap().to_owned()
    }

    /// The URL of a link to this gateway that carries 16 KiB every 20 ms.
    pub(crate) async fn slow_link(&self) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let gateway = TcpStream::connect(self.url.trim_start_matches("http://")).await.unwrap();
        tokio::spawn(async move {
            let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
            let (mut from_gateway, mut to_gateway) = gateway.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_gateway).await });
            let mut chunk = [0; 16 << 10];
            while let Ok(length @ 1..) = from_gateway.read(&mut chunk).await {
                to_client.write_all(&chunk[..length]).await.unwrap();
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        });
        url
    }
}

#[tonic::async_trait]
impl BlockService for Gateway {
    type SubscribeBlocksStream = BoxStream<'static, Result<SubscribeBlocksResponse, Status>>;

    async fn subscribe_blocks(
        &self,
        request: Request<SubscribeBlocksRequest>,
    ) -> Result<Response<Self::SubscribeBlocksStream>, Status> {
        self.calls.lock().unwrap().push(request);
        let script = self.scripts.lock().unwrap().pop_front().unwrap_or_default();
        let events = futures::stream::iter(script).chain(futures::stream::pending());
        let messages = events.map(|event| Ok(SubscribeBlocksResponse { event: Some(event?) }));
        Ok(Response::new(messages.boxed()))
    }
}
