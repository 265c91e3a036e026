//! A node's port: `NodeService` for gateways, and JSON-RPC for anyone else.

use std::{convert::Infallible, sync::Arc};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use http::{Request, Response};
use jsonrpsee::{RpcModule, types::ErrorObjectOwned};
use sapwood_sdk::v1::{
    ExchangeRequest, ExchangeResponse, NodeCall, NodeReply, WatchNodeRequest, WatchNodeResponse,
    node_reply::Outcome,
    node_service_server::{NodeService, NodeServiceServer},
};
use sapwood_upstream::{LocalNode, Reply};
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, WatchStream};
use tonic::{Status, Streaming, body::Body};
use tower::{Service, ServiceExt, service_fn};

use super::{answer, blocks, request};
use crate::{Node, role::Context};

/// A message holds up to 16 MiB of calls, or one call as large as a gateway takes.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

impl Node {
    /// Its port, for gRPC and JSON-RPC.
    pub fn service(
        &self,
    ) -> impl Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + use<> {
        let grpc =
            NodeServiceServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let json_rpc = self.json_rpc.clone();
        service_fn(move |request: Request<Body>| match sapwood_upstream::is_grpc(&request) {
            true => grpc.clone().oneshot(request).left_future(),
            false => json_rpc.answer(request).map(Ok).right_future(),
        })
    }
}

pub(crate) fn methods(context: Arc<Context>) -> RpcModule<Arc<Context>> {
    let mut module = RpcModule::new(context);
    let own = ["web3_clientVersion", "eth_chainId", "version"];
    for name in own.into_iter().chain(blocks::METHODS).chain(request::METHODS) {
        let call = move |params: jsonrpsee::types::Params<'static>,
                         context: Arc<Arc<Context>>,
                         _| async move {
            let broken = |error: serde_json::Error| {
                ErrorObjectOwned::owned(-32603, error.to_string(), None::<()>)
            };
            match answer(&context, name, params.as_str().unwrap_or_default().as_bytes(), None).await
            {
                Reply::Result(json) => {
                    serde_json::from_slice::<Box<RawValue>>(&json).map_err(broken)
                }
                Reply::Error(error) => {
                    Err(serde_json::from_slice::<ErrorObjectOwned>(&error.json)
                        .unwrap_or_else(broken))
                }
            }
        };
        module.register_async_method(name, call).expect("each name is registered once");
    }
    module
}

type Replies = mpsc::Sender<Vec<NodeReply>>;

#[tonic::async_trait]
impl NodeService for Node {
    type ExchangeStream = BoxStream<'static, Result<ExchangeResponse, Status>>;
    type WatchNodeStream = BoxStream<'static, Result<WatchNodeResponse, Status>>;

    async fn exchange(
        &self,
        request: tonic::Request<Streaming<ExchangeRequest>>,
    ) -> Result<tonic::Response<Self::ExchangeStream>, Status> {
        let (context, mut incoming) = (self.context.clone(), request.into_inner());
        let (sender, replies) = mpsc::channel(256);
        tokio::spawn(async move {
            while let Some(Ok(Some(message))) =
                context.stop.run_until_cancelled(incoming.message()).await
            {
                tokio::spawn(answer_all(context.clone(), message.calls, sender.clone()));
            }
        });
        let ready = ReceiverStream::new(replies).ready_chunks(64);
        let messages = ready.map(|batches| Ok(ExchangeResponse { replies: batches.concat() }));
        Ok(tonic::Response::new(messages.boxed()))
    }

    async fn watch_node(
        &self,
        _: tonic::Request<WatchNodeRequest>,
    ) -> Result<tonic::Response<Self::WatchNodeStream>, Status> {
        let running =
            WatchStream::new(self.status()).take_while(|s| std::future::ready(s.is_some()));
        Ok(tonic::Response::new(running.map(|status| Ok(WatchNodeResponse { status })).boxed()))
    }
}

/// Those that can be answered at once share a message. Each of the others gets its own.
async fn answer_all(context: Arc<Context>, calls: Vec<NodeCall>, replies: Replies) {
    let mut ready = Vec::with_capacity(calls.len());
    for NodeCall { id, method, params, traceparent } in calls {
        let context = context.clone();
        let mut call = Box::pin(async move {
            let outcome = match answer(&context, &method, &params, Some(&traceparent)).await {
                Reply::Result(json) => Outcome::Result(json),
                Reply::Error(error) => Outcome::Error(error.json),
            };
            NodeReply { id, outcome: Some(outcome) }
        });
        match (&mut call).now_or_never() {
            Some(reply) => ready.push(reply),
            None => {
                let replies = replies.clone();
                tokio::spawn(async move {
                    tokio::select! {
                        reply = call => drop(replies.send(vec![reply]).await),
                        () = replies.closed() => {}
                    }
                });
            }
        }
    }
    if !ready.is_empty() {
        // It fails only when the gateway has gone.
        let _ = replies.send(ready).await;
    }
}
